package io.tensorckpt.write;

import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** Thrown by a write that has not committed because an overlapping write took precedence. */
public final class ConcurrentWriteException extends IOException {
  private static final long serialVersionUID = 1;

  /**
   * @param symptom a failure that the conflict caused. It is attached as suppressed, so that the
   *     conflict stays the root cause
   */
  ConcurrentWriteException(String directory, @Nullable Throwable symptom) {
    super(directory + " was changed by another writer, so this write has stopped");
    if (symptom != null) {
      addSuppressed(symptom);
    }
  }
}
