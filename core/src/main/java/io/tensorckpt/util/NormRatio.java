package io.tensorckpt.util;

/** The ratio of two L2 norms, each accumulated from the norms of parts. */
public final class NormRatio {
  private double numeratorNorm;
  private double denominatorNorm;

  public void add(double numerator, double denominator) {
    numeratorNorm = Math.hypot(numeratorNorm, numerator);
    denominatorNorm = Math.hypot(denominatorNorm, denominator);
  }

  /** Adds the parts of {@code other}, and returns this. */
  public NormRatio merge(NormRatio other) {
    add(other.numeratorNorm, other.denominatorNorm);
    return this;
  }

  public double getValue() {
    return numeratorNorm == 0 || Double.isInfinite(numeratorNorm)
        ? numeratorNorm
        : numeratorNorm / denominatorNorm;
  }
}
