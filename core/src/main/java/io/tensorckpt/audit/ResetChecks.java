package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.checkpoint.TrainingStateDetector;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Finds the weights that one step lost: those that it zeroed, reinitialized, reshaped or removed.
 */
final class ResetChecks implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MAX_REPORTED_COUNT = 10;

  /**
   * Resizing a vocabulary to its tokenizer's size retains more than this fraction of the values.
   */
  private static final double MIN_RETAINED_FRACTION = 0.75;

  /** AdaLoRA prunes the rank of these tensors during training. */
  private static final Pattern ADALORA_FACTOR = Pattern.compile("\\.lora_[ABE]$");

  /** Training overwrites these buffers with features of its data. */
  private static final Pattern FEATURE_BUFFER =
      Pattern.compile("(?i)(queue|bank|buffer|cache)s?(_\\w+)?$");

  private enum Reset {
    ZEROED(FindingKind.ZEROED, " is all zero, but was not in "),
    REINITIALIZED(FindingKind.REINITIALIZED, " is uncorrelated with its values in "),
    RESHAPED(FindingKind.TENSORS_REMOVED, " was truncated or reshaped since "),
    REMOVED(FindingKind.TENSORS_REMOVED, " is absent, but was stored in ");

    private final FindingKind kind;
    private final String description;

    Reset(FindingKind kind, String description) {
      this.kind = kind;
      this.description = description;
    }
  }

  private final Map<Reset, List<String>> namesByReset = new EnumMap<>(Reset.class);

  /** The zeroed vectors that may be buffers, and the patterns of such vectors that are not zero. */
  private final List<String> zeroedVectors = new ArrayList<>();

  private final Set<String> nonZeroPatterns = new HashSet<>();

  /**
   * Returns false for a buffer of features, and for a vector that is not named as parameters are.
   */
  static boolean isParameter(TensorMetadata tensor) {
    return TrainingStateDetector.isParameterName(tensor.name())
        || (ModelChecks.isMatrix(tensor) && !FEATURE_BUFFER.matcher(tensor.name()).find());
  }

  /** Returns whether the tensor was lost, in which case its difference is no update. */
  boolean add(TensorDiff diff) {
    TensorDiff.Metrics metrics = diff.metrics();
    TensorMetadata tensor = diff.getTensor();
    Reset reset;
    TensorMetadata base = diff.getBaseTensor();
    if (base != null
        && metrics == null
        && (UnmatchedTensors.isBuffer(base) || UnmatchedTensors.isUnused(diff))) {
      // A loader recomputes or ignores such a tensor, so another library version may omit it.
      return false;
    } else if (diff.status() == DiffStatus.REMOVED) {
      reset = Reset.REMOVED;
    } else if (hasIncompatibleShape(diff)) {
      reset = Reset.RESHAPED;
    } else if (metrics == null
        || tensor == null
        || diff.index() != null
        || metrics.nonFiniteCount() > 0
        || metrics.baseL2Norm() == 0) {
      return false;
    } else if (!isParameter(tensor)) {
      return addPossibleBuffer(tensor, metrics);
    } else if (metrics.l2Norm() == 0 && tensor.numel() > 1) {
      reset = Reset.ZEROED;
    } else if (tensor.shape().rank() > 1 && isIndependentOfBase(metrics, tensor.numel())) {
      reset = Reset.REINITIALIZED;
    } else {
      return false;
    }
    namesByReset.computeIfAbsent(reset, key -> new ArrayList<>()).add(diff.getDisplayName());
    return true;
  }

  private boolean addPossibleBuffer(TensorMetadata tensor, TensorDiff.Metrics metrics) {
    if (metrics.l2Norm() != 0) {
      nonZeroPatterns.add(NamePatterns.toPattern(tensor.name()));
    } else if (tensor.numel() > 1) {
      zeroedVectors.add(tensor.name());
    }
    return metrics.l2Norm() == 0 || ModelChecks.isMatrix(tensor);
  }

  /** Fine-tuning may replace a head of the initial model, so only steps are compared. */
  private static boolean hasIncompatibleShape(TensorDiff diff) {
    TensorMetadata tensor = diff.getTensor();
    TensorMetadata base = diff.getBaseTensor();
    StepInfo step = diff.pair().step();
    if ((diff.status() != DiffStatus.RESHAPED && diff.status() != DiffStatus.RESIZED)
        || tensor == null
        || base == null
        || base.numel() <= 1
        || step == null
        || step.baseNumber() == null
        || ADALORA_FACTOR.matcher(tensor.name()).find()) {
      return false;
    }
    return tensor.shape().rank() != base.shape().rank()
        || (diff.status() == DiffStatus.RESHAPED && tensor.numel() == base.numel())
        || tensor.numel() < MIN_RETAINED_FRACTION * (double) base.numel();
  }

  /**
   * Training adds to the base, so the projection onto the base stays near 1 even if the norm grows.
   * After a new initialization it is near 0, with a standard error of growth / sqrt(numel).
   */
  private static boolean isIndependentOfBase(TensorDiff.Metrics metrics, long numel) {
    Double cosine = metrics.cosine();
    double standardError = 1 / Math.sqrt((double) numel);
    double growth = metrics.l2Norm() / metrics.baseL2Norm();
    return cosine != null
        && 8 * standardError <= 1
        && 4 * growth * standardError <= 1
        && Math.abs(cosine) < 0.1 + 3 * standardError
        && cosine * growth < 0.5;
  }

  void merge(ResetChecks other) {
    zeroedVectors.addAll(other.zeroedVectors);
    nonZeroPatterns.addAll(other.nonZeroPatterns);
    other.namesByReset.forEach((reset, names) ->
        namesByReset.computeIfAbsent(reset, key -> new ArrayList<>()).addAll(names));
  }

  boolean hasLostWeights() {
    return !namesByReset.isEmpty();
  }

  void report(
      String checkpoint, @Nullable Long step, String baseDescription, Consumer<Finding> findings) {
    // An accumulator resets in all layers at once, and a lost parameter does not.
    zeroedVectors.stream()
        .filter(name -> nonZeroPatterns.contains(NamePatterns.toPattern(name)))
        .forEach(
            name -> namesByReset.computeIfAbsent(Reset.ZEROED, key -> new ArrayList<>()).add(name));
    zeroedVectors.clear();
    namesByReset.forEach((reset, names) -> {
      String detail =
          reset.description
              + baseDescription
              + (names.size() > 1
                  ? (step == null ? "; this model has " : "; this step has ")
                      + Formatting.formatCount(names.size(), "such tensor")
                  : "");
      names.stream()
          .sorted(NaturalOrder::compare)
          .limit(MAX_REPORTED_COUNT)
          .forEach(name ->
              findings.accept(new Finding(checkpoint, name, step, reset.kind, name + detail)));
    });
  }
}
