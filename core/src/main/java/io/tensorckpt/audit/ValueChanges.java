package io.tensorckpt.audit;

import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.LabelCounts;
import io.tensorckpt.util.NormRatio;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/**
 * Classifies the changes of one model's compared tensors: rounding, quantization, training, or
 * something else. Relatedness uses the matrices, because norm weights near 1 agree in any two
 * models.
 */
final class ValueChanges {
  /**
   * Independently trained matrices have a cosine near 0; long training leaves a much larger one.
   */
  private static final double UNRELATED_COSINE = 0.2;

  /** A matrix below this cosine is an outlier if most others are above {@link #SIMILAR_COSINE}. */
  private static final double OUTLIER_COSINE = 0.5;

  private static final double SIMILAR_COSINE = 0.8;
  private static final double MAX_TRAINED_NORM_RATIO = 3;
  private static final double MAX_QUANTIZED_NORM_RATIO = 1.5;

  /** The relative error of a few float32 operations. */
  private static final double ARITHMETIC_ERROR = 1e-6;

  private static final double MAX_WEIGHT_DECAY = 0.05;
  private static final double PRUNING_TOLERANCE = 1e-4;

  private final NormRatio relativeChange = new NormRatio();
  private final LabelCounts roundings = new LabelCounts();
  private final LabelCounts schemes = new LabelCounts();
  private final FrozenParts frozenParts = new FrozenParts();
  private final Map<Explanation, List<String>> namesByEdit = new EnumMap<>(Explanation.class);
  private final List<String> outliers = new ArrayList<>();

  /** The tensors whose change is no evidence of training. */
  private final List<String> sparselyChanged = new ArrayList<>();

  /** The tensors that shrank slightly as a whole, as weight decay alone makes them. */
  private final List<String> decayed = new ArrayList<>();

  private long matrixCount;
  private long unrelatedMatrixCount;
  private long similarMatrixCount;
  private long trainedCount;
  private long rescaledCount;

  /** Returns whether the values of a compared tensor are equal, or differ only by rounding. */
  static boolean isUnchanged(TensorDiff diff) {
    TensorDiff.Metrics metrics = diff.metrics();
    return (diff.counts() != null && diff.counts().changed() == 0)
        || diff.explanation() == Explanation.ROUNDED
        || (diff.status() == DiffStatus.CLOSE
            && metrics != null
            && metrics.relativeL2() <= ARITHMETIC_ERROR);
  }

  void add(TensorDiff diff, TensorDiff.Side loaded, TensorDiff.Side base, long changedCount) {
    TensorDiff.Metrics metrics = diff.metrics();
    Explanation explanation = diff.explanation();
    boolean isUnchanged = isUnchanged(diff);
    String scheme = loaded.quantization() != null ? loaded.quantization() : base.quantization();
    if (metrics == null || !loaded.tensor().isFloating()) {
      if (!isUnchanged) {
        sparselyChanged.add(diff.getName());
      }
      return;
    }
    frozenParts.add(diff.getName(), isUnchanged);
    boolean isMatrix = loaded.tensor().shape().rank() >= 2 && diff.getNumel() > 1;
    if (isMatrix) {
      relativeChange.add(metrics.l2Diff(), metrics.baseL2Norm());
    }
    // A quantizer that rescales channels scales norm weights on purpose.
    boolean isRescaled = diff.pair().caveat() == CheckpointPair.Caveat.RESCALED;
    boolean isExplained =
        explanation != null
            && explanation != Explanation.ROUNDED
            && !(isRescaled && explanation == Explanation.SCALED);
    if (isMatrix) {
      addMatrix(diff, metrics, isExplained, scheme != null && !isRescaled);
    }
    if (changedCount == 0) {
      return;
    } else if (isExplained
        && explanation == Explanation.SCALED
        && metrics.l2Norm() < metrics.baseL2Norm()
        && metrics.relativeL2() < MAX_WEIGHT_DECAY) {
      decayed.add(diff.getName());
    } else if (isExplained) {
      // PairingConsistency judges a transposition.
      if (explanation != Explanation.TRANSPOSED && explanation != Explanation.FOLDED_BATCH_NORM) {
        namesByEdit.computeIfAbsent(explanation, key -> new ArrayList<>()).add(diff.getName());
      }
    } else if (isUnchanged && loaded.quantization() == null) {
      roundings.add(describeTypeChange(loaded, base).orElse(""));
    } else if (scheme != null) {
      schemes.add(scheme);
    } else if (isRescaled) {
      rescaledCount++;
    } else if (isLikeTraining(loaded.tensor(), metrics, changedCount)) {
      trainedCount++;
    } else {
      sparselyChanged.add(diff.getName());
    }
  }

  private void addMatrix(
      TensorDiff diff, TensorDiff.Metrics metrics, boolean isExplained, boolean isQuantized) {
    Double cosine = metrics.cosine();
    if (cosine == null) {
      return;
    }
    matrixCount++;
    // A merged adapter's change is its low-rank update, however large.
    if (isExplained || diff.pair().caveat() == CheckpointPair.Caveat.ADAPTER_MERGED) {
      similarMatrixCount++;
      return;
    }
    unrelatedMatrixCount += Math.abs(cosine) < UNRELATED_COSINE ? 1 : 0;
    similarMatrixCount += cosine >= SIMILAR_COSINE ? 1 : 0;
    // Training replaces a task head, and grows a LoRA factor from zero.
    if (UnmatchedTensors.isTaskHead(diff.getName()) || diff.getName().contains("lora_")) {
      return;
    }
    boolean isRescaled = diff.pair().caveat() == CheckpointPair.Caveat.RESCALED;
    double normRatio = metrics.l2Norm() / metrics.baseL2Norm();
    double maxNormRatio = isQuantized ? MAX_QUANTIZED_NORM_RATIO : MAX_TRAINED_NORM_RATIO;
    if (isRescaled
        ? cosine < UNRELATED_COSINE
        : cosine < OUTLIER_COSINE || Math.max(normRatio, 1 / normRatio) > maxNormRatio) {
      outliers.add(diff.getName());
    }
  }

  /** A gradient changes at least a row. Pruning leaves a change orthogonal to the result. */
  private static boolean isLikeTraining(
      TensorMetadata tensor, TensorDiff.Metrics metrics, long changedCount) {
    long rowLength = tensor.shape().rank() >= 2 ? tensor.shape().stride(0) : tensor.numel();
    double squaredDiff = Math.pow(metrics.l2Diff(), 2);
    double squaredNormLoss = Math.pow(metrics.baseL2Norm(), 2) - Math.pow(metrics.l2Norm(), 2);
    boolean isPruned =
        changedCount < tensor.numel()
            && Math.abs(squaredNormLoss - squaredDiff) < PRUNING_TOLERANCE * squaredDiff;
    return 2 * changedCount >= Math.min(rowLength, tensor.numel()) && !isPruned;
  }

  /** Returns a phrase such as "from float32 to bfloat16", or empty if the types are equal. */
  static Optional<String> describeTypeChange(TensorDiff.Side loaded, TensorDiff.Side base) {
    return getStoredType(base).equals(getStoredType(loaded))
        ? Optional.empty()
        : Optional.of("from " + getStoredType(base) + " to " + getStoredType(loaded));
  }

  private static String getStoredType(TensorDiff.Side side) {
    return Objects.requireNonNullElse(side.quantization(), side.tensor().dtype().toString());
  }

  /**
   * Returns a clause for each kind of change that is neither rounding, quantization nor training.
   */
  List<String> findFaults() {
    List<String> faults = new ArrayList<>();
    namesByEdit.forEach(
        (edit, names) -> faults.add(NamePatterns.describeTensors(names, edit.toString())));
    if (trainedCount == 0 && !decayed.isEmpty()) {
      faults.add(NamePatterns.describeTensors(decayed, Explanation.SCALED.toString()));
    }
    if (!outliers.isEmpty() && 2 * similarMatrixCount >= matrixCount - outliers.size()) {
      faults.add(NamePatterns.describeTensors(outliers, "replaced or changed far beyond the rest"));
    } else if (trainedCount == 0 && schemes.isEmpty() && !sparselyChanged.isEmpty()) {
      faults.add(
          NamePatterns.describeTensors(sparselyChanged, "pruned or edited in single elements"));
    }
    return faults;
  }

  long getMatrixCount() {
    return matrixCount;
  }

  long getUnrelatedMatrixCount() {
    return unrelatedMatrixCount;
  }

  long getTrainedCount() {
    return trainedCount + (schemes.isEmpty() ? rescaledCount : 0);
  }

  /** Returns the norm of the matrices' change over that of the base's matrices. */
  double getRelativeChange() {
    return relativeChange.getValue();
  }

  /** Returns the most frequent scheme of the changed tensors, if any is quantized. */
  Optional<String> findScheme() {
    return schemes.isEmpty() ? Optional.empty() : Optional.of(schemes.getMostFrequent());
  }

  /** Returns the most frequent type change of the rounded tensors, which is "" for none. */
  Optional<String> findRounding() {
    return roundings.isEmpty() ? Optional.empty() : Optional.of(roundings.getMostFrequent());
  }

  String describeFrozenParts() {
    return frozenParts.describe();
  }
}
