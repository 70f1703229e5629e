package io.tensorckpt.source;

import io.tensorckpt.io.ReadSession;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A seekable stream for parsers. The buffer size doubles during sequential reads and resets after a
 * seek, so a long header needs few requests and little skipped data is fetched.
 */
public final class ByteSourceInputStream extends InputStream {
  private static final int MIN_FILL_BYTES = 4 << 10;
  private static final int MAX_FILL_BYTES = 4 << 20;

  private final ReadSession session;
  private final ByteSource bytes;
  private ByteBuffer buffer = ByteBuffer.allocate(0).order(ByteOrder.LITTLE_ENDIAN);
  private long bufferStart;
  private int nextFillBytes = MIN_FILL_BYTES;

  public ByteSourceInputStream(ReadSession session, ByteSource bytes) {
    this.session = session;
    this.bytes = bytes;
  }

  /** Sets the byte order of multi-byte values. The default is little-endian. */
  public void order(ByteOrder order) {
    buffer.order(order);
  }

  public long position() {
    return bufferStart + buffer.position();
  }

  public long remaining() {
    return bytes.length() - position();
  }

  public void seek(long position) throws EOFException {
    if (position < 0 || position > bytes.length()) {
      throw new EOFException();
    }
    if (position >= bufferStart && position <= bufferStart + buffer.limit()) {
      buffer.position((int) (position - bufferStart));
    } else {
      buffer.limit(0);
      bufferStart = position;
      nextFillBytes = MIN_FILL_BYTES;
    }
  }

  /** Skips the next {@code count} bytes without reading them, and returns them as a slice. */
  public ByteSource readSlice(long count) throws EOFException {
    ByteSource part = bytes.slice(position(), count);
    seek(position() + count);
    return part;
  }

  /** Reads exactly {@code count} bytes. The bounds are checked before the array is allocated. */
  public byte[] readBytes(int count) throws IOException {
    bytes.checkRange(position(), count);
    byte[] result = new byte[count];
    readNBytes(result, 0, count);
    return result;
  }

  public int readUnsignedByte() throws IOException {
    return ensureBuffered(Byte.BYTES).get() & 0xFF;
  }

  public int readUnsignedShort() throws IOException {
    return ensureBuffered(Short.BYTES).getShort() & 0xFFFF;
  }

  public int readInt() throws IOException {
    return ensureBuffered(Integer.BYTES).getInt();
  }

  public long readLong() throws IOException {
    return ensureBuffered(Long.BYTES).getLong();
  }

  @Override
  public int read() throws IOException {
    return buffer.hasRemaining() || remaining() > 0 ? readUnsignedByte() : -1;
  }

  @Override
  public int read(byte[] destination, int offset, int requested) throws IOException {
    if (requested == 0 || remaining() == 0) {
      return requested == 0 ? 0 : -1;
    }
    int count = Math.min(requested, ensureBuffered(1).remaining());
    buffer.get(destination, offset, count);
    return count;
  }

  @Override
  public long skip(long requested) throws EOFException {
    long count = Math.max(0, Math.min(requested, remaining()));
    seek(position() + count);
    return count;
  }

  @Override
  public int available() {
    return (int) Math.min(remaining(), Integer.MAX_VALUE);
  }

  private ByteBuffer ensureBuffered(int count) throws IOException {
    if (buffer.remaining() < count) {
      fill(count);
    }
    return buffer;
  }

  private void fill(int required) throws IOException {
    if (remaining() < required) {
      throw new EOFException();
    }
    int size = (int) Math.min(nextFillBytes, remaining());
    nextFillBytes = Math.min(2 * nextFillBytes, MAX_FILL_BYTES);
    bufferStart = position();
    // Keep the unread bytes, so that the source never has to seek backward.
    buffer =
        size > buffer.capacity()
            ? ByteBuffer.allocate(size).order(buffer.order()).put(buffer)
            : buffer.compact();
    bytes.read(session, bufferStart + buffer.position(), buffer.limit(size));
    buffer.flip();
  }
}
