package io.tensorckpt.aggregate;

import io.tensorckpt.tensor.DType;
import java.io.Serializable;

/**
 * A tensor is its base times a constant, or plus a constant. Each element bounds the constant to an
 * interval, and the relation holds if the intersection of all intervals is not empty. Either side
 * may be the rounded result of the operation.
 */
public final class AffineRelation implements ElementRelation, Serializable {
  private static final long serialVersionUID = 1;

  /** The change and the range of the base must exceed the rounding error by this factor. */
  private static final double MIN_SIGNAL_RATIO = 4;

  private final FloatGrid grid;
  private final FloatGrid baseGrid;
  private final boolean isScaling;
  private double lowerBound = Double.NEGATIVE_INFINITY;
  private double upperBound = Double.POSITIVE_INFINITY;

  /** The least magnitude of a scale that explains the elements whose base was rounded to zero. */
  private double minAbsoluteScale;

  private double minBaseValue = Double.POSITIVE_INFINITY;
  private double maxBaseValue = Double.NEGATIVE_INFINITY;
  private double changeSum;
  private double errorSum;
  private double baseErrorSum;
  private long elementCount;

  private AffineRelation(DType dtype, DType baseDtype, boolean isScaling) {
    grid = FloatGrid.of(dtype);
    baseGrid = FloatGrid.of(baseDtype);
    this.isScaling = isScaling;
  }

  public static AffineRelation ofScale(DType dtype, DType baseDtype) {
    return new AffineRelation(dtype, baseDtype, true);
  }

  public static AffineRelation ofOffset(DType dtype, DType baseDtype) {
    return new AffineRelation(dtype, baseDtype, false);
  }

  @Override
  public boolean add(double value, double baseValue) {
    double error = grid.getUlp(value) / 2;
    double baseError = baseGrid.getUlp(baseValue) / 2;
    if (!isScaling) {
      intersect(value - baseValue - error - baseError, value - baseValue + error + baseError);
    } else if (Math.abs(baseValue) <= baseError) {
      if (Math.abs(value) > error) {
        minAbsoluteScale = Math.max(minAbsoluteScale, (Math.abs(value) - error) / baseError);
      }
      return isConsistent();
    } else {
      double numerator = baseValue < 0 ? -value : value;
      double magnitude = Math.abs(baseValue);
      intersect(
          (numerator - error) / (magnitude + Math.copySign(baseError, numerator - error)),
          (numerator + error) / (magnitude - Math.copySign(baseError, numerator + error)));
    }
    minBaseValue = Math.min(minBaseValue, baseValue);
    maxBaseValue = Math.max(maxBaseValue, baseValue);
    changeSum += Math.abs(value - baseValue);
    errorSum += error;
    baseErrorSum += baseError;
    elementCount++;
    return isConsistent();
  }

  /** Adds the elements of {@code other}, and returns false if they contradict the relation. */
  boolean merge(AffineRelation other) {
    lowerBound = Math.max(lowerBound, other.lowerBound);
    upperBound = Math.min(upperBound, other.upperBound);
    minAbsoluteScale = Math.max(minAbsoluteScale, other.minAbsoluteScale);
    minBaseValue = Math.min(minBaseValue, other.minBaseValue);
    maxBaseValue = Math.max(maxBaseValue, other.maxBaseValue);
    changeSum += other.changeSum;
    errorSum += other.errorSum;
    baseErrorSum += other.baseErrorSum;
    elementCount += other.elementCount;
    return isConsistent();
  }

  /** Widens the interval by the rounding error of its own computation. */
  private void intersect(double lower, double upper) {
    lowerBound = Math.max(lowerBound, lower - 2 * Math.ulp(lower));
    upperBound = Math.min(upperBound, upper + 2 * Math.ulp(upper));
  }

  private boolean isConsistent() {
    return lowerBound <= upperBound
        && minAbsoluteScale < Double.POSITIVE_INFINITY
        && minAbsoluteScale <= Math.max(-lowerBound, upperBound);
  }

  @Override
  public boolean isPlausible() {
    double identity = isScaling ? 1 : 0;
    return identity < lowerBound || identity > upperBound;
  }

  /** Any two nearly constant tensors are related by both a scale and an offset. */
  @Override
  public boolean isSignificant() {
    double absoluteScale = isScaling ? Math.abs(lowerBound + upperBound) / 2 : 1;
    double minSignalSum = MIN_SIGNAL_RATIO * (errorSum + absoluteScale * baseErrorSum);
    return changeSum > minSignalSum
        && (maxBaseValue - minBaseValue) * absoluteScale * (double) elementCount > minSignalSum;
  }
}
