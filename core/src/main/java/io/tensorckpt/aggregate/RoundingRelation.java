package io.tensorckpt.aggregate;

import io.tensorckpt.tensor.DType;

/** Two tensors differ by at most half an ulp of a dtype in every element. */
public final class RoundingRelation implements ElementRelation {
  /** The side whose values must be on the grid, although its dtype is wider. */
  private enum RoundedSide {
    NONE,
    LOADED,
    BASE
  }

  private final FloatGrid grid;
  private final FloatGrid otherGrid;
  private final RoundedSide roundedSide;
  private final boolean allowsConstantBase;
  private double firstBaseValue = Double.NaN;
  private boolean hasDistinctBaseValues;

  private RoundingRelation(
      DType dtype, DType otherDtype, RoundedSide roundedSide, boolean allowsConstantBase) {
    grid = FloatGrid.of(dtype);
    otherGrid = FloatGrid.of(otherDtype);
    this.roundedSide = roundedSide;
    this.allowsConstantBase = allowsConstantBase;
  }

  /** Rounding to either stored dtype. For equal dtypes this is equality. */
  public static RoundingRelation ofStoredDtypes(DType dtype, DType baseDtype) {
    return new RoundingRelation(dtype, baseDtype, RoundedSide.NONE, true);
  }

  /** Like {@link #ofStoredDtypes}, but a constant base is not significant. */
  public static RoundingRelation ofDistinctValues(DType dtype, DType baseDtype) {
    return new RoundingRelation(dtype, baseDtype, RoundedSide.NONE, false);
  }

  /** The loaded tensor is the base rounded to {@code dtype}, and stored in a wider dtype. */
  public static RoundingRelation ofRoundedLoaded(DType dtype) {
    return new RoundingRelation(dtype, dtype, RoundedSide.LOADED, true);
  }

  /**
   * The base is the loaded tensor rounded to {@code dtype}, and stored in a wider dtype. A constant
   * base is not significant, because a briefly trained norm weight rounds to its initial value.
   */
  public static RoundingRelation ofRoundedBase(DType dtype) {
    return new RoundingRelation(dtype, dtype, RoundedSide.BASE, false);
  }

  @Override
  public boolean add(double value, double baseValue) {
    if (!allowsConstantBase && !hasDistinctBaseValues) {
      firstBaseValue = Double.isNaN(firstBaseValue) ? baseValue : firstBaseValue;
      hasDistinctBaseValues = baseValue != firstBaseValue;
    }
    double magnitude = Math.min(Math.abs(value), Math.abs(baseValue));
    double minUlp = 2 * Math.abs(value - baseValue);
    if (minUlp > Math.max(grid.getUlp(magnitude), otherGrid.getUlp(magnitude))) {
      return false;
    }
    double rounded = roundedSide == RoundedSide.LOADED ? value : baseValue;
    return roundedSide == RoundedSide.NONE || grid.round(rounded) == rounded;
  }

  @Override
  public boolean isSignificant() {
    return allowsConstantBase || hasDistinctBaseValues;
  }
}
