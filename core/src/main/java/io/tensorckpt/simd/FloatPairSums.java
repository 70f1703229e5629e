package io.tensorckpt.simd;

import java.util.Arrays;

/** The float32 sums that compare a batch with its base. */
public final class FloatPairSums extends FloatAccumulator {
  private static final ThreadLocal<FloatPairSums> THREAD_LOCAL =
      ThreadLocal.withInitial(FloatPairSums::new);

  BatchOperand base = BatchOperand.EMPTY;
  double rtol;
  double atol;

  public int changedCount;
  int exceedingCount;
  public int maxDifferenceBits;
  public double squares;
  public double baseSquares;
  public double differenceSquares;
  public double products;

  public static FloatPairSums getThreadLocal() {
    FloatPairSums sums = THREAD_LOCAL.get();
    sums.reset();
    return sums;
  }

  public void compare(Batch batch, Batch baseBatch, int count) {
    vectorCount = roundDownToGroups(count);
    if (vectorCount == 0) {
      squares = baseSquares = differenceSquares = changedCount = maxDifferenceBits = 0;
    } else if (!tryCompareHalves(batch, baseBatch)) {
      operand = batch.toFloatOperand();
      base = baseBatch.toFloatOperand();
      compareLanes(false);
    }
    computeProducts(batch, baseBatch);
    if (vectorCount < count) {
      compareTail(batch.getFloats(), baseBatch.getFloats(), count);
    }
    recordMagnitude(Math.min(squares, baseSquares), count);
  }

  /** Counts the elements whose difference exceeds the tolerance. All values must be finite. */
  public int countExceeding(Batch batch, Batch baseBatch, int count, double rtol, double atol) {
    this.rtol = rtol;
    this.atol = atol;
    float[] values = batch.getFloats();
    float[] baseValues = baseBatch.getFloats();
    exceedingCount = 0;
    operand = batch.toDecodedOperand();
    base = baseBatch.toDecodedOperand();
    for (int i = SimdProvider.getInstance().countExceeding(this, count); i < count; i++) {
      double distance = Math.abs((double) values[i] - baseValues[i]);
      exceedingCount += computeSlack(distance, Math.abs(baseValues[i]), rtol, atol) < 0 ? 1 : 0;
    }
    return exceedingCount;
  }

  /**
   * Returns how far {@code distance} is below the tolerance, which is negative if it exceeds it.
   */
  public static double computeSlack(
      double distance, double baseMagnitude, double rtol, double atol) {
    return baseMagnitude * rtol + atol - distance;
  }

  /** Returns false unless both are full batches of one 16-bit float dtype with reliable sums. */
  private boolean tryCompareHalves(Batch batch, Batch baseBatch) {
    if (!isFullHalfBatch(batch) || batch.getDtype() != baseBatch.getDtype()) {
      return false;
    }
    operand = batch.toStoredOperand();
    base = baseBatch.toStoredOperand();
    compareLanes(true);
    return isHalfSumReliable(squares + baseSquares);
  }

  /**
   * Derives the dot product from the three sums of squares. That is accurate only if the batches
   * have similar norms and are not anticorrelated; otherwise it sums the products.
   */
  private void computeProducts(Batch batch, Batch baseBatch) {
    products = (squares + baseSquares - differenceSquares) / 2;
    boolean isIdentityAccurate =
        Math.max(squares, baseSquares) <= 4 * Math.min(squares, baseSquares)
            && products >= -squares / 8;
    if (!isIdentityAccurate) {
      operand = batch.toDecodedOperand();
      base = baseBatch.toDecodedOperand();
      prepareLoops().sumProducts(this);

      products = sumSlots(0);
    }
  }

  private void compareLanes(boolean isHalf) {
    Arrays.fill(intLanes, 0);
    if (isHalf) {
      prepareLoops().compareHalves(this);
    } else {
      prepareLoops().compare(this);
    }

    squares = sumSlots(0);
    baseSquares = sumSlots(1);
    differenceSquares = sumSlots(2);
    changedCount = maxDifferenceBits = 0;
    for (int lane = 0; lane < LANES; lane++) {
      changedCount += intLanes[lane];
      maxDifferenceBits = Math.max(maxDifferenceBits, intLanes[LANES + lane]);
    }
  }

  private void compareTail(float[] values, float[] baseValues, int count) {
    double xx = 0;
    double bb = 0;
    double dd = 0;
    double xb = 0;
    int tailChangedCount = 0;
    int largest = maxDifferenceBits;
    for (int i = vectorCount; i < count; i++) {
      float distance = Math.abs(values[i] - baseValues[i]);
      tailChangedCount += countNonzero(distance);
      largest = Math.max(largest, Float.floatToRawIntBits(distance));
      double value = values[i];
      double b = baseValues[i];
      xx += value * value;
      bb += b * b;
      dd += (value - b) * (value - b);
      xb += value * b;
    }
    changedCount += tailChangedCount;
    maxDifferenceBits = largest;
    squares += xx;
    baseSquares += bb;
    differenceSquares += dd;
    products += xb;
  }
}
