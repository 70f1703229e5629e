package io.tensorckpt.checkpoint;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.format.zip.ZipMember;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import java.io.BufferedInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.zip.GZIPInputStream;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveInputStream;
import org.apache.commons.compress.archivers.tar.TarConstants;

/** Decides whether a file that no reader matches could hold weights. */
record OpaqueFileDetector(FileAccess access, Limits limits) {
  private static final String ARCHIVE = "archive";
  private static final String UNKNOWN = "unknown format";

  /** A smaller binary file counts only if its name or its signature indicates weights. */
  private static final long MIN_UNKNOWN_BYTES = 256 << 10;

  /** An archive whose listing needs more bytes than this is assumed to hold weights. */
  private static final long MAX_INSPECTED_BYTES = 64 << 20;

  private static final int MAX_TAR_PADDING_BYTES = 2 << 20;

  private static final Pattern WEIGHTS_NAME =
      Pattern.compile(
          "(?is).*\\.(ot|engine|plan|trt|params|caffemodel|weights|joblib|pkl|pickle|ubj|cbm|mnn|rknn|dlc|ggml"
              + "|t7|distcp|onnx[._]data|data-\\d+-of-\\d+)");
  private static final Pattern ARCHIVE_NAME =
      Pattern.compile("(?is).*\\.(tar|tgz|zip|mar|nemo|7z|rar|gz|bz2|xz|zst|lz4)");
  private static final Pattern SIDECAR_NAME =
      Pattern.compile(
          "(?is)(.*\\.(txt|md|rst|log|out|err|jsonl?|ya?ml|toml|ini|cfg|xml|html?|css|js|[ct]sv"
              + "|py|pyc|sh|ipynb|jinja|lock|crc|sig|png|jpe?g|gif|webp|bmp|tiff?|svg|ico|pdf|ttf"
              + "|wav|mp[34]|flac|ogg|opus|m4a|mov|avi|webm|parquet|arrow|feather|avro|orc"
              + "|tfrecords?(-\\d+-of-\\d+)?|spm|tiktoken|vocab|wandb|meta)"
              + "|.*(tokenizer|spiece|sentencepiece)[^.]*(\\.bpe)?\\.model(\\.v\\w+)?"
              + "|.*tfevents.*|\\._.*|\\.DS_Store)(\\.(gz|bz2|xz|zst|lz4))?");

  /** Images, media, tables, SQLite, TensorBoard and W&B logs, and SentencePiece. */
  private static final Pattern SIDECAR_SIGNATURE =
      Pattern.compile(
          "(?s)\\x89PNG|\\xff\\xd8\\xff|GIF8|RIFF|%PDF|ID3|fLaC|OggS|....ftyp|PAR1|ARROW1|Obj\\x01"
              + "|SQLite format|:W&B|.{12,32}brain\\.Event:|\\n.\\n.{2,24}\\x15.{4}\\x18[\\x01-\\x06]\\n");

  /** bzip2, xz, Zstandard, LZ4, 7z and RAR. */
  private static final Pattern OTHER_COMPRESSION_SIGNATURE =
      Pattern.compile(
          "(?s)BZh\\d1AY|\\xfd7zXZ|\\(\\xb5/\\xfd|\\x04\"M\\x18|7z\\xbc\\xaf|Rar!\\x1a");

  private static final Pattern TAR_SIGNATURE = Pattern.compile("(?s).{257}ustar");
  private static final Pattern CONTROL_CHARACTER = Pattern.compile("[\\x00-\\x07\\x0e-\\x1a]");

  /** Returns a description of the file's format if it could hold weights, and else empty. */
  Optional<String> detectFormat(StoredFile file) {
    if (file.length() < MIN_UNKNOWN_BYTES && isSidecarName(file.name())) {
      return Optional.empty();
    }
    try (ReadSession session = new ReadSession(access)) {
      return detectFormat(file, session);
    } catch (IOException | FileReadException | IllegalArgumentException e) {
      // The content is unknown, as in a truncated archive, so only the name can rule out weights.
      return isSidecarName(file.name()) || (file.length() == 0 && !isWeightsName(file.name()))
          ? Optional.empty()
          : Optional.of(ARCHIVE_NAME.matcher(file.name()).matches() ? ARCHIVE : UNKNOWN);
    }
  }

  private Optional<String> detectFormat(StoredFile file, ReadSession session) throws IOException {
    ByteSource bytes = ByteSource.of(file);
    InputStream in = new BufferedInputStream(new ByteSourceInputStream(session, bytes));
    String head = peekHead(in);
    String name = file.name();
    boolean mayHoldWeights;
    if (head.startsWith("PK\3\4") || head.startsWith("PK\5\6")) {
      mayHoldWeights = inspectZip(session, bytes);
    } else if (head.startsWith("\u001f\u008b")) {
      try (InputStream content = new BufferedInputStream(new GZIPInputStream(in))) {
        mayHoldWeights = inspectContent(PathUtils.getStem(name), content);
      }
    } else if (TAR_SIGNATURE.matcher(head).lookingAt()) {
      mayHoldWeights = inspectTar(in);
    } else if (OTHER_COMPRESSION_SIGNATURE.matcher(head).lookingAt()
        || ARCHIVE_NAME.matcher(name).matches()) {
      mayHoldWeights = !isSidecarName(name);
    } else {
      boolean isSuspect =
          UnrecognizedFileClassifier.detectFailedDownload(head) != null
              ? isWeightsName(name)
              : (file.length() >= MIN_UNKNOWN_BYTES || isWeightsName(name)) && isOpaque(name, head);
      return isSuspect ? Optional.of(UNKNOWN) : Optional.empty();
    }
    return mayHoldWeights ? Optional.of(ARCHIVE) : Optional.empty();
  }

  private boolean inspectZip(ReadSession session, ByteSource archive) throws IOException {
    for (ZipMember member : ZipDirectory.read(session, archive, limits).values()) {
      String name = PathUtils.getFileName(member.name());
      if (member.size() > 0 && !isSidecarName(name)) {
        try (InputStream in = new ByteSourceInputStream(session, member.getContent())) {
          if (isOpaque(name, readHead(in))) {
            return true;
          }
        }
      }
    }
    return false;
  }

  private static boolean inspectContent(String name, InputStream content) throws IOException {
    String head = peekHead(content);
    return TAR_SIGNATURE.matcher(head).lookingAt() ? inspectTar(content) : isOpaque(name, head);
  }

  private static boolean inspectTar(InputStream in) throws IOException {
    TarArchiveInputStream tar =
        new TarArchiveInputStream(in, TarConstants.DEFAULT_RCDSIZE) {
          // The library takes a truncated header for the end of the archive.

          @Override
          protected byte[] readRecord() throws IOException {
            byte[] block = super.readRecord();
            if (block == null) {
              throw new EOFException();
            }
            return block;
          }
        };
    for (TarArchiveEntry entry = tar.getNextEntry(); entry != null; entry = tar.getNextEntry()) {
      if (entry.getSize() > MAX_INSPECTED_BYTES - tar.getBytesRead()
          || isOpaque(PathUtils.getFileName(entry.getName()), readHead(tar))) {
        return true;
      }
    }
    // A header that was overwritten with zeros looks like the end marker.
    byte[] rest = in.readNBytes(MAX_TAR_PADDING_BYTES);
    return rest.length == MAX_TAR_PADDING_BYTES || !Arrays.equals(rest, new byte[rest.length]);
  }

  /**
   * Returns whether the file is binary or named as a model or pickle, and is no known type of
   * sidecar.
   */
  private static boolean isOpaque(String name, String head) {
    return (CONTROL_CHARACTER.matcher(head).find()
            || FormatReaders.isModelFileName(name)
            || PickleSession.hasPickleExtension(name))
        && !isSidecarName(name)
        && !SIDECAR_SIGNATURE.matcher(head).lookingAt();
  }

  private static boolean isSidecarName(String name) {
    return SIDECAR_NAME.matcher(name).matches();
  }

  private static boolean isWeightsName(String name) {
    return WEIGHTS_NAME.matcher(name).matches() || ARCHIVE_NAME.matcher(name).matches();
  }

  private static String peekHead(InputStream in) throws IOException {
    in.mark(HeaderContext.HEAD_BYTES);
    String head = readHead(in);
    in.reset();
    return head;
  }

  private static String readHead(InputStream in) throws IOException {
    return new String(in.readNBytes(HeaderContext.HEAD_BYTES), StandardCharsets.ISO_8859_1);
  }
}
