package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.scan.CheckpointPair.Caveat;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Gives the reason why a model of a run has no base. */
final class MissingBases {
  private final boolean isStream;
  private final boolean hasSteps;
  private final Set<String> runsWithDeletedBase;

  /** By run in which nothing is compared, the lowest number of a step with weights. */
  private final Map<String, Long> firstNumbersByRun = new HashMap<>();

  /**
   * @param pairs those of all {@code steps}, before any is deselected
   */
  MissingBases(List<Step> steps, List<Pair> pairs, MicroBatchFiles batchFiles) {
    isStream = !batchFiles.equals(MicroBatchFiles.ALL);
    hasSteps = !steps.isEmpty();
    runsWithDeletedBase = new HashSet<>(batchFiles.auditedRuns());
    for (Step step : steps) {
      if (step.files().stream().anyMatch(batchFiles.isOld())) {
        runsWithDeletedBase.remove(getRun(step));
      } else if (step.missingFiles().isEmpty()) {
        firstNumbersByRun.merge(getRun(step), step.number(), Math::min);
      }
    }
    for (Pair pair : pairs) {
      if (pair.step() != null && pair.base() != null) {
        firstNumbersByRun.remove(getRun(pair.step()));
      }
    }
  }

  /** Returns whether a stream has audited earlier steps of the run, of which none is left. */
  boolean isBaseDeleted(Step step) {
    return step.isFirst() && runsWithDeletedBase.contains(getRun(step));
  }

  /** Returns null if {@code pair} has a base or needs none. */
  @Nullable Caveat findReason(Pair pair) {
    Checkpoint model = pair.loaded();
    Step step = pair.step();
    if (pair.base() != null
        || model == null
        || model.isTrainingState()
        || model.failure() != null) {
      return null;
    } else if (step == null) {
      return hasSteps || isStream ? Caveat.NO_EARLIER_STEP : Caveat.NO_SERIES;
    } else if (isBaseDeleted(step)) {
      return Caveat.BASE_DELETED;
    } else if (step.number() > firstNumbersByRun.getOrDefault(getRun(step), Long.MAX_VALUE)) {
      return Caveat.NO_SERIES;
    }
    // The first step of a stream becomes the base of a later batch.
    return isStream && step.isFirst() ? null : Caveat.NO_EARLIER_STEP;
  }

  private static String getRun(Step step) {
    return PathUtils.getParent(step.path());
  }
}
