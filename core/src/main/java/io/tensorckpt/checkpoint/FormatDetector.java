package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.FileScanResult.Status;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.tensor.FailureKind;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Detects a file's format and reads its header. An invalid file yields a result, not an exception.
 */
public record FormatDetector(Limits limits, boolean areEntriesRequested) implements Serializable {

  public List<FileScanResult> scan(List<StoredFile> files, FileAccess access) {
    int threads =
        files.stream().allMatch(StoredFile::isLocal)
            ? Threads.CORE_COUNT
            : Threads.MAX_CONCURRENT_REQUESTS;
    return access.threads().map(threads, files, file -> scan(file, access));
  }

  private FileScanResult scan(StoredFile file, FileAccess access) {
    HeaderContext context = null;
    String formatName = null;
    boolean mayHoldNonModelData = false;
    try (ReadSession session = new ReadSession(access)) {
      if (file.isLocal() && access.findFile(file.path()).isEmpty()) {
        return UnrecognizedFileClassifier.classify(
            file, "the file is missing: it was deleted, or is a broken link");
      }
      context = new HeaderContext(file, access, session, limits, areEntriesRequested);
      if (UnsupportedFormats.isCompiledTorch(context.readHeadText())) {
        return FileScanResult.unsupported(file, "Compiled PyTorch");
      }
      FormatReader format = detectFormat(context);
      if (format == null) {
        return UnrecognizedFileClassifier.classify(context);
      }
      formatName = format.name();
      mayHoldNonModelData = format.mayHoldNonModelData();
      FileMetadata metadata;
      try {
        metadata = format.readHeader(context);
      } finally {
        // A concurrently modified file looks corrupt, so report the modification instead.
        session.verifyFilesUnchanged();
      }
      return new FileScanResult(file, Status.OK, formatName, metadata, null);
    } catch (IOException | RuntimeException e) {
      FileReadException error = FileReadException.of(file.path(), e).withReferrer(file.path());
      boolean isOtherData = mayHoldNonModelData && error.kind() == FailureKind.UNSUPPORTED;
      Status status = isOtherData ? Status.UNSUPPORTED : Status.ERROR;
      // The files referenced before the failure must not become checkpoints of their own.
      FileMetadata partial = context == null ? new FileMetadata() : context.output().build();
      return UnsupportedFormats.detectByFileName(file)
          .orElse(new FileScanResult(file, status, formatName, partial, error));
    }
  }

  static @Nullable FormatReader detectFormat(HeaderContext context) throws IOException {
    if (context.file().length() == 0
        || UnrecognizedFileClassifier.detectFailedDownload(context.readHeadText()) != null) {
      return null;
    }
    for (FormatReader format : FormatReaders.ALL) {
      if (format.matchesSignature(context)) {
        return format;
      }
    }
    return null;
  }
}
