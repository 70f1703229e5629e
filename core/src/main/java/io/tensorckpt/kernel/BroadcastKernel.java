package io.tensorckpt.kernel;

import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.util.Arrays;

/**
 * Combines two operands elementwise with broadcasting in float64, and rounds to the result dtype.
 */
final class BroadcastKernel {
  private static final int BATCH_SIZE = 1024;

  private BroadcastKernel() {}

  private interface BatchOperation {
    /** Replaces the first {@code count} elements of {@code left} by the results. */
    void apply(double[] left, double[] right, int count);
  }

  static Tensor add(Operand a, Operand b, double alpha) {
    return combine(
        a,
        b,
        (left, right, count) -> {
          for (int i = 0; i < count; i++) {
            left[i] += alpha * right[i];
          }
        });
  }

  static Tensor multiply(Operand a, Operand b) {
    return combine(
        a,
        b,
        (left, right, count) -> {
          for (int i = 0; i < count; i++) {
            left[i] *= right[i];
          }
        });
  }

  private static Tensor combine(Operand a, Operand b, BatchOperation operation) {
    TensorType type = ResultTypes.add(a.getType(), b.getType());
    Shape shape = type.shape();
    BroadcastOperand first = BroadcastOperand.of(a, shape);
    BroadcastOperand second = BroadcastOperand.of(b, shape);
    ResultBuffer output = new ResultBuffer(type.dtype(), shape);

    double[] left = new double[(int) Math.min(BATCH_SIZE, shape.numel())];
    double[] right = new double[left.length];
    for (long offset = 0; offset < shape.numel(); offset += BATCH_SIZE) {
      int count = (int) Math.min(BATCH_SIZE, shape.numel() - offset);
      first.read(offset, left, count);
      second.read(offset, right, count);
      operation.apply(left, right, count);
      output.write(offset, count, left, 0);
    }
    return output.tensor;
  }

  private record BroadcastOperand(Values values, BroadcastView layout) {
    static BroadcastOperand of(Operand operand, Shape shape) {
      Values values = Values.of(operand.dtype(), operand.openWindow());
      if (operand.shape().numel() < shape.numel()) {
        values.pinRange(0, operand.shape().numel());
      }
      return new BroadcastOperand(
          values, BroadcastView.broadcastTo(operand.shape(), shape).coalesceAxes());
    }

    void read(long offset, double[] target, int count) {
      for (int processed = 0, length; processed < count; processed += length) {
        length =
            (int)
                Math.min(
                    count - processed,
                    layout.getInnerDim() - (offset + processed) % layout.getInnerDim());
        boolean repeated = layout.getInnerStride() == 0;
        values.read(layout.getOffset(offset + processed), target, processed, repeated ? 1 : length);
        if (repeated) {
          Arrays.fill(target, processed, processed + length, target[processed]);
        }
      }
    }
  }
}
