package io.tensorckpt.kernel;

import io.tensorckpt.codec.Encoder;
import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.nio.ByteBuffer;

/** A result tensor that encodes the values written to it. */
public final class ResultBuffer {
  public final Tensor tensor;
  private final Encoder encoder;
  private final ByteBuffer bytes;
  private final int unitShift;

  public ResultBuffer(DType dtype, Shape shape) {
    this.encoder = new Encoder(dtype);
    this.tensor = allocate(dtype, shape);
    this.bytes = tensor.buffer();
    this.unitShift = Integer.numberOfTrailingZeros(dtype.unitElements());
  }

  /** Returns a zero-filled tensor. */
  public static Tensor allocate(DType dtype, Shape shape) {
    return new Tensor(dtype, shape, new byte[checkSize(dtype, shape)]);
  }

  /** Returns the size in bytes, or throws if it exceeds {@link Tensor#MAX_BYTES}. */
  static int checkSize(DType dtype, Shape shape) {
    long byteCount = dtype.byteCount(shape.numel());
    if (byteCount > Tensor.MAX_BYTES) {
      throw new InvalidDataException(
          "the result, %s of shape %s, is too large for a cell: %d bytes, of at most %d; compute on"
              + " the pieces that the chunks view gives",
          dtype, shape, byteCount, Tensor.MAX_BYTES);
    }
    return (int) byteCount;
  }

  /** Encodes from a float or double array. {@code offset} must be at the start of a unit. */
  void write(long offset, int count, Object source, int sourceOffset) {
    Cancellation.throwIfCancelled();
    bytes.position((int) (offset >> unitShift) * tensor.dtype().unitBytes());
    if (source instanceof float[] floats) {
      encoder.encode(floats, sourceOffset, count, bytes);
    } else {
      encoder.encode((double[]) source, sourceOffset, count, bytes);
    }
  }
}
