package io.tensorckpt.analysis;

import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.OptionalDouble;
import java.util.function.ToDoubleFunction;
import org.jspecify.annotations.Nullable;

/**
 * Summary statistics of singular values. The ranks of a zero matrix are 0.
 *
 * @param stableRank the squared Frobenius norm over the squared spectral norm
 * @param effectiveRank the exponential of the entropy of the values, normalized to sum 1
 * @param energyRank the fewest values that hold 99% of the squared Frobenius norm
 * @param alpha the exponent of the eigenvalues' tail; null if {@link PowerLawFit} has none
 */
public record SpectrumMetrics(
    double spectralNorm,
    double stableRank,
    double effectiveRank,
    long energyRank,
    @Nullable Double alpha)
    implements Serializable {
  private static final double ENERGY_FRACTION = 0.99;

  /**
   * Returns the largest spectral norm of several matrices, and the means of their other metrics.
   *
   * @param spectra the singular values of each matrix, in descending order
   * @return null if a matrix is empty or not finite
   */
  static @Nullable SpectrumMetrics computeMean(List<double[]> spectra) {
    if (spectra.stream().anyMatch(values -> values.length == 0 || !Double.isFinite(values[0]))) {
      return null;
    }
    List<SpectrumMetrics> metrics =
        spectra.stream().filter(values -> values[0] > 0).map(SpectrumMetrics::compute).toList();
    OptionalDouble alpha =
        metrics.stream()
            .map(SpectrumMetrics::alpha)
            .filter(Objects::nonNull)
            .mapToDouble(Double::doubleValue)
            .average();
    return new SpectrumMetrics(
        metrics.stream().mapToDouble(SpectrumMetrics::spectralNorm).max().orElse(0),
        computeAverage(metrics, SpectrumMetrics::stableRank),
        computeAverage(metrics, SpectrumMetrics::effectiveRank),
        Math.round(computeAverage(metrics, it -> (double) it.energyRank)),
        alpha.isPresent() ? alpha.getAsDouble() : null);
  }

  private static double computeAverage(
      List<SpectrumMetrics> metrics, ToDoubleFunction<SpectrumMetrics> metric) {
    return metrics.stream().mapToDouble(metric).average().orElse(0);
  }

  private static SpectrumMetrics compute(double[] values) {
    double[] ratios =
        Arrays.stream(values).filter(it -> it > 0).map(it -> it / values[0]).toArray();
    double sum = Arrays.stream(ratios).sum();
    double energy = Arrays.stream(ratios).map(it -> it * it).sum();
    double entropy = Arrays.stream(ratios).map(it -> -it / sum * Math.log(it / sum)).sum();
    int energyRank = 0;
    for (double covered = 0; covered < ENERGY_FRACTION * energy; energyRank++) {
      covered += ratios[energyRank] * ratios[energyRank];
    }
    return new SpectrumMetrics(
        values[0], energy, Math.exp(entropy), energyRank, PowerLawFit.findExponent(ratios));
  }
}
