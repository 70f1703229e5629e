package io.tensorckpt.checkpoint;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;
import java.util.Locale;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The result of detecting one file's format and reading its header.
 *
 * @param error why the file cannot be read as a checkpoint; null if {@code status} is OK
 */
public record FileScanResult(
    StoredFile file,
    Status status,
    @Nullable String format,
    FileMetadata metadata,
    @Nullable FileReadException error)
    implements Serializable {

  public enum Status {
    OK,
    SKIPPED,
    UNSUPPORTED,
    /** Readable weights that are skipped because the same model is present in another format. */
    COPY,
    ERROR;

    @Override
    public String toString() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  /** Returns whether the file holds weights that a directory scan does not read. */
  public boolean hasUnreadWeights() {
    return status == Status.UNSUPPORTED || status == Status.COPY;
  }

  /** Returns the file, followed by the files that it references. */
  Stream<StoredFile> streamWithReferencedFiles() {
    return Stream.concat(Stream.of(file), metadata.referencedFiles().stream());
  }

  static FileScanResult unsupported(StoredFile file, String format) {
    return withoutMetadata(file, Status.UNSUPPORTED, format, format + " weights are unsupported");
  }

  static FileScanResult withoutMetadata(
      StoredFile file, Status status, @Nullable String format, String message) {
    return new FileScanResult(
        file,
        status,
        format,
        new FileMetadata(),
        new FileReadException(
            file.path(),
            message,
            status == Status.UNSUPPORTED ? FailureKind.UNSUPPORTED : FailureKind.CORRUPT));
  }
}
