package io.tensorckpt.audit;

import io.tensorckpt.analysis.LowRankChange;
import io.tensorckpt.analysis.WeightMatrices;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Judges from the spectra of a pair's changes whether they are an adapter, or a removed direction.
 */
final class LowRankChanges {
  /** A matrix with a shorter side cannot show that a change has low rank. */
  private static final int MIN_SIDE = 16;

  /** The fraction of the changed matrices that an explanation must cover. */
  private static final double MIN_COVERAGE = 0.9;

  /**
   * @param side the length of the shorter side
   * @param change null unless it has low rank
   * @param isVocabulary whether it is an embedding or a head, which adapters often train in full
   */
  private record Matrix(
      String name, long side, @Nullable LowRankChange change, boolean isVocabulary) {
    int getRank() {
      return change == null ? Integer.MAX_VALUE : change.rank();
    }

    double @Nullable [] getRemovedDirection() {
      return change == null ? null : change.removedDirection();
    }
  }

  private final List<Matrix> matrices = new ArrayList<>();
  private final List<String> otherChangedNames = new ArrayList<>();

  void add(TensorDiff diff) {
    TensorMetadata tensor = diff.getTensor();
    if (tensor == null
        || diff.metrics() == null
        || diff.index() != null
        || ValueChanges.isUnchanged(diff)) {
      return;
    }
    String name = tensor.name();
    long side =
        diff.getSpectrumMetrics() == null ? 0 : WeightMatrices.getShorterSide(name, tensor.shape());
    if (side < MIN_SIDE) {
      otherChangedNames.add(name);
    } else {

      matrices.add(new Matrix(name, side, diff.getLowRankChange(), Embeddings.isTokenMatrix(name)));
    }
  }

  /** Returns a clause if nearly all changes remove one and the same direction. */
  Optional<String> findRemovedDirection() {
    List<Matrix> changed = matrices.stream().filter(it -> it.getRank() > 0).toList();
    List<Matrix> removals =
        changed.stream()
            .filter(it -> it.getRemovedDirection() != null)
            .sorted(Comparator.comparing(Matrix::name))
            .toList();
    if (removals.isEmpty()) {
      return Optional.empty();
    }
    double[] direction =
        Objects.requireNonNull(removals.get(removals.size() / 2).getRemovedDirection());
    List<String> names =
        removals.stream()
            .filter(it ->
                LowRankChange.areParallel(
                    direction, Objects.requireNonNull(it.getRemovedDirection())))
            .map(Matrix::name)
            .toList();
    if (removals.size() < MIN_COVERAGE * changed.size()) {
      return Optional.empty();
    }
    return Optional.of(
        names.size() >= MIN_COVERAGE * removals.size()
            ? "one direction was removed from " + describeMatrices(names) + ", as abliteration does"
            : "a direction was removed from each of "
                + describeMatrices(removals.stream().map(Matrix::name).toList())
                + ", though not the same one");
  }

  /** Returns sentences on the rank of the changes, or "" without spectra. */
  String describe() {
    List<Matrix> changed = matrices.stream().filter(it -> !it.isVocabulary).toList();
    List<Matrix> layers = changed.stream().filter(it -> it.getRank() > 0).toList();
    if (changed.isEmpty()) {
      return "";
    } else if (2 * layers.size() < changed.size()) {
      return describeCount(
          "is too close to the rounding error to show its rank",
          changed.size() - layers.size(),
          changed.size());
    }
    Map<Integer, Long> countsByRank =
        layers.stream()
            .filter(it -> it.change != null)
            .collect(Collectors.groupingBy(Matrix::getRank, TreeMap::new, Collectors.counting()));
    int commonRank =
        countsByRank.entrySet().stream()
            .max(Map.Entry.comparingByValue())
            .map(Map.Entry::getKey)
            .orElse(0);
    int maxRank = countsByRank.keySet().stream().max(Integer::compare).orElse(0);
    List<Matrix> testable =
        layers.stream().filter(it -> it.change != null || it.side >= 2L * commonRank).toList();
    List<String> lowRankNames =
        testable.stream().filter(it -> it.change != null).map(Matrix::name).toList();
    if (lowRankNames.size() < MIN_COVERAGE * testable.size()) {
      return describeCount(
          "spans most directions", layers.size() - lowRankNames.size(), changed.size());
    }
    // Rounding hides the smallest singular values of some matrices, and adds one to a few.
    boolean isExact =
        layers.size() >= MIN_COVERAGE * changed.size()
            && 2 * countsByRank.getOrDefault(commonRank, 0L) >= testable.size()
            && testable.stream().filter(it -> it.getRank() <= commonRank).count()
                >= MIN_COVERAGE * testable.size();
    List<String> otherNames = new ArrayList<>(otherChangedNames);
    matrices.stream()
        .filter(it ->
            it.change == null || it.getRank() == 0 || (it.isVocabulary && it.getRank() > maxRank))
        .forEach(it -> otherNames.add(it.name));
    return (isExact
            ? " The change is a merged adapter of rank " + commonRank
            : " The change looks like a merged adapter: above the rounding error it reaches rank "
                + maxRank)
        + " in "
        + describeMatrices(lowRankNames)
        + "."
        + (otherNames.isEmpty()
            ? ""
            : " Besides that, " + NamePatterns.describeTensors(otherNames, "changed") + ".");
  }

  private static String describeCount(String predicate, int count, int totalCount) {
    return Formatting.format(
        " The change %s in %s of %s changed layer matrices.",
        predicate, Formatting.formatCount(count), Formatting.formatCount(totalCount));
  }

  private static String describeMatrices(List<String> names) {
    return Formatting.formatCount(names.size())
        + (names.size() == 1 ? " matrix (" : " matrices (")
        + NamePatterns.formatNames(names)
        + ")";
  }
}
