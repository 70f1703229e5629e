package io.tensorckpt.simd;

/** The float64 sums that compare a batch with its base. */
public final class DoublePairSums extends DoubleAccumulator {
  private static final ThreadLocal<DoublePairSums> THREAD_LOCAL =
      ThreadLocal.withInitial(DoublePairSums::new);

  public BatchOperand base = BatchOperand.EMPTY;

  public int changedCount;
  public double maxDifference;
  public double squares;
  public double baseSquares;
  public double differenceSquares;
  public double products;

  public static DoublePairSums getThreadLocal() {
    return THREAD_LOCAL.get();
  }

  public void compare(BatchOperand batch, BatchOperand baseBatch, int count) {
    operand = batch;
    base = baseBatch;
    vectorCount = roundDownToVectors(count);
    SimdProvider.getInstance().compare(this);
    squares = sumLanes(0);
    baseSquares = sumLanes(1);
    differenceSquares = sumLanes(2);
    products = sumLanes(3);
    changedCount = (int) sumLanes(4);
    maxDifference = 0;
    for (int lane = 0; lane < LANES; lane++) {
      addDifference(lanes[5 * LANES + lane]);
    }
    for (int i = vectorCount; i < count; i++) {
      double value = batch.getDouble(i);
      double b = baseBatch.getDouble(i);
      double distance = Math.abs(value - b);
      changedCount += (int) (-Double.doubleToRawLongBits(distance) >>> 63);
      addDifference(distance);
      squares += value * value;
      baseSquares += b * b;
      differenceSquares += distance * distance;
      products += value * b;
    }
  }

  private void addDifference(double distance) {
    if (distance > maxDifference) {
      maxDifference = distance;
    }
  }
}
