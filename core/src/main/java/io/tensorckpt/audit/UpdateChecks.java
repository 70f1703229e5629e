package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Finds the weights that one step no longer updates, because of freezing or rounding. */
final class UpdateChecks implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MAX_GROUP_COUNT = 4096;
  private static final int MAX_LISTED_COUNT = 4;
  private static final int MIN_SAMPLE_COUNT = 100;

  /** Where fewer values change, rounding alone can leave a tensor unchanged. */
  private static final double MIN_TRAINED_FRACTION = 0.1;

  private static final Pattern EXPERT_INDEX =
      Pattern.compile("(?i)(?<=expert[._]|experts[._])\\d+");
  private static final Pattern INDEX = Pattern.compile("(?<![^./])\\d+(?![^./])");

  private record Counts(long changed, long total, boolean isFullyUpdated) implements Serializable {
    Counts add(Counts other) {
      return new Counts(
          changed + other.changed, total + other.total, isFullyUpdated || other.isFullyUpdated);
    }

    boolean isTrained() {
      return isFullyUpdated
          || (changed >= MIN_SAMPLE_COUNT && changed >= MIN_TRAINED_FRACTION * (double) total);
    }
  }

  private final Map<String, Counts> countsByGroup = new HashMap<>();

  /** The share of changed values in each 16-bit matrix that changed. */
  private final List<Double> changedFractions = new ArrayList<>();

  private final Set<String> matrixGroups = new HashSet<>();

  void add(TensorDiff diff) {
    TensorMetadata tensor = diff.getTensor();
    TensorDiff.Counts counts = diff.counts();
    if (tensor == null || counts == null || tensor.numel() == 0) {
      return;
    }
    boolean is16Bit = tensor.dtype() == DType.BFLOAT16 || tensor.dtype() == DType.FLOAT16;
    boolean isFullyUpdated = !is16Bit && tensor.numel() > 1 && counts.changed() == tensor.numel();
    String group = getGroupName(tensor.name());
    if (ModelChecks.isMatrix(tensor)) {
      matrixGroups.add(group);
    }
    countsByGroup.merge(
        group, new Counts(counts.changed(), tensor.numel(), isFullyUpdated), Counts::add);
    if (is16Bit
        && tensor.shape().rank() > 1
        && tensor.numel() >= MIN_SAMPLE_COUNT
        && counts.changed() > 0) {
      changedFractions.add((double) counts.changed() / (double) tensor.numel());
    }
  }

  /**
   * Masks each index but the layer's, so that the experts of a layer form one group. A single
   * expert is unchanged whenever it gets no tokens.
   */
  private static String getGroupName(String name) {
    String masked = EXPERT_INDEX.matcher(name).replaceAll("*");
    int[] matchCount = {0};
    return INDEX.matcher(masked).replaceAll(index -> matchCount[0]++ == 0 ? index.group() : "*");
  }

  void merge(UpdateChecks other) {
    other.countsByGroup.forEach((group, counts) -> countsByGroup.merge(group, counts, Counts::add));
    matrixGroups.addAll(other.matrixGroups);
    changedFractions.addAll(other.changedFractions);
  }

  /** Reports the groups that stopped changing, and returns the hashes of those still trained. */
  Set<Integer> checkFrozen(
      Set<Integer> earlierGroups, StepChange.Subject subject, Consumer<Finding> findings) {
    boolean isTraining =
        !subject.isSingleUpdate() && countsByGroup.values().stream().anyMatch(Counts::isTrained);
    List<String> frozenGroups = new ArrayList<>();
    Set<Integer> updatedGroups = new TreeSet<>();
    countsByGroup.forEach((group, counts) -> {
      boolean wasUpdated = earlierGroups.contains(group.hashCode());
      if (wasUpdated && counts.changed == 0 && isTraining) {
        frozenGroups.add(group);
      } else if (counts.isTrained() || (wasUpdated && counts.changed == 0)) {
        updatedGroups.add(group.hashCode());
      }
    });
    boolean trainsOnlyVectors =
        isTraining
            && !matrixGroups.isEmpty()
            && matrixGroups.stream()
                .allMatch(it -> Objects.requireNonNull(countsByGroup.get(it)).changed == 0);
    String onlyVectors =
        "only vectors, such as norms and biases, have changed since " + subject.describeBase();
    if (trainsOnlyVectors && frozenGroups.stream().anyMatch(matrixGroups::contains)) {
      findings.accept(
          subject.createFinding(
              null, FindingKind.NEVER_UPDATED, onlyVectors + ", although matrices changed before"));
    } else if (trainsOnlyVectors && earlierGroups.isEmpty()) {
      findings.accept(subject.createFinding(null, FindingKind.FROZEN, onlyVectors));
    } else if (!frozenGroups.isEmpty()) {
      frozenGroups.sort(NaturalOrder::compare);

      findings.accept(
          subject.createFinding(
              frozenGroups.get(0),
              FindingKind.FROZEN,
              Formatting.joinFirst(frozenGroups, ", ", MAX_LISTED_COUNT)
                  + " changed until "
                  + subject.describeBase()
                  + " and not since, while other weights did"));
    }
    return updatedGroups.stream().limit(MAX_GROUP_COUNT).collect(Collectors.toSet());
  }

  /**
   * Reports a run in which no interval so far changed most values, unless the share still grows, as
   * in a warm-up. Returns the new {@link StepHistory#changedFraction}.
   */
  double checkRounding(
      double earlierFraction, StepChange.Subject subject, Consumer<Finding> findings) {
    if (changedFractions.isEmpty() || subject.isSingleUpdate()) {
      return earlierFraction;
    }
    // The median ignores embeddings, whose unused rows do not change.
    double fraction = changedFractions.stream().sorted().toList().get(changedFractions.size() / 2);
    double maxFraction = Math.max(fraction, earlierFraction);
    if (maxFraction >= 0.5 || fraction > 1.2 * earlierFraction) {
      return maxFraction;
    }
    findings.accept(
        subject.createFinding(
            null,
            FindingKind.LOST_UPDATES,
            Formatting.format(
                "only %.3g%% of a typical matrix's values changed since %s: rounding to bfloat16"
                    + " or float16 discards most updates",
                100 * fraction, subject.describeBase())));
    return 1;
  }
}
