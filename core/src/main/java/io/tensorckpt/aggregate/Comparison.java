package io.tensorckpt.aggregate;

import io.tensorckpt.simd.DoublePairSums;
import io.tensorckpt.simd.FloatAccumulator;
import io.tensorckpt.simd.FloatPairSums;
import io.tensorckpt.simd.FloatSums;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/** The mergeable metrics of the difference between a tensor and its base. */
public final class Comparison implements Serializable {
  private static final long serialVersionUID = 1;

  private long changedCount;
  private long exceedingCount;
  private long nonfiniteCount;
  private boolean hasNonFiniteChange;
  private double maxDifference;
  private final ScaledSum squares = new ScaledSum();
  private final ScaledSum baseSquares = new ScaledSum();
  private final ScaledSum differenceSquares = new ScaledSum();
  private final ScaledSum products = new ScaledSum();

  private @Nullable ChangeSample sample;

  /** Null unless the {@link #scaledCount} elements so far are the base's times one constant. */
  private @Nullable AffineRelation scaling;

  private long scaledCount;

  /** Returns the first changed elements, or null if there are none or they were not sampled. */
  public @Nullable ChangeSample getSample() {
    return sample;
  }

  /** Returns the scaling if it was verified for all {@code numel} elements, or else null. */
  public @Nullable AffineRelation findScaling(long numel) {
    return scaledCount == numel ? scaling : null;
  }

  /**
   * Samples the batches that were just compared, if they hold the first change, and from then on
   * verifies a scaling for as long as it holds.
   */
  void inspectChanges(ValueCursor batch, ValueCursor base, int count) {
    if (sample == null && changedCount > 0) {
      sample = new ChangeSample(batch, base, count);
      AffineRelation relation = AffineRelation.ofScale(batch.getDtype(), base.getDtype());
      scaling =
          sample.supports(relation)
              ? AffineRelation.ofScale(batch.getDtype(), base.getDtype())
              : null;
    }
    if (scaling != null) {
      scaledCount += count;
      if (!scaling.addAll(batch.getDoubles(), base.getDoubles(), count) || !scaling.isPlausible()) {
        scaling = null;
      }
    }
  }

  public long changedCount() {
    return changedCount;
  }

  public long exceedingCount() {
    return exceedingCount;
  }

  public long nonfiniteCount() {
    return nonfiniteCount;
  }

  public double maxAbsDiff() {
    return hasNonFiniteChange ? Double.POSITIVE_INFINITY : maxDifference;
  }

  public double l2Diff() {
    return hasNonFiniteChange ? Double.POSITIVE_INFINITY : differenceSquares.sqrtOfQuotient(1);
  }

  public double relativeL2() {
    return l2Diff() == 0
        ? 0
        : hasNonFiniteChange ? Double.POSITIVE_INFINITY : l2Diff() / baseL2Norm();
  }

  public @Nullable Double cosine() {
    return l2Norm() == 0 || baseL2Norm() == 0
        ? null
        : Math.max(-1, Math.min(1, products.divideBySqrts(squares, baseSquares)));
  }

  public double l2Norm() {
    return squares.sqrtOfQuotient(1);
  }

  public double baseL2Norm() {
    return baseSquares.sqrtOfQuotient(1);
  }

  /**
   * Adds a batch with float32 sums. Returns false, having added nothing, if those are unreliable.
   */
  boolean tryAdd(
      ValueCursor batch, ValueCursor base, int count, Tolerance tolerance, FloatPairSums sums) {
    sums.compare(batch, base, count);
    float largest = Float.intBitsToFloat(sums.maxDifferenceBits);
    double xx = sums.squares;
    double bb = sums.baseSquares;
    double dd = sums.differenceSquares;
    double xb = sums.products;
    int changedCount = sums.changedCount;
    boolean isReliable =
        Double.isFinite(xx + bb + dd + xb + largest)
            && (changedCount == 0 || dd >= FloatAccumulator.MIN_RELIABLE_SUM_OF_SQUARES)
            && (xx >= FloatAccumulator.MIN_RELIABLE_SUM_OF_SQUARES || isAllZero(batch, count))
            && (bb >= FloatAccumulator.MIN_RELIABLE_SUM_OF_SQUARES || isAllZero(base, count));
    if (isReliable) {
      this.changedCount += changedCount;
      if (tolerance.isExact()) {
        exceedingCount += changedCount;
      } else if (Math.nextUp(largest) > tolerance.atol() && changedCount > 0) {
        exceedingCount +=
            sums.countExceeding(batch, base, count, tolerance.rtol(), tolerance.atol());
      }
      addUnscaled(xx, bb, dd, xb, largest);
    }
    return isReliable;
  }

  /**
   * Adds a batch of a real dtype with float64 sums. Returns false, having added nothing, if those
   * are unreliable.
   */
  boolean tryAddDoubles(ValueCursor batch, ValueCursor base, int count, Tolerance tolerance) {
    DoublePairSums sums = DoublePairSums.getThreadLocal();
    sums.compare(batch.toDoubleOperand(), base.toDoubleOperand(), count);
    double xx = sums.squares;
    double bb = sums.baseSquares;
    double dd = sums.differenceSquares;
    int changedCount = sums.changedCount;
    // Above 2^53, distinct integers may round to the same double.
    boolean isReliable =
        xx + bb < 0x1p106
            && Math.min(changedCount == 0 ? xx : dd, Math.min(xx, bb)) > ScaledSum.MIN_RELIABLE_SUM;
    if (isReliable) {
      long exceedingCount = tolerance.isExact() ? changedCount : 0;
      for (int i = 0; !tolerance.isExact() && i < count; i++) {
        // Adds the sign bit, since a branch here would be unpredictable.
        double b = sums.base.getDouble(i);
        double slack = tolerance.computeSlack(Math.abs(sums.operand.getDouble(i) - b), Math.abs(b));
        exceedingCount += Double.doubleToRawLongBits(slack) >>> 63;
      }
      addCounts(changedCount, exceedingCount);
      addUnscaled(xx, bb, dd, sums.products, sums.maxDifference);
    }
    return isReliable;
  }

  private void addUnscaled(double xx, double bb, double dd, double xb, double largest) {
    maxDifference = Math.max(maxDifference, largest);
    squares.add(xx, 0);
    baseSquares.add(bb, 0);
    differenceSquares.add(dd, 0);
    products.add(xb, 0);
  }

  private static boolean isAllZero(ValueCursor batch, int count) {
    FloatSums sums = FloatSums.getThreadLocal();
    sums.computeStats(batch, count, 0, 0);
    return sums.nonzeroCount == 0;
  }

  /** Counts an element that is NaN or Inf in the tensor, the base or both. */
  void addNonfinite(boolean isUnchanged, boolean loadedIsFinite) {
    nonfiniteCount += loadedIsFinite ? 0 : 1;
    addCounts(isUnchanged ? 0 : 1, isUnchanged ? 0 : 1);
    hasNonFiniteChange |= !isUnchanged;
  }

  void addCounts(long changedCount, long exceedingCount) {
    this.changedCount += changedCount;
    this.exceedingCount += exceedingCount;
  }

  /** Adds finite values, or one component of them, to the sums. */
  void addSums(
      double[] values, double[] base, double[] differences, int count, MaxMagnitudes extents) {
    int xExponent = ScaledSum.chooseExponent(extents.value());
    int bExponent = ScaledSum.chooseExponent(extents.base());
    int dExponent = ScaledSum.chooseExponent(extents.difference());
    double xScale = Math.scalb(1.0, -xExponent);
    double bScale = Math.scalb(1.0, -bExponent);
    double dScale = Math.scalb(1.0, -dExponent);
    double xx = 0;
    double bb = 0;
    double dd = 0;
    double xb = 0;
    for (int i = 0; i < count; i++) {
      double x = values[i] * xScale;
      double b = base[i] * bScale;
      double d = differences[i] * dScale;
      xx += x * x;
      bb += b * b;
      dd += d * d;
      xb += x * b;
    }
    squares.add(xx, 2 * xExponent);
    baseSquares.add(bb, 2 * bExponent);
    differenceSquares.add(dd, 2 * dExponent);
    products.add(xb, xExponent + bExponent);
    maxDifference = Math.max(maxDifference, extents.difference());
  }

  /** The maximum magnitudes in a batch. */
  record MaxMagnitudes(double value, double base, double difference) {}

  void add(Comparison other) {
    if (sample == null) {
      sample = other.sample;
      scaling = other.scaling;
    } else if (scaling != null && (other.scaling == null || !scaling.merge(other.scaling))) {
      scaling = null;
    }
    scaledCount += other.scaledCount;
    addCounts(other.changedCount, other.exceedingCount);
    nonfiniteCount += other.nonfiniteCount;
    hasNonFiniteChange |= other.hasNonFiniteChange;
    maxDifference = Math.max(maxDifference, other.maxDifference);
    squares.add(other.squares);
    baseSquares.add(other.baseSquares);
    differenceSquares.add(other.differenceSquares);
    products.add(other.products);
  }
}
