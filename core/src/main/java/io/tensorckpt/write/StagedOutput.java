package io.tensorckpt.write;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;

/** A file being written. Closed before it is finished, it is discarded. */
public abstract class StagedOutput implements Closeable {
  /** Small enough to stay in the L2 cache between the read and the write. */
  static final int BUFFER_BYTES = 256 << 10;

  private final ByteBuffer buffer;
  private long length;
  private boolean finished;

  StagedOutput(ByteBuffer buffer) {
    this.buffer = buffer.clear();
  }

  /** Writes all that remains in the buffer. */
  abstract void drain(ByteBuffer filled) throws IOException;

  abstract void complete() throws IOException;

  abstract void discard() throws IOException;

  boolean isSeekable() {
    return false;
  }

  /** Returns a stream at {@code position} for the calling thread. This file must be seekable. */
  StagedOutput openAt(long position) {
    throw new UnsupportedOperationException();
  }

  final long length() {
    return length;
  }

  final void write(byte[] bytes) throws IOException {
    for (int position = 0; position < bytes.length; ) {
      int count = reserveSpace(bytes.length - position);
      buffer.put(bytes, position, count);
      position += count;
    }
    length += bytes.length;
  }

  final void write(ByteSource bytes, ReadSession session) throws IOException {
    if (bytes.length() > buffer.remaining()) {
      // Whole buffers from the tensor's start are whole elements, which a cast reads fastest.
      flush();
    }
    for (long position = 0; position < bytes.length(); ) {
      int count = reserveSpace(bytes.length() - position);
      try {
        bytes.read(session, position, buffer.slice(buffer.position(), count));
      } catch (IOException e) {
        // Unchecked, to distinguish a read failure of the source from a write failure.
        throw new UncheckedIOException(e);
      }
      buffer.position(buffer.position() + count);
      position += count;
    }
    length += bytes.length();
  }

  final void finish() throws IOException {
    flush();
    complete();
    finished = true;
  }

  @Override
  public final void close() throws IOException {
    if (!finished) {
      discard();
    }
  }

  private int reserveSpace(long expected) throws IOException {
    if (!buffer.hasRemaining()) {
      flush();
    }
    return (int) Math.min(expected, buffer.remaining());
  }

  final void flush() throws IOException {
    drain(buffer.flip());
    buffer.clear();
  }
}
