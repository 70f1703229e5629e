package io.tensorckpt.simd;

/** The scalar loops of an L2 norm. Not thread-safe. */
public class SquareSums {
  SquareSums() {}

  public double sumSquares(double[] values, int from, int to) {
    double sum = 0;
    for (int i = from; i < to; i++) {
      sum += values[i] * values[i];
    }
    return sum;
  }

  /** Adds the square of {@code values[i]} to {@code sums[offset + i]}, for {@code i < count}. */
  public void accumulateSquares(double[] values, int count, double[] sums, int offset) {
    accumulateSquares(values, 0, count, sums, offset);
  }

  static void accumulateSquares(double[] values, int from, int to, double[] sums, int offset) {
    for (int i = from; i < to; i++) {
      sums[offset + i] += values[i] * values[i];
    }
  }
}
