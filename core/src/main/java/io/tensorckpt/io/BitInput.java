package io.tensorckpt.io;

import java.io.EOFException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Reads a range of a file as bits, least significant first. */
final class BitInput {
  static final VarHandle LONGS =
      MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

  private static final int BUFFER_BYTES = 64 << 10;

  /** Padded, so that a long can be loaded at any bit up to {@link #getLoadLimit}. */
  final byte[] buffer;

  /** The index in {@link #buffer} of the next bit. */
  int bitIndex;

  private final ReadSession session;
  private final FileRange range;
  private long bufferStart;
  private int bufferedBytes;

  BitInput(ReadSession session, FileRange range) {
    this.session = session;
    this.range = range;
    buffer = new byte[(int) Math.min(BUFFER_BYTES, range.length()) + Long.BYTES];
  }

  long getBitPosition() {
    return bufferStart * Byte.SIZE + bitIndex;
  }

  void seek(long bitPosition) {
    bufferStart = bitPosition / Byte.SIZE;
    bitIndex = (int) (bitPosition % Byte.SIZE);
    bufferedBytes = 0;
  }

  boolean hasRemaining() {
    return getBitPosition() < range.length() * Byte.SIZE;
  }

  /** Refills the buffer if necessary, and returns the last bit index at which a load is valid. */
  int getLoadLimit() throws EOFException {
    checkNotPastEnd();
    int start = bitIndex / Byte.SIZE;
    if (start > bufferedBytes - Long.BYTES && bufferStart + bufferedBytes < range.length()) {
      int keptBytes = bufferedBytes - start;
      System.arraycopy(buffer, start, buffer, 0, keptBytes);
      bufferStart += start;
      bitIndex %= Byte.SIZE;
      bufferedBytes = (int) Math.min(buffer.length - Long.BYTES, range.length() - bufferStart);
      session.read(
          range.file(),
          range.offset() + bufferStart + keptBytes,
          ByteBuffer.wrap(buffer, keptBytes, bufferedBytes - keptBytes));
    }
    return bufferStart + bufferedBytes == range.length()
        ? bufferedBytes * Byte.SIZE
        : (bufferedBytes - Long.BYTES + 1) * Byte.SIZE - 1;
  }

  void checkNotPastEnd() throws EOFException {
    if (getBitPosition() > range.length() * Byte.SIZE) {
      throw new EOFException();
    }
  }

  /** Returns at least the next 57 bits. Those past the end of the range are undefined. */
  long peekBits() throws EOFException {
    getLoadLimit();
    return (long) LONGS.get(buffer, bitIndex >>> 3) >>> (bitIndex & 7);
  }

  /** Consumes {@code count} bits, which must be at most 32. */
  int readBits(int count) throws EOFException {
    long bits = peekBits();
    bitIndex += count;
    checkNotPastEnd();
    return (int) (bits & ((1L << count) - 1));
  }

  void alignToByte() {
    bitIndex = (bitIndex + 7) & ~7;
  }

  /** Copies from 1 to {@code maxCount} aligned bytes, and returns their count. */
  int readBytes(byte[] destination, int offset, int maxCount) throws EOFException {
    getLoadLimit();
    int count = Math.min(maxCount, bufferedBytes - bitIndex / Byte.SIZE);
    if (count == 0) {
      throw new EOFException();
    }
    System.arraycopy(buffer, bitIndex / Byte.SIZE, destination, offset, count);
    bitIndex += count * Byte.SIZE;
    return count;
  }
}
