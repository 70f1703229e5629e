package io.tensorckpt.format.burn;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.source.stream.Inflate;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Burn's named records, plain or gzipped, and Burnpack. */
public final class BurnFormat extends FormatReader {
  private static final String GZIP_MAGIC = "\u001f\u008b";
  private static final Pattern RECORD_NAME = Pattern.compile("(?is).*\\.(mpk|bpk)(\\.gz)?");
  private static final Pattern BINCODE =
      Pattern.compile("(?s)[\\x01-\\x20][a-z].{1,80}?burn_core::record::\\w+::Bin");

  /**
   * The start of the decompressed content.
   *
   * @param isWholeContent whether the content ends within {@code text}
   * @param isCorrupt whether decompression failed before the end of {@code text}
   */
  private record Head(String text, boolean isWholeContent, boolean isCorrupt) {}

  public BurnFormat() {
    super("burn", "mpk", "bpk");
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    Head head = readDecompressedHead(context);
    return isBurnpack(context)
        || detectSyntax(context, head) != null
        || BINCODE.matcher(head.text).lookingAt()
        || (isGzipped(context) && hasRecordName(context));
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    if (isBurnpack(context)) {
      new Burnpack(context).addTensors();
      return context.output().build();
    }
    Head head = readDecompressedHead(context);
    RecordSyntax syntax = detectSyntax(context, head);
    if (syntax != null) {
      readRecord(context, syntax);
    } else if (BINCODE.matcher(head.text).lookingAt()) {
      throw InvalidDataException.unsupported(
          "a bincode record (BinFileRecorder) is unsupported: it holds no names. Save the model"
              + " with NamedMpkFileRecorder or as a Burnpack");
    } else {
      throw new InvalidDataException("the file is damaged: its gzip stream holds no Burn record");
    }
    return context.output().build();
  }

  private static void readRecord(HeaderContext context, RecordSyntax syntax) throws IOException {
    ByteSource file = context.bytes();
    if (isGzipped(context) || syntax == RecordSyntax.JSON) {
      context.session().prefetch(context.file().toRange());
    }
    CountingInput in =
        new CountingInput(
            openDecompressed(context),
            bytesRead -> context.limits().checkExpansion(bytesRead, file.length()));
    try (RecordTokenizer tokens = syntax.createTokenizer(in)) {
      RecordTraverser traverser = new RecordTraverser(context, syntax, tokens);
      traverser.traverse();
      if (isGzipped(context)) {
        // Reading to the end yields the decompressed length and verifies the checksum.
        in.transferTo(OutputStream.nullOutputStream());
        traverser.addResults(new DecodedSource(file, Inflate.GZIP, in.position()));
      } else {
        traverser.addResults(file);
      }
    }
  }

  private static @Nullable RecordSyntax detectSyntax(HeaderContext context, Head head)
      throws IOException {
    boolean mayBeTruncated =
        head.isWholeContent
            && (hasRecordName(context) || head.text.contains("metadata") || head.isCorrupt);
    for (RecordSyntax syntax : RecordSyntax.values()) {
      if (syntax.signature().matcher(head.text).lookingAt()
          || (mayBeTruncated
              && HeaderContext.endsInsideSignature(syntax.signature(), head.text)
              && (!head.text.isEmpty() || mayBeGzippedRecord(context)))) {
        return syntax;
      }
    }
    return RecordSyntax.isSortedJson(context) ? RecordSyntax.JSON : null;
  }

  private static Head readDecompressedHead(HeaderContext context) throws IOException {
    if (!isGzipped(context)) {
      return new Head(
          context.readHeadText(), context.file().length() <= HeaderContext.HEAD_BYTES, false);
    }
    StringBuilder text = new StringBuilder();
    try (InputStream in = openDecompressed(context)) {
      for (int next; text.length() < HeaderContext.HEAD_BYTES && (next = in.read()) >= 0; ) {
        text.append((char) next);
      }
      return new Head(text.toString(), text.length() < HeaderContext.HEAD_BYTES, false);
    } catch (IOException | InvalidDataException corrupt) {
      return new Head(text.toString(), true, true);
    }
  }

  private static InputStream openDecompressed(HeaderContext context) throws IOException {
    return isGzipped(context)
        ? Inflate.GZIP.decode(context.openInput(context.bytes()))
        : context.openInput(context.bytes());
  }

  private static boolean isBurnpack(HeaderContext context) throws IOException {
    String head = context.readHeadText();
    return head.startsWith(Burnpack.MAGIC)
        || (Burnpack.MAGIC.startsWith(head) && hasRecordName(context));
  }

  private static boolean isGzipped(HeaderContext context) throws IOException {
    return context.readHeadText().startsWith(GZIP_MAGIC);
  }

  private static boolean hasRecordName(HeaderContext context) {
    return RECORD_NAME.matcher(context.file().name()).matches();
  }

  private static boolean mayBeGzippedRecord(HeaderContext context) {
    return hasRecordName(context) || context.file().name().endsWith(".json.gz");
  }
}
