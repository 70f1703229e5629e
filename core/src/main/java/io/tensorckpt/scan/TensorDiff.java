package io.tensorckpt.scan;

import io.tensorckpt.analysis.LowRankChange;
import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.diff.Match;
import java.io.Serializable;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A tensor compared with its base. Either may be null, and both are for a record about a whole
 * checkpoint.
 *
 * @param rule what paired the tensors; empty if their names are equal
 * @param pairedBy {@code name}, {@code rule} or {@code value}; null without a counterpart
 * @param undecodedReason why one side still holds quantized codes; null if neither does
 * @param status null if it depends on values that were not read
 * @param counts null if nothing was compared
 * @param metrics null unless numbers were compared
 */
public record TensorDiff(
    CheckpointPair pair,
    @Nullable Side loaded,
    @Nullable Side base,
    String rule,
    @Nullable String pairedBy,
    @Nullable String undecodedReason,
    @Nullable Long index,
    @Nullable DiffStatus status,
    @Nullable Counts counts,
    @Nullable Metrics metrics,
    @Nullable Explanation explanation,
    @Nullable Failure error)
    implements TensorRecord {
  /** One of the two tensors, and the scheme that it is stored in if it is quantized. */
  public record Side(TensorMetadata tensor, @Nullable String quantization)
      implements Serializable {}

  /** The numbers of elements that differ, and that differ by more than the tolerance. */
  public record Counts(long changed, long exceeding) implements Serializable {
    DiffStatus toStatus() {
      return changed == 0
          ? DiffStatus.EQUAL
          : exceeding == 0 ? DiffStatus.CLOSE : DiffStatus.CHANGED;
    }
  }

  public record Metrics(
      long nonFiniteCount,
      double maxAbsDiff,
      double l2Diff,
      double relativeL2,
      @Nullable Double cosine,
      double l2Norm,
      double baseL2Norm,
      @Nullable Spectrum spectrum)
      implements Serializable {}

  TensorDiff withResult(
      @Nullable DiffStatus newStatus,
      @Nullable Counts newCounts,
      @Nullable Metrics newMetrics,
      @Nullable Failure newError) {
    return new TensorDiff(
        pair,
        loaded,
        base,
        rule,
        pairedBy,
        undecodedReason,
        index,
        newStatus,
        newCounts,
        newMetrics,
        explanation,
        newError);
  }

  TensorDiff withExplanation(@Nullable Explanation newExplanation) {
    return new TensorDiff(
        pair,
        loaded,
        base,
        rule,
        pairedBy,
        undecodedReason,
        index,
        status,
        counts,
        metrics,
        newExplanation,
        error);
  }

  /** Returns a record from the headers alone, for two tensors of which one may be null. */
  static TensorDiff ofMatch(
      CheckpointPair pair,
      @Nullable Side loaded,
      @Nullable Side base,
      Match match,
      @Nullable String undecodedReason,
      @Nullable DiffStatus status) {
    return new TensorDiff(
        pair,
        loaded,
        base,
        match.rule(),
        match.getPairingMethod(),
        undecodedReason,
        null,
        status,
        null,
        null,
        null,
        null);
  }

  /** Both sides must be present. */
  TensorDiff toSlice(int axis, long sliceIndex, @Nullable String token) {
    boolean isLoaded = sliceIndex < Objects.requireNonNull(loaded).tensor.shape().dim(axis);
    boolean isInBase = sliceIndex < Objects.requireNonNull(base).tensor.shape().dim(axis);
    DiffStatus sliceStatus =
        !isLoaded
            ? DiffStatus.REMOVED
            : !isInBase ? DiffStatus.ADDED : counts == null ? null : counts.toStatus();
    return new TensorDiff(
        pair,
        sliceSide(loaded, axis, token),
        sliceSide(base, axis, token),
        rule,
        pairedBy,
        undecodedReason,
        sliceIndex,
        sliceStatus,
        counts,
        metrics,
        null,
        error);
  }

  private static Side sliceSide(Side side, int axis, @Nullable String token) {
    return new Side(side.tensor.toSlice(axis, token), side.quantization);
  }

  @Override
  public @Nullable Spectrum getSpectrum() {
    return metrics == null ? null : metrics.spectrum;
  }

  public @Nullable LowRankChange getLowRankChange() {
    Spectrum spectrum = getSpectrum();
    return spectrum == null ? null : spectrum.lowRankChange();
  }

  public @Nullable TensorMetadata getTensor() {
    return loaded == null ? null : loaded.tensor;
  }

  public @Nullable TensorMetadata getBaseTensor() {
    return base == null ? null : base.tensor;
  }

  /** Returns the loaded tensor's element count, or 0 if there is none. */
  public long getNumel() {
    return loaded == null ? 0 : loaded.tensor.numel();
  }

  /** Returns the base tensor's element count, or 0 if there is none. */
  public long getBaseNumel() {
    return base == null ? 0 : base.tensor.numel();
  }

  /** Returns whether both sides are present, and stored in different quantization schemes. */
  boolean isRequantized() {
    return loaded != null
        && base != null
        && !Objects.equals(loaded.quantization, base.quantization);
  }

  /** Returns the step's number, or 0 outside a run. */
  public long getStepNumber() {
    return pair.step() == null ? 0 : pair.step().number();
  }

  /** Returns why the tensor is undecoded, or else the pair's caveat. */
  public @Nullable String getNote() {
    return undecodedReason != null || pair.caveat() == null
        ? undecodedReason
        : pair.caveat().getMessage();
  }

  @Override
  public String getSubjectCheckpoint() {
    return Objects.requireNonNullElse(
        pair.checkpoint(), Objects.requireNonNullElse(pair.baseCheckpoint(), ""));
  }

  @Override
  public @Nullable TensorMetadata getSubject() {
    return loaded != null ? loaded.tensor : getBaseTensor();
  }

  @Override
  public long getNonFiniteCount() {
    return metrics == null ? 0 : metrics.nonFiniteCount;
  }
}
