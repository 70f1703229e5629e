package io.tensorckpt.tensor;

import java.nio.ByteBuffer;

/** The input of a kernel: a {@link Tensor} in memory, or a tensor that is read on demand. */
public interface Operand {
  /**
   * One reader's random access to an operand's bytes. It is not thread-safe and needs no closing.
   */
  interface Window {
    /**
     * Makes a byte range available.
     *
     * @param position the offset of the first byte in the operand
     * @param count the byte count; the range must lie within the operand
     * @return a little-endian heap buffer positioned at the range, valid until the next call
     */
    ByteBuffer fetch(long position, int count);

    /**
     * Hints that {@code count} bytes at {@code position} will be fetched out of order or
     * repeatedly.
     */
    default void pinRange(long position, int count) {}

    /** Fills the remaining space of {@code target} with the bytes at {@code position}. */
    default void copy(long position, ByteBuffer target) {
      ByteBuffer bytes = fetch(position, target.remaining());
      target.put(bytes.array(), bytes.arrayOffset() + bytes.position(), target.remaining());
    }
  }

  DType dtype();

  Shape shape();

  default TensorType getType() {
    return new TensorType(dtype(), shape());
  }

  /** Returns a new window, which is independent of all others. */
  Window openWindow();

  /** Returns the whole operand in memory. The result may share its bytes with this operand. */
  Tensor load();
}
