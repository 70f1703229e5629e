package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.pair.Series.Evidence;
import io.tensorckpt.io.PathUtils;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * Decides which level of a directory tree holds the steps. In {@code seed-1/checkpoint-10/rank0},
 * all three levels are numbered.
 */
final class SeriesFinder {
  private record Candidate(Series series, Evidence evidence, int depth) {}

  private final Map<String, Set<String>> childNamesByDirectory;
  private final boolean hasMetricNames;

  private SeriesFinder(Map<String, Set<String>> childNamesByDirectory, boolean hasMetricNames) {
    this.childNamesByDirectory = childNamesByDirectory;
    this.hasMetricNames = hasMetricNames;
  }

  /**
   * Returns the series of steps of every run under {@code root}.
   *
   * @param checkpointsByPath by path relative to {@code root}, with a leading slash
   */
  static List<Series> findSeries(
      String root,
      Map<String, Checkpoint> checkpointsByPath,
      Map<String, Set<String>> childNamesByDirectory) {
    Map<String, Checkpoint> checkpoints = new LinkedHashMap<>();
    checkpointsByPath.forEach((path, each) -> checkpoints.put(path.replaceFirst("^/", ""), each));
    boolean hasMetricNames = checkpoints.keySet().stream().anyMatch(StepName::containsMetric);
    List<Candidate> found =
        new SeriesFinder(childNamesByDirectory, hasMetricNames).search(root, checkpoints, 0);
    int minDepth = found.stream().mapToInt(Candidate::depth).min().orElse(0);
    Evidence strongest = findStrongestEvidence(found);
    // Beside a run, weak evidence indicates the ranks of an export such as final/.
    return found.stream()
        .filter(it ->
            it.evidence.compareTo(Evidence.NUMBERS) >= 0
                || (it.depth == minDepth
                    && (it.evidence == Evidence.INDICES || it.evidence == strongest)))
        .map(Candidate::series)
        .toList();
  }

  private List<Candidate> search(String directory, Map<String, Checkpoint> checkpoints, int depth) {
    List<Series> groups = groupByPattern(directory, checkpoints, true);
    if (!hasMetricNames
        && groups.stream().noneMatch(it -> it.steps().size() > 1 && it.findStepCounter() >= 0)) {
      // In epoch3.1000, the dot is no decimal point.
      groups = groupByPattern(directory, checkpoints, false);
    }
    List<Candidate> found = new ArrayList<>();
    for (Series group : groups) {
      Evidence evidence = group.assessEvidence();
      List<Candidate> nested = new ArrayList<>();
      group
          .steps()
          .forEach((name, contents) ->
              nested.addAll(
                  search(PathUtils.resolve(directory, name.text()), contents, depth + 1)));
      if ((evidence == Evidence.INDICES || evidence == Evidence.NUMBERS)
          && nested.stream().allMatch(it -> repeatsParentNumber(it.series))) {
        nested.clear();
      }
      Evidence nestedEvidence = findStrongestEvidence(nested);
      // The parts of a step are numbered without gaps, so nested numbers with gaps win a tie.
      boolean prefersNested =
          evidence == nestedEvidence
              ? Set.of(Evidence.NONE, Evidence.NUMBERS, Evidence.LABELED_NUMBERS).contains(evidence)
              : nestedEvidence.compareTo(evidence) > 0;
      found.addAll(prefersNested ? nested : List.of(new Candidate(group, evidence, depth)));
    }
    return found;
  }

  /** Returns whether {@code nested} only repeats its parent's number, as in 100/ckpt-100. */
  private static boolean repeatsParentNumber(Series nested) {
    StepName parent = StepName.of(PathUtils.getFileName(nested.directory()), false);
    return nested.steps().size() == 1
        && parent.counters().containsAll(nested.steps().firstKey().counters());
  }

  private static Evidence findStrongestEvidence(List<Candidate> candidates) {
    return candidates.stream()
        .map(Candidate::evidence)
        .max(Comparator.naturalOrder())
        .orElse(Evidence.NONE);
  }

  private List<Series> groupByPattern(
      String directory, Map<String, Checkpoint> checkpoints, boolean hasMetrics) {
    Map<String, Series> seriesByPattern = new LinkedHashMap<>();
    checkpoints.forEach((path, checkpoint) -> {
      if (!path.isEmpty()) {
        String[] parts = path.split("/", 2);
        StepName name = StepName.of(parts[0], hasMetrics);
        seriesByPattern
            .computeIfAbsent(
                name.pattern(),
                key -> new Series(directory, hasMetrics, new TreeMap<>(StepName::compare)))
            .steps()
            .computeIfAbsent(name, key -> new LinkedHashMap<>())
            .put(parts.length > 1 ? parts[1] : "", checkpoint);
      }
    });
    // A save that was killed early leaves a directory with only a config.
    for (String child : childNamesByDirectory.getOrDefault(directory, Set.of())) {
      StepName name = StepName.of(child, hasMetrics);
      Series series = seriesByPattern.get(name.pattern());
      if (series != null && !name.counters().isEmpty()) {
        series.steps().putIfAbsent(name, Map.of());
      }
    }
    return List.copyOf(seriesByPattern.values());
  }
}
