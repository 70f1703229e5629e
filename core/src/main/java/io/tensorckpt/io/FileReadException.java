package io.tensorckpt.io;

import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.FileNotFoundException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import org.apache.hadoop.security.AccessControlException;
import org.jspecify.annotations.Nullable;

/** A failure to read a file. The message is the file's qualified path, followed by the cause. */
public final class FileReadException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final String file;
  private final String problem;
  private final FailureKind kind;

  public FileReadException(String file, String problem) {
    this(file, problem, FailureKind.CORRUPT);
  }

  public FileReadException(String file, String problem, FailureKind kind) {
    this(file, problem, kind, null);
  }

  private FileReadException(
      String file, String problem, FailureKind kind, @Nullable Throwable cause) {
    super(file + ": " + problem, cause);
    this.file = file;
    this.problem = problem;
    this.kind = kind;
  }

  /**
   * Classifies {@code failure} and attributes it to {@code file}, unless it already names a file.
   */
  public static FileReadException of(String file, Exception failure) {
    if (failure instanceof FileReadException existing) {
      return existing;
    } else if (failure instanceof UncheckedIOException unchecked && unchecked.getCause() != null) {
      return of(file, unchecked.getCause());
    } else if (failure instanceof InvalidDataException invalidData) {
      return new FileReadException(file, describeCause(failure), invalidData.kind());
    } else if (failure instanceof StorageException) {
      return createUnavailable(file, Objects.requireNonNull(failure.getCause()));
    } else if (failure instanceof FileNotFoundException || failure instanceof NoSuchFileException) {
      return new FileReadException(
          file, "the file is missing (not found)", FailureKind.CORRUPT, failure);
    } else if (failure instanceof FileSystemException
        || failure instanceof InterruptedIOException
        || failure instanceof ClosedByInterruptException
        || failure instanceof CancellationException) {
      return createUnavailable(file, failure);
    } else if (failure instanceof RuntimeException) {
      String problem = "tensorckpt had an internal error; the file may be valid: " + failure;
      return new FileReadException(file, problem, FailureKind.INTERNAL, failure);
    }
    String problem =
        failure instanceof EOFException
            ? "the file is truncated: it ends before its content does"
            : "the file is damaged or cannot be read: " + describeCause(failure);
    return new FileReadException(file, problem, FailureKind.CORRUPT, failure);
  }

  private static FileReadException createUnavailable(String file, Throwable failure) {
    String hint =
        failure instanceof AccessDeniedException denied && denied.getFile() == null
            ? ": " + denied.getReason()
            : "";
    String problem =
        isPermissionError(failure)
            ? "permission denied" + hint
            : "it cannot be read: " + describeCause(failure);
    return new FileReadException(file, problem, FailureKind.UNAVAILABLE, failure);
  }

  private static boolean isPermissionError(@Nullable Throwable failure) {
    return failure instanceof AccessDeniedException || failure instanceof AccessControlException;
  }

  /** Reports a permission error to {@code filter}, and rethrows any other failure. */
  void reportOrThrow(DirectoryFilter filter) {
    if (!isPermissionError(getCause())) {
      throw this;
    }
    filter.onPermissionDenied(this);
  }

  private static String describeCause(Throwable failure) {
    return failure.getMessage() == null ? failure.toString() : failure.getMessage();
  }

  public String file() {
    return file;
  }

  public FailureKind kind() {
    return kind;
  }

  /** Returns whether the file is corrupt or missing, so that skipping it loses no readable data. */
  public boolean isCorrupt() {
    return kind == FailureKind.CORRUPT || kind == FailureKind.NOT_FOUND;
  }

  public FileReadException withKind(FailureKind other) {
    return new FileReadException(file, problem, other, getCause());
  }

  public FileReadException withTensorName(String name) {
    return new FileReadException(file, "tensor '" + name + "': " + problem, kind, getCause());
  }

  public FileReadException withReferrer(String other) {
    String referrer = " (named by " + other + ")";
    return other.equals(file) || problem.endsWith(referrer)
        ? this
        : new FileReadException(file, problem + referrer, kind, getCause());
  }
}
