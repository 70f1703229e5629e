package io.tensorckpt.kernel;

import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.nio.ByteBuffer;

/**
 * Copies a range of one axis, which is one run of elements for each index of the axes before it.
 */
final class SliceKernel {
  private static final int BATCH_SIZE = 1024;

  /** Shorter runs go through the window's buffer, since a read for each would dominate. */
  private static final int MIN_DIRECT_RUN_BYTES = 4 << 10;

  private SliceKernel() {}

  static Tensor of(Operand tensor, int givenAxis, long start, long end) {
    Shape shape = tensor.shape();
    int axis = ResultTypes.normalizeAxis(givenAxis, shape);
    TensorType type = ResultTypes.slice(tensor.getType(), axis, start, end);
    DType aligned = Elements.getByteAlignedDtype(tensor.dtype());
    Tensor result;
    long runLength = type.shape().dim(axis) * shape.stride(axis);
    long period = shape.dim(axis) * shape.stride(axis);
    long first = ResultTypes.clampIndex(start, shape.dim(axis)) * shape.stride(axis);
    if (aligned == tensor.dtype()) {
      result = ResultBuffer.allocate(aligned, type.shape());
      copyRuns(tensor, first, period, runLength, result);
    } else {
      ResultBuffer output = new ResultBuffer(aligned, type.shape());
      decodeRuns(tensor, first, period, runLength, output);
      result = output.tensor;
    }
    return CastKernel.of(result, type.dtype());
  }

  private static void copyRuns(
      Operand tensor, long first, long period, long length, Tensor result) {
    Operand.Window window = tensor.openWindow();
    ByteBuffer target = result.buffer();
    int runBytes = (int) tensor.dtype().byteCount(length);
    boolean isDirect = runBytes >= MIN_DIRECT_RUN_BYTES || runBytes == target.capacity();
    for (long offset = first; target.position() < target.capacity(); offset += period) {
      Cancellation.throwIfCancelled();
      long position = tensor.dtype().byteCount(offset);
      target.limit(target.position() + runBytes);
      if (isDirect) {
        window.copy(position, target);
      } else {
        ByteBuffer run = window.fetch(position, runBytes);
        target.put(run.array(), run.arrayOffset() + run.position(), runBytes);
      }
    }
  }

  private static void decodeRuns(
      Operand tensor, long first, long period, long length, ResultBuffer output) {
    Values values = Values.of(tensor.dtype(), tensor.openWindow());
    float[] batch = new float[BATCH_SIZE];
    for (long offset = 0, count; offset < output.tensor.shape().numel(); offset += count) {
      count = Math.min(BATCH_SIZE, length - offset % length);
      values.read(first + offset / length * period + offset % length, batch, 0, (int) count);
      output.write(offset, (int) count, batch, 0);
    }
  }
}
