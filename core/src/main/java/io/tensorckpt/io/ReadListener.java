package io.tensorckpt.io;

import java.nio.ByteBuffer;

/** Observes the reads of a {@link ReadSession} on the reading thread, including its own reads. */
public interface ReadListener {
  /** Called before a read from {@code position} of {@code file}. It may read from the session. */
  void beforeRead(StoredFile file, long position);

  /**
   * Called after a read from {@code position} of {@code file}.
   *
   * @param bytes must not be modified, and is valid only during the call
   */
  void afterRead(StoredFile file, long position, ByteBuffer bytes);
}
