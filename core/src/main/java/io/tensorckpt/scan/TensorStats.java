package io.tensorckpt.scan;

import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The statistics of a tensor or of one slice, or a record about a whole checkpoint.
 *
 * @param isTiedByConfig whether it is an embedding or a head that the config requires to be equal
 * @param isDequantized whether the values were decoded from a quantized weight
 * @param undecodedReason why the tensor still holds quantized codes; null if it does not
 * @param values null if no values were read
 * @param findings those of the scan's {@link ScanChecks}
 */
public record TensorStats(
    String checkpoint,
    @Nullable TensorMetadata tensor,
    @Nullable String file,
    @Nullable String tiedTo,
    boolean isTiedByConfig,
    boolean isDequantized,
    @Nullable String undecodedReason,
    @Nullable Long index,
    @Nullable Values values,
    List<Finding> findings,
    @Nullable Failure error)
    implements TensorRecord {
  /**
   * What was computed from the values. A field is null if it was not requested, or is undefined for
   * the tensor.
   */
  public record Values(
      @Nullable Counts counts,
      @Nullable Distribution distribution,
      @Nullable String sha256,
      double @Nullable [] quantiles,
      long @Nullable [] histogram,
      @Nullable Spectrum spectrum,
      @Nullable Map<String, Double> quantizationErrors,
      double @Nullable [] sketch)
      implements Serializable {}

  public record Counts(long nans, long infs, long zeros) implements Serializable {}

  /** The statistics of the finite values. */
  public record Distribution(double min, double max, double mean, double std, double l2Norm)
      implements Serializable {
    /**
     * Returns whether each statistic equals that of {@code other}, within a relative {@code
     * tolerance}.
     */
    public boolean isCloseTo(Distribution other, double tolerance) {
      return Math.abs(min - other.min) <= tolerance * getMaxMagnitude()
          && Math.abs(max - other.max) <= tolerance * getMaxMagnitude()
          && Math.abs(mean - other.mean) <= tolerance * Math.hypot(mean, std)
          && Math.abs(l2Norm - other.l2Norm) <= tolerance * l2Norm;
    }

    public double getMaxMagnitude() {
      return Math.max(Math.abs(min), Math.abs(max));
    }
  }

  static TensorStats ofCheckpoint(
      String checkpoint, List<Finding> findings, @Nullable Failure error) {
    return new TensorStats(
        checkpoint, null, null, null, false, false, null, null, null, findings, error);
  }

  TensorStats withResult(
      @Nullable Values newValues, List<Finding> newFindings, @Nullable Failure newError) {
    return new TensorStats(
        checkpoint,
        tensor,
        file,
        tiedTo,
        isTiedByConfig,
        isDequantized,
        undecodedReason,
        index,
        newValues,
        newFindings,
        newError);
  }

  TensorStats toSlice(int axis, long sliceIndex, @Nullable String token) {
    return new TensorStats(
        checkpoint,
        Objects.requireNonNull(tensor).toSlice(axis, token),
        file,
        tiedTo,
        isTiedByConfig,
        isDequantized,
        undecodedReason,
        sliceIndex,
        values,
        findings,
        error);
  }

  public @Nullable Finding findMissingWeights() {
    return findings.stream()
        .filter(it -> it.kind() == FindingKind.MISSING_WEIGHTS)
        .findFirst()
        .orElse(null);
  }

  public @Nullable Counts getCounts() {
    return values == null ? null : values.counts;
  }

  public @Nullable Map<String, Double> getQuantizationErrors() {
    return values == null ? null : values.quantizationErrors;
  }

  @Override
  public @Nullable Spectrum getSpectrum() {
    return values == null ? null : values.spectrum;
  }

  public @Nullable Distribution getDistribution() {
    return values == null ? null : values.distribution;
  }

  @Override
  public String getSubjectCheckpoint() {
    return checkpoint;
  }

  @Override
  public @Nullable TensorMetadata getSubject() {
    return tensor;
  }

  @Override
  public long getNonFiniteCount() {
    Counts counts = getCounts();
    return counts == null ? 0 : counts.nans + counts.infs;
  }
}
