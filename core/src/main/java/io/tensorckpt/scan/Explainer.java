package io.tensorckpt.scan;

import io.tensorckpt.aggregate.AffineRelation;
import io.tensorckpt.aggregate.ChangeSample;
import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.ElementRelation;
import io.tensorckpt.aggregate.FloatGrid;
import io.tensorckpt.aggregate.PermutationHash;
import io.tensorckpt.aggregate.RoundingRelation;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Finds the {@link Explanation} of two tensors of one shape. The first pass selects the plausible
 * explanations, and a second read verifies them for every element.
 */
final class Explainer {
  /** The dtypes that a tensor may have been rounded to before it was stored in a wider one. */
  private static final List<DType> INTERMEDIATE_DTYPES =
      List.of(
          DType.BFLOAT16,
          DType.FLOAT16,
          DType.FLOAT32,
          DType.FLOAT8_E4M3FN,
          DType.FLOAT8_E4M3FNUZ,
          DType.FLOAT8_E5M2,
          DType.FLOAT8_E5M2FNUZ);

  /** With fewer elements, a small update can fit a scale, an offset or an FP8 grid by chance. */
  private static final int MIN_SIGNIFICANT_NUMEL = 16;

  /** The relative error of the first pass's norms, which are summed in float32. */
  private static final double NORM_TOLERANCE = 2e-6;

  /** A relative L2 difference that is larger than a typical fine-tune's. */
  private static final double LARGE_RELATIVE_L2 = 0.1;

  /** The least relative change of a move or a reordering, for values that share a large mean. */
  private static final double MIN_RELATIVE_CHANGE = 0.005;

  /** A relative L2 difference that is larger than the error of quantization. */
  private static final double MAX_QUANTIZATION_RELATIVE_L2 = 0.5;

  private final TensorDescriptor loaded;
  private final TensorDescriptor base;
  private final Comparison comparison;
  private final ReadSession session;

  Explainer(
      TensorDescriptor loaded, TensorDescriptor base, Comparison comparison, ReadSession session) {
    this.loaded = loaded;
    this.base = base;
    this.comparison = comparison;
    this.session = session;
  }

  /** Returns whether {@code tensor} holds decoded real numbers. */
  static boolean isExplainable(TensorDescriptor tensor) {
    return tensor.numel() > 0
        && tensor.undecoded() == null
        && (tensor.dtype().isFloating() || tensor.dtype().isInteger());
  }

  /** Returns whether {@code shape} is {@code baseShape} with its last two axes swapped. */
  static boolean isTransposedShape(Shape shape, Shape baseShape) {
    int rank = shape.rank();
    return rank >= 2
        && rank == baseShape.rank()
        && Arrays.equals(shape.dims(), 0, rank - 2, baseShape.dims(), 0, rank - 2)
        && shape.dim(rank - 2) == baseShape.dim(rank - 1)
        && shape.dim(rank - 1) == baseShape.dim(rank - 2);
  }

  static boolean isTransposed(TensorDescriptor loaded, TensorDescriptor base, ReadSession session) {
    return isTransposedShape(loaded.shape(), base.shape())
        && RoundingRelation.ofStoredDtypes(loaded.dtype(), base.dtype())
            .verify(loaded, base.transpose(), session);
  }

  /**
   * @param isRequantized whether the sides are stored in different quantization schemes
   */
  @Nullable Explanation findExplanation(
      @Nullable MoveCandidates candidates, boolean isRequantized) {
    if (comparison.changedCount() == 0
        || !Double.isFinite(comparison.l2Diff())
        || mayHaveInexactIntegers()) {
      return null;
    } else if (isRoundedToStoredDtype()) {
      return Explanation.ROUNDED;
    } else if (comparison.l2Norm() == 0) {
      return comparison.nonfiniteCount() == 0 ? Explanation.ZEROED : null;
    } else if (isRoundedToIntermediateDtype()) {
      return Explanation.ROUNDED;
    }
    Explanation explanation = findAffineExplanation();
    if (explanation != null
        || (isRequantized && comparison.relativeL2() < MAX_QUANTIZATION_RELATIVE_L2)) {
      return explanation;
    }
    explanation = findReordering();
    return explanation == null && candidates != null && isMoved(candidates)
        ? Explanation.MOVED
        : explanation;
  }

  /** Above 2^53, distinct integers may convert to the same double. */
  private boolean mayHaveInexactIntegers() {
    return (loaded.dtype().isInteger() && comparison.l2Norm() >= 0x1p53)
        || (base.dtype().isInteger() && comparison.baseL2Norm() >= 0x1p53);
  }

  private boolean isRoundedToStoredDtype() {
    return loaded.dtype() != base.dtype()
        && verifyRelation(() -> RoundingRelation.ofStoredDtypes(loaded.dtype(), base.dtype()));
  }

  private boolean isRoundedToIntermediateDtype() {
    if (loaded.dtype().kind() != DType.Kind.FLOAT || base.dtype().kind() != DType.Kind.FLOAT) {
      return false;
    }
    return INTERMEDIATE_DTYPES.stream()
        .filter(dtype -> dtype.unitBytes() > 1 || loaded.numel() >= MIN_SIGNIFICANT_NUMEL)
        .anyMatch(dtype ->
            (dtype != loaded.dtype()
                    && verifyRelation(() -> RoundingRelation.ofRoundedLoaded(dtype)))
                || (dtype != base.dtype()
                    && verifyRelation(() -> RoundingRelation.ofRoundedBase(dtype))));
  }

  private @Nullable Explanation findAffineExplanation() {
    boolean isLargeChange = comparison.relativeL2() >= LARGE_RELATIVE_L2;
    if (comparison.baseL2Norm() == 0
        || loaded.numel() < (isLargeChange ? 3 : MIN_SIGNIFICANT_NUMEL)) {
      return null;
    }
    AffineRelation scaling = comparison.findScaling(loaded.numel());
    if (scaling != null
        ? scaling.isSignificant()
        : verifyRelation(() -> AffineRelation.ofScale(loaded.dtype(), base.dtype()))) {
      return Explanation.SCALED;
    }
    return verifyRelation(() -> AffineRelation.ofOffset(loaded.dtype(), base.dtype()))
        ? Explanation.OFFSET
        : null;
  }

  private @Nullable Explanation findReordering() {
    if (!isReorderingPlausible()) {
      return null;
    } else if (isTransposed(loaded, base, session)) {
      return Explanation.TRANSPOSED;
    }
    PermutationHash hash = new PermutationHash(loaded, base, session);
    return hash.hasSameElements()
            && IntStream.range(0, loaded.shape().rank()).anyMatch(hash::isPermutedAlong)
        ? Explanation.PERMUTED
        : null;
  }

  /** A reordering keeps the norm, and changes elements by much more than training does. */
  private boolean isReorderingPlausible() {
    double baseNorm = comparison.baseL2Norm();
    double rootMeanSquare = baseNorm / Math.sqrt((double) base.numel());
    boolean isCast = loaded.dtype() != base.dtype();
    double roundingError =
        isCast ? FloatGrid.intersect(loaded.dtype(), base.dtype()).getUlp(1) / 2 : 0;
    // A cast changes every element, so there only the maximum shows a partial reordering.
    boolean isLargeChange =
        isCast
            ? comparison.maxAbsDiff()
                >= (isVector() ? 10 * MIN_RELATIVE_CHANGE : 1) * rootMeanSquare
            : comparison.l2Diff() / Math.sqrt((double) comparison.changedCount())
                    >= 2 * MIN_RELATIVE_CHANGE * rootMeanSquare
                && (comparison.maxAbsDiff() >= rootMeanSquare || isSampleUnrelatedToBase());
    return isLargeChange
        && Math.abs(comparison.l2Norm() - baseNorm) <= (NORM_TOLERANCE + roundingError) * baseNorm;
  }

  private boolean isMoved(MoveCandidates candidates) {
    // Norm weights of different layers share a mean, so their change is relative to their spread.
    boolean isLargeVectorChange =
        isVector() && comparison.relativeL2() >= MIN_RELATIVE_CHANGE && isSampleUnrelatedToBase();
    return (isLargeVectorChange || comparison.relativeL2() >= LARGE_RELATIVE_L2)
        && candidates.containsEqual(loaded, session);
  }

  private boolean isSampleUnrelatedToBase() {
    ChangeSample sample = comparison.getSample();
    return sample == null || sample.computeChangeToSpreadRatio() >= LARGE_RELATIVE_L2;
  }

  private boolean isVector() {
    return Arrays.stream(loaded.shape().dims()).filter(dim -> dim > 1).count() <= 1;
  }

  private boolean verifyRelation(Supplier<ElementRelation> factory) {
    ChangeSample sample = comparison.getSample();
    return (sample == null || sample.supports(factory.get()))
        && factory.get().verify(loaded, base, session);
  }
}
