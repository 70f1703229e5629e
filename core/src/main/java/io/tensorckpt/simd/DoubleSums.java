package io.tensorckpt.simd;

/** The float64 sums and extremes of a batch. */
public final class DoubleSums extends DoubleAccumulator {
  private static final ThreadLocal<DoubleSums> THREAD_LOCAL =
      ThreadLocal.withInitial(DoubleSums::new);

  public double pivot;
  public double min;
  public double max;
  public int zeroCount;
  public double sum;
  public double squares;

  public static DoubleSums getThreadLocal() {
    return THREAD_LOCAL.get();
  }

  /** Sums the deviations from {@link #pivot}, which is the first value, and their squares. */
  public void computeStats(BatchOperand batch, int count) {
    operand = batch;
    min = max = pivot = batch.getDouble(0);
    vectorCount = roundDownToVectors(count);
    SimdProvider.getInstance().computeStats(this);
    sum = sumLanes(0);
    squares = sumLanes(1);
    zeroCount = (int) sumLanes(2);
    for (int lane = 0; lane < LANES; lane++) {
      addExtremes(lanes[3 * LANES + lane], lanes[4 * LANES + lane]);
    }
    for (int i = vectorCount; i < count; i++) {
      double value = batch.getDouble(i);
      addExtremes(value, value);
      zeroCount += value == 0 ? 1 : 0;
      sum += value - pivot;
      squares += (value - pivot) * (value - pivot);
    }
  }

  // A rarely taken branch is much faster than Math.min, which must check for NaN.
  private void addExtremes(double minCandidate, double maxCandidate) {
    if (minCandidate < min) {
      min = minCandidate;
    }
    if (maxCandidate > max) {
      max = maxCandidate;
    }
  }
}
