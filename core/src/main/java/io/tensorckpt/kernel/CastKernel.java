package io.tensorckpt.kernel;

import io.tensorckpt.codec.Converter;
import io.tensorckpt.codec.Decoder;
import io.tensorckpt.codec.Overflow;
import io.tensorckpt.codec.OverflowGuard;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

public final class CastKernel {
  /** The elements converted at a time: a multiple of every dtype's block size. */
  private static final int BATCH_SIZE = 8 * Decoder.BATCH_SIZE;

  private CastKernel() {}

  public static Tensor of(Operand tensor, DType dtype) {
    return of(tensor, dtype, Overflow.ALLOW);
  }

  /** Casts {@code tensor}, and applies {@code overflow} to finite values that become NaN or Inf. */
  public static Tensor of(Operand tensor, DType dtype, Overflow overflow) {
    DType source = tensor.dtype();
    if (source == dtype) {
      return tensor.load();
    }
    Converter converter = new Converter(source, dtype);
    Tensor result = ResultBuffer.allocate(dtype, tensor.shape());
    OverflowGuard guard =
        overflow != Overflow.ALLOW && OverflowGuard.isNeeded(source, dtype)
            ? new OverflowGuard(source, dtype, overflow)
            : null;
    Operand.Window from = tensor.openWindow();
    ByteBuffer into = result.buffer();
    for (long offset = 0, numel = tensor.shape().numel(); offset < numel; offset += BATCH_SIZE) {
      long count = Math.min(BATCH_SIZE, numel - offset);
      ByteBuffer input = from.fetch(source.byteCount(offset), (int) source.byteCount(count));
      ByteBuffer originalInput = input.slice().order(ByteOrder.LITTLE_ENDIAN);
      int start = into.position();
      converter.convert(input, count, into);
      if (guard != null) {
        guard.apply(
            originalInput,
            into.slice(start, into.position() - start).order(ByteOrder.LITTLE_ENDIAN),
            count);
      }
    }
    return result;
  }
}
