package io.tensorckpt.tensor;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** A tensor in memory: row-major, little-endian, contiguous. The bytes are not copied. */
public record Tensor(DType dtype, Shape shape, byte[] data) implements Operand {
  /** The maximum length of a JVM array, minus a margin for the rest of a Spark row. */
  public static final int MAX_BYTES = Integer.MAX_VALUE - (1 << 20);

  public Tensor {
    checkLength(dtype, shape, data.length);
  }

  public static Tensor ofBytes(byte[] data) {
    return new Tensor(DType.UINT8, Shape.of(data.length), data);
  }

  public static void checkLength(DType dtype, Shape shape, long length) {
    if (dtype != DType.STRING && length != dtype.byteCount(shape.numel())) {
      throw new InvalidDataException(
          "%s of shape %s needs %d bytes, but its data has a length of %d",
          dtype, shape, dtype.byteCount(shape.numel()), length);
    }
  }

  @Override
  public Window openWindow() {
    ByteBuffer bytes = buffer();
    return (position, count) -> bytes.position((int) position);
  }

  @Override
  public Tensor load() {
    return this;
  }

  public ByteBuffer buffer() {
    return ByteBuffer.wrap(data).order(ByteOrder.LITTLE_ENDIAN);
  }
}
