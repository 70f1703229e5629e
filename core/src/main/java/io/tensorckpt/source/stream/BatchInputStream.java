package io.tensorckpt.source.stream;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The base class of {@link Codec} streams that decode one buffer at a time. */
public abstract class BatchInputStream extends InputStream {
  private final ByteBuffer buffer;

  protected BatchInputStream(int capacity) {
    this.buffer = ByteBuffer.allocate(capacity).order(ByteOrder.LITTLE_ENDIAN).limit(0);
  }

  /**
   * Writes the next bytes to the empty, little-endian {@code destination}. Writing none signals the
   * end of the stream.
   */
  protected abstract void decodeNextBatch(ByteBuffer destination) throws IOException;

  @Override
  public final int read() throws IOException {
    return fill() ? buffer.get() & 0xFF : -1;
  }

  @Override
  public final int read(byte[] destination, int offset, int requested) throws IOException {
    if (!fill()) {
      return requested == 0 ? 0 : -1;
    }
    int count = Math.min(requested, buffer.remaining());
    buffer.get(destination, offset, count);
    return count;
  }

  private boolean fill() throws IOException {
    if (!buffer.hasRemaining()) {
      decodeNextBatch(buffer.clear());
      buffer.flip();
    }
    return buffer.hasRemaining();
  }
}
