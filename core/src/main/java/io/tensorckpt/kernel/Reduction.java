package io.tensorckpt.kernel;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.stream.IntStream;

/** A way to combine elements. It accumulates in float64, and NaN propagates. */
public enum Reduction {
  SUM(0),
  MEAN(0),
  MAX(Double.NEGATIVE_INFINITY),
  MIN(Double.POSITIVE_INFINITY);

  private static final int BATCH_SIZE = 1024;

  final double identity;

  Reduction(double identity) {
    this.identity = identity;
  }

  double combine(double accumulated, double value) {
    return this == MAX
        ? Math.max(accumulated, value)
        : this == MIN ? Math.min(accumulated, value) : accumulated + value;
  }

  /** Reads {@code tensor} once, in order, and drops {@code axes}. */
  Tensor apply(Operand tensor, int[] axes) {
    Shape shape = tensor.shape();
    boolean[] isReduced = new boolean[shape.rank()];
    long[] keptDims = shape.dims();
    long reducedCount = 1;
    for (int given : axes) {
      int axis = ResultTypes.normalizeAxis(given, shape);
      if (isReduced[axis]) {
        throw new InvalidDataException("the axes %s repeat axis %d", Arrays.toString(axes), axis);
      }
      isReduced[axis] = true;
      keptDims[axis] = 1;
      reducedCount *= shape.dim(axis);
    }
    if (reducedCount == 0 && identity != 0) {
      throw new InvalidDataException("the axes %s have no elements", Arrays.toString(axes));
    }
    long[] dims =
        IntStream.range(0, shape.rank()).filter(i -> !isReduced[i]).mapToLong(shape::dim).toArray();
    Values values = Values.of(tensor.dtype(), tensor.openWindow());
    double[] results =
        new double[ResultBuffer.checkSize(DType.FLOAT64, Shape.of(dims)) / Double.BYTES];
    Arrays.fill(results, identity);
    if (shape.numel() > 0) {
      BroadcastView targets = BroadcastView.broadcastTo(Shape.of(keptDims), shape).coalesceAxes();
      accumulate(values, shape.numel(), targets, results);
    }
    double divisor = this == MEAN ? (double) reducedCount : 1;
    return Kernels.of(
        results.length, i -> results[i] / divisor, ResultTypes.promoteDtypes(tensor.dtype()), dims);
  }

  private void accumulate(Values values, long numel, BroadcastView targets, double[] results) {
    double[] batch = new double[(int) Math.min(BATCH_SIZE, numel)];
    int step = (int) targets.getInnerStride();
    for (long offset = 0, count; offset < numel; offset += count) {
      count = Math.min(BATCH_SIZE, targets.getInnerDim() - offset % targets.getInnerDim());
      values.read(offset, batch, 0, (int) count);
      int target = (int) targets.getOffset(offset);
      for (int i = 0; i < count; i++, target += step) {
        results[target] = combine(results[target], batch[i]);
      }
    }
  }
}
