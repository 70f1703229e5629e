package io.tensorckpt.analysis;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.SingularValues;
import io.tensorckpt.kernel.StreamedMatrix;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What to compute from the singular values of a tensor, or of its difference from a base.
 *
 * @param valueCount the number of singular values to return: 0 for none, or {@link #ALL}
 * @param computesMetrics whether to compute {@link SpectrumMetrics}
 * @param classifiesChange whether to test a difference for a {@link LowRankChange}
 */
public record SpectrumRequest(int valueCount, boolean computesMetrics, boolean classifiesChange)
    implements Serializable {
  public static final int ALL = Integer.MAX_VALUE;
  public static final SpectrumRequest NONE = new SpectrumRequest(0, false, false);

  /** The number of values that a record is assumed to hold for {@link #ALL}. */
  private static final int TYPICAL_VALUE_COUNT = 8192;

  public boolean isEmpty() {
    return equals(NONE);
  }

  public long estimateResultBytes() {
    int directionLength = classifiesChange ? TYPICAL_VALUE_COUNT : 0;
    return (long) Double.BYTES * (Math.min(valueCount, TYPICAL_VALUE_COUNT) + directionLength);
  }

  /** Returns null if nothing is requested, or {@code tensor} is not a decoded, real matrix. */
  public @Nullable Spectrum compute(TensorDescriptor tensor, ReadSession session) {
    if (isEmpty() || !WeightMatrices.isRealMatrix(tensor) || tensor.undecoded() != null) {
      return null;
    }
    return WeightMatrices.computeFor(
        tensor,
        () ->
            combine(
                WeightMatrices.split(tensor).stream()
                    .map(matrix -> computeValues(WeightMatrices.open(matrix, session)))
                    .toList(),
                null));
  }

  /**
   * Returns the spectrum of {@code loaded - base}, or null as {@link #compute} does.
   *
   * @param isEqual whether the shared rows are known to be equal, so that none is read again
   */
  public @Nullable Spectrum computeForDifference(
      TensorDescriptor loaded, TensorDescriptor base, boolean isEqual, ReadSession session) {
    if (isEmpty() || !WeightMatrices.isRealMatrix(loaded) || !WeightMatrices.isRealMatrix(base)) {
      return null;
    }
    return WeightMatrices.computeFor(
        loaded,
        () ->
            decomposeDifferences(
                WeightMatrices.split(loaded),
                WeightMatrices.split(base.withName(loaded.name())),
                isEqual,
                session));
  }

  private Spectrum decomposeDifferences(
      List<TensorDescriptor> loaded,
      List<TensorDescriptor> base,
      boolean isEqual,
      ReadSession session) {
    List<double[]> spectra = new ArrayList<>();
    List<@Nullable LowRankChange> changes = new ArrayList<>();
    for (int i = 0; i < Math.min(loaded.size(), base.size()); i++) {
      StreamedMatrix difference =
          WeightMatrices.openDifference(loaded.get(i), base.get(i), session);
      double[] values =
          isEqual
              ? new double[(int) Math.min(difference.getShorterSide(), getComputedCount())]
              : computeValues(difference);
      spectra.add(values);
      if (classifiesChange && values.length > 0 && values[0] != 0) {
        changes.add(new ChangeClassifier(loaded.get(i), base.get(i), session).classify(values));
      }
    }
    return combine(spectra, LowRankChange.combine(changes));
  }

  private int getComputedCount() {
    return computesMetrics || classifiesChange ? ALL : valueCount;
  }

  private double[] computeValues(StreamedMatrix matrix) {
    return getComputedCount() == ALL
        ? SingularValues.computeAll(matrix, valueCount == ALL ? 0 : valueCount)
        : SingularValues.computeLargest(matrix, valueCount);
  }

  /** The singular values of a stack are those of all its matrices together. */
  private Spectrum combine(List<double[]> spectra, @Nullable LowRankChange change) {
    double[] pooled =
        spectra.stream()
            .flatMapToDouble(Arrays::stream)
            .map(value -> -value)
            .sorted()
            .map(Math::abs)
            .toArray();
    if (Arrays.stream(pooled).anyMatch(Double::isNaN)) {
      Arrays.fill(pooled, Double.NaN);
    }
    return new Spectrum(
        valueCount == 0 ? null : Arrays.copyOf(pooled, Math.min(valueCount, pooled.length)),
        computesMetrics ? SpectrumMetrics.computeMean(spectra) : null,
        change,
        SpectrumProfile.of(pooled));
  }
}
