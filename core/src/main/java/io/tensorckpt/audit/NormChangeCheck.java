package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Finds a weight that one step scaled or partly zeroed. Training changes the norms of siblings at
 * similar rates, so this needs no history.
 */
final class NormChangeCheck implements Serializable {
  private static final long serialVersionUID = 1;

  private static final int MIN_ELEMENT_COUNT = 16;

  /** The logarithm of the ratio of the norms. Zeroing an eighth of the values gives 0.067. */
  private static final double MIN_NORM_CHANGE = 0.06;

  private static final double MIN_NORM_CHANGE_RATIO = 4;
  private static final double MIN_DISTANCE_RATIO = 2;

  /** Smaller vectors are biases, which start at zero and whose norms are noisy. */
  private static final double MIN_VECTOR_RMS = 0.3;

  /**
   * A weight that starts near zero may outgrow its peers, but it also turns further than they do.
   */
  private static final double MAX_ROTATION_RATIO = 2;

  private static final double COSINE_ERROR = 1e-5;

  private record Change(String name, double normRatio, double relativeL2, double cosine)
      implements Serializable {
    double getNormChange() {
      return Math.abs(Math.log(normRatio));
    }
  }

  private final Map<String, List<Change>> changesByPattern = new HashMap<>();

  void add(TensorDiff diff, TensorDiff.Metrics metrics) {
    TensorMetadata tensor = diff.getTensor();
    Double cosine = metrics.cosine();
    if (tensor == null
        || cosine == null
        || diff.index() != null
        || metrics.l2Diff() == 0
        || !Double.isFinite(metrics.l2Diff())
        || tensor.numel() < MIN_ELEMENT_COUNT
        || !(ModelChecks.isMatrix(tensor)
            || metrics.baseL2Norm() >= MIN_VECTOR_RMS * Math.sqrt((double) tensor.numel()))
        || !ResetChecks.isParameter(tensor)) {
      return;
    }
    double normRatio = metrics.l2Norm() / metrics.baseL2Norm();
    changesByPattern
        .computeIfAbsent(new IndexedName(tensor.name()).toPattern(), key -> new ArrayList<>())
        .add(new Change(diff.getDisplayName(), normRatio, metrics.relativeL2(), cosine));
  }

  void merge(NormChangeCheck other) {
    ModelChecks.mergeLists(changesByPattern, other.changesByPattern);
  }

  void report(
      String checkpoint, @Nullable Long step, String baseDescription, Consumer<Finding> findings) {
    Comparator<Change> order = Comparator.comparingDouble(Change::getNormChange).reversed();
    List<Change> all =
        changesByPattern.values().stream().flatMap(List::stream).sorted(order).toList();
    for (List<Change> siblings : changesByPattern.values()) {
      // A weight without siblings is compared with all other weights.
      List<Change> peers = siblings.size() > 1 ? siblings.stream().sorted(order).toList() : all;
      Change outlier = peers.get(0);
      double median = all.get(all.size() / 2).getNormChange();
      if (peers.size() > 1
          && siblings.contains(outlier)
          && outlier.getNormChange() >= Math.max(MIN_NORM_CHANGE, MIN_NORM_CHANGE_RATIO * median)
          && exceedsPeers(outlier, peers.subList(1, peers.size()))) {
        findings.accept(
            new Finding(
                checkpoint,
                outlier.name,
                step,
                FindingKind.JUMP,
                Formatting.format(
                    "the norm of %s is %.3g times that in %s, unlike the other weights': it was scaled or partly zeroed",
                    outlier.name, outlier.normRatio, baseDescription)));
      }
    }
  }

  private static boolean exceedsPeers(Change outlier, List<Change> peers) {

    // A scaled weight turns only as far as this interval's updates turn its peers.
    double minCosine = peers.stream().mapToDouble(Change::cosine).min().orElse(1);
    return (outlier.normRatio < 1
            || 1 - outlier.cosine <= MAX_ROTATION_RATIO * (1 - minCosine) + COSINE_ERROR)
        && peers.stream()
            .allMatch(it ->
                outlier.getNormChange() >= MIN_NORM_CHANGE_RATIO * it.getNormChange()
                    && outlier.relativeL2 >= MIN_DISTANCE_RATIO * it.relativeL2);
  }
}
