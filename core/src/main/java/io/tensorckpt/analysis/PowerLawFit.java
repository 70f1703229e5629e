package io.tensorckpt.analysis;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Fits a density proportional to {@code x^-alpha} to the largest eigenvalues, by the method of
 * Clauset, Shalizi and Newman. Each tail has a maximum-likelihood exponent, and the tail with the
 * smallest Kolmogorov-Smirnov distance from its fit is selected.
 */
final class PowerLawFit {
  private static final int MIN_VALUE_COUNT = 20;

  private PowerLawFit() {}

  /**
   * Returns the exponent, or null if the values are too few or all equal.
   *
   * @param singularValues positive and in descending order; the eigenvalues are their squares
   */
  static @Nullable Double findExponent(double[] singularValues) {
    if (singularValues.length < MIN_VALUE_COUNT) {
      return null;
    }
    double[] logs = Arrays.stream(singularValues).map(it -> 2 * Math.log(it)).toArray();
    Double bestExponent = null;
    double bestDistance = 1;
    double excess = 0;
    for (int count = 2; count <= logs.length; count++) {
      // The sum of log(x / xmin) over the tail.
      excess += (count - 1) * (logs[count - 2] - logs[count - 1]);
      double distance = excess > 0 ? computeDistance(logs, count, count / excess, bestDistance) : 1;
      if (distance < bestDistance) {
        bestDistance = distance;
        bestExponent = 1 + count / excess;
      }
    }
    return bestExponent;
  }

  /**
   * Returns the distance for the {@code count} largest values, or stops once it reaches {@code
   * limit}.
   */
  private static double computeDistance(double[] logs, int count, double rate, double limit) {
    double distance = 0;
    for (int i = 0; i < count && distance < limit; i++) {
      double survival = Math.exp(-rate * (logs[i] - logs[count - 1]));
      distance = Math.max(distance, Math.abs(survival - (i + 1.0) / count));
    }
    return distance;
  }
}
