package io.tensorckpt.source;

import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.IntFunction;

/** A read buffer over a source, for many short and mostly sequential reads. */
public final class ByteWindow {
  public static final int CAPACITY = 128 << 10;

  private final ByteSource bytes;
  private final ReadSession session;
  private final IntFunction<ByteBuffer> allocator;
  private ByteBuffer buffer = ByteBuffer.allocate(0);
  private long start;

  public ByteWindow(ByteSource bytes, ReadSession session) {
    this(bytes, session, ByteBuffer::allocate);
  }

  /**
   * @param allocator returns a cleared heap buffer of at least the requested capacity
   */
  public ByteWindow(ByteSource bytes, ReadSession session, IntFunction<ByteBuffer> allocator) {
    this.allocator = allocator;
    this.bytes = bytes;
    this.session = session;
  }

  /** Returns a heap buffer positioned at the requested bytes, valid until the next call. */
  public ByteBuffer fetch(long position, int count) {
    return fetch(position, count, CAPACITY);
  }

  /** Like {@link #fetch(long, int)}, but a refill buffers at least {@code readAheadBytes}. */
  public ByteBuffer fetch(long position, int count, int readAheadBytes) {
    if (position < start || position + count > start + buffer.limit()) {
      refill(position, (int) Math.min(Math.max(count, readAheadBytes), bytes.length() - position));
    }
    return buffer.position((int) (position - start));
  }

  private void refill(long position, int length) {
    // Keep overlapping bytes, so that a compressed source never has to seek backward.
    boolean overlaps = position >= start && position < start + buffer.limit();
    buffer.position(overlaps ? (int) (position - start) : buffer.limit());
    // Pad the buffer, so that a long can be loaded at any offset.
    buffer =
        buffer.capacity() >= length + Long.BYTES
            ? buffer.compact()
            : allocator.apply(length + Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).put(buffer);
    start = position;
    try {
      bytes.read(session, position + buffer.position(), buffer.limit(length));
    } catch (IOException e) {
      buffer.limit(0);
      throw new UncheckedIOException(e);
    } catch (RuntimeException e) {
      buffer.limit(0);
      throw e;
    }
  }
}
