package io.tensorckpt.aggregate;

import java.io.Serializable;

/**
 * A sum of products with a separate exponent, since the square of a double may overflow or
 * underflow.
 */
public final class ScaledSum implements Serializable {
  private static final long serialVersionUID = 1;

  /** Above this, underflow has not affected a sum of squares. */
  public static final double MIN_RELIABLE_SUM = 0x1p-800;

  private double sum;
  private int exponent;

  /**
   * Returns the exponent of the power of two to divide by before squaring; 0 within float32's
   * range.
   */
  public static int chooseExponent(double maxMagnitude) {
    return maxMagnitude > 0x1p400 ? 600 : maxMagnitude < 0x1p-400 && maxMagnitude > 0 ? -600 : 0;
  }

  /** Adds {@code term * 2^termExponent}. */
  public void add(double term, int termExponent) {
    if (termExponent == exponent) {
      sum += term;
    } else if (term != 0 && (termExponent > exponent || sum == 0)) {
      sum = Math.scalb(sum, exponent - termExponent) + term;
      exponent = termExponent;
    } else {
      sum += Math.scalb(term, termExponent - exponent);
    }
  }

  public void add(ScaledSum other) {
    add(other.sum, other.exponent);
  }

  public void addSquare(double value, double weight) {
    int scale = chooseExponent(Math.abs(value));
    double scaled = scale == 0 ? value : Math.scalb(value, -scale);
    add(scaled * scaled * weight, 2 * scale);
  }

  public double sqrtOfQuotient(double divisor) {
    return Math.scalb(Math.sqrt(sum / divisor), exponent / 2);
  }

  /** Returns {@code this / sqrt(first) / sqrt(second)}, or NaN if either argument is zero. */
  public double divideBySqrts(ScaledSum first, ScaledSum second) {
    double ratio = sum / Math.sqrt(first.sum) / Math.sqrt(second.sum);
    return Math.scalb(ratio, exponent - first.exponent / 2 - second.exponent / 2);
  }
}
