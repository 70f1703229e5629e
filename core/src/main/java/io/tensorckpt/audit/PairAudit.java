package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.TensorDiff;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Gives a verdict on each pair of a diff against a base. */
public final class PairAudit {
  private static final Comparator<String> PATH_ORDER = Comparator.nullsLast(NaturalOrder::compare);

  private record Paths(@Nullable String checkpoint, @Nullable String baseCheckpoint) {}

  private final Map<Paths, ModelDiffSummary> modelsByPaths = new HashMap<>();
  private boolean hasReadRecord;

  /** By directory, the training state that has no counterpart because the other side has none. */
  private final Map<String, List<TensorDiff>> unpairedStateByDirectory = new HashMap<>();

  /**
   * Returns whether the record is equal or close, a tensor that folding accounts for, or a tensor
   * on one side that the loader recomputes or ignores.
   */
  public static boolean isWithinTolerance(TensorDiff diff) {
    DiffStatus status = diff.status();
    return status == DiffStatus.EQUAL
        || status == DiffStatus.CLOSE
        || ((status == DiffStatus.ADDED || status == DiffStatus.REMOVED)
            && diff.getSubject() != null
            && (UnmatchedTensors.isRecomputed(diff.getSubject())
                || UnmatchedTensors.isUnused(diff)))
        || (diff.explanation() == Explanation.FOLDED_BATCH_NORM
            && (status == DiffStatus.ADDED
                || status == DiffStatus.REMOVED
                || status == DiffStatus.RESHAPED));
  }

  /** Returns a phrase such as "from float32 to bfloat16" if the two sides' types differ. */
  public static Optional<String> describeTypeChange(TensorDiff diff) {
    return diff.loaded() == null || diff.base() == null
        ? Optional.empty()
        : ValueChanges.describeTypeChange(diff.loaded(), diff.base());
  }

  /** Adds a record, in any order. It is a slice only in a report on rows with an axis. */
  public void add(TensorDiff diff) {
    hasReadRecord |= diff.error() == null;
    if (diff.pair().caveat() == CheckpointPair.Caveat.STATE_ON_ONE_SIDE) {
      unpairedStateByDirectory
          .computeIfAbsent(
              PathUtils.getParent(diff.getSubjectCheckpoint()), key -> new ArrayList<>())
          .add(diff);
    } else {
      addToModel(diff);
    }
  }

  private void addToModel(TensorDiff diff) {
    modelsByPaths
        .computeIfAbsent(
            new Paths(diff.pair().checkpoint(), diff.pair().baseCheckpoint()),
            paths -> new ModelDiffSummary(diff.pair()))
        .add(diff);
  }

  /**
   * Names training state in the verdict of the model beside it. Other state gets its own verdict.
   */
  private void assignUnpairedState() {
    Set<String> assignedDirectories = new HashSet<>();
    modelsByPaths.forEach((paths, model) ->
        Stream.of(paths.checkpoint, paths.baseCheckpoint)
            .filter(Objects::nonNull)
            .map(PathUtils::getParent)
            .forEach(directory -> {
              assignedDirectories.add(directory);
              unpairedStateByDirectory
                  .getOrDefault(directory, List.of())
                  .forEach(it ->
                      model.addUnpairedState(PathUtils.getFileName(it.getSubjectCheckpoint())));
            }));
    unpairedStateByDirectory.keySet().removeAll(assignedDirectories);
    unpairedStateByDirectory.values().forEach(records -> records.forEach(this::addToModel));
  }

  /** Returns a summary for every pair, including those with an error or without a counterpart. */
  public AuditResult finish() {
    assignUnpairedState();
    List<Summary> summaries =
        modelsByPaths.values().stream()
            .map(ModelDiffSummary::finish)
            .sorted(
                Comparator.comparing(Summary::checkpoint, PATH_ORDER)
                    .thenComparing(Summary::baseCheckpoint, PATH_ORDER))
            .toList();
    return new AuditResult(
        Outcome.of(summaries, hasReadRecord), summaries, List.of(), List.of(), RunHistories.EMPTY);
  }
}
