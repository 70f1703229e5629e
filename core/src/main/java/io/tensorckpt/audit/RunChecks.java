package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.DType;
import java.io.Serializable;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The checks on the diffs of training runs. The states of several tasks can be merged. */
final class RunChecks implements Serializable {
  private static final long serialVersionUID = 1;

  /** Smaller tensors of training state are counters or settings. */
  private static final int MIN_MOMENT_ELEMENTS = 100;

  private final Map<String, StepChange> changesByCheckpoint = new HashMap<>();
  private final Map<String, Long> stepsByCheckpoint = new HashMap<>();
  private final Map<String, StepInfo> stepsByPath = new HashMap<>();
  private final Map<String, FinalModelChecks> checksByFinalModel = new HashMap<>();

  /** The steps with float32 optimizer state, which implies float32 master weights. */
  private final Set<String> mixedPrecisionSteps = new HashSet<>();

  private final Set<String> runs = new HashSet<>();

  /** The checkpoints that have no base, although their run may be complete. */
  private final Set<String> uncomparedPaths = new HashSet<>();

  private final Set<Finding> missingBases = new HashSet<>();

  void add(TensorDiff diff) {
    CheckpointPair pair = diff.pair();
    StepInfo step = pair.step();
    CheckpointPair.Caveat caveat = pair.caveat();
    if (caveat == CheckpointPair.Caveat.NO_EARLIER_STEP) {
      uncomparedPaths.add(diff.getSubjectCheckpoint());
    } else if (caveat != null && caveat.leavesRunIncomplete()) {
      missingBases.add(
          step == null
              ? new Finding(
                  diff.getSubjectCheckpoint(),
                  null,
                  null,
                  FindingKind.NOT_AUDITED,
                  caveat.getMessage())
              : new Finding(
                  step.path(), null, step.number(), FindingKind.NOT_AUDITED, caveat.getMessage()));
    }
    if (step == null) {
      // A final model may omit or merge tensors, so only those that both sides have are checked.
      TensorDiff.Metrics metrics = diff.metrics();
      if (pair.checkpoint() != null && metrics != null && diff.isWeight()) {
        checksByFinalModel
            .computeIfAbsent(pair.checkpoint(), path -> new FinalModelChecks())
            .add(diff, metrics);
      }
      return;
    }
    stepsByPath.putIfAbsent(step.path(), step);
    TensorMetadata tensor = diff.getTensor();
    if (tensor != null
        && tensor.isTrainingState()
        && tensor.dtype() == DType.FLOAT32
        && tensor.numel() >= MIN_MOMENT_ELEMENTS) {
      mixedPrecisionSteps.add(step.path());
    }
    runs.add(step.run());
    if (pair.baseCheckpoint() != null && step.baseNumber() != null) {
      stepsByCheckpoint.put(pair.baseCheckpoint(), step.baseNumber());
    }
    if (pair.checkpoint() != null) {
      stepsByCheckpoint.put(pair.checkpoint(), step.number());
      if (diff.isWeight()) {
        changesByCheckpoint
            .computeIfAbsent(
                pair.checkpoint(), path -> new StepChange(path, pair.baseCheckpoint(), step))
            .add(diff);
      }
    }
  }

  void merge(RunChecks other) {
    other.changesByCheckpoint.forEach(
        (path, change) -> changesByCheckpoint.merge(path, change, StepChange::merge));
    stepsByCheckpoint.putAll(other.stepsByCheckpoint);
    stepsByPath.putAll(other.stepsByPath);
    mixedPrecisionSteps.addAll(other.mixedPrecisionSteps);
    runs.addAll(other.runs);
    missingBases.addAll(other.missingBases);
    uncomparedPaths.addAll(other.uncomparedPaths);
    other.checksByFinalModel.forEach((path, checks) ->
        checksByFinalModel.computeIfAbsent(path, key -> new FinalModelChecks()).merge(checks));
  }

  Set<String> getUncomparedPaths() {
    return uncomparedPaths;
  }

  /** Returns the number of the step that holds {@code checkpoint}, or null if there is none. */
  @Nullable Long findStep(String checkpoint) {
    return stepsByCheckpoint.get(checkpoint);
  }

  /** Returns the directory of the run that contains {@code path}, or else {@code path}. */
  String findRun(String path) {
    return runs.isEmpty()
        ? path
        : Stream.concat(Stream.of(path), PathUtils.listAncestors(path))
            .filter(runs::contains)
            .findFirst()
            .orElse(path);
  }

  /** Reports the findings, and returns {@code earlier} extended by these steps. */
  RunHistories finish(RunHistories earlier, Consumer<Finding> findings) {
    checksByFinalModel.forEach((path, checks) -> checks.report(path, findings));
    for (StepInfo step : stepsByPath.values()) {
      step.findings().forEach(findings);
      if (step.missingFiles() != null) {
        findings.accept(
            new Finding(
                step.path(),
                null,
                step.number(),
                FindingKind.INCOMPLETE_STEP,
                "the step is incomplete: it lacks "
                    + step.missingFiles()
                    + ", which other steps have"));
      }
    }
    missingBases.forEach(findings);
    Map<String, StepHistory> histories = new HashMap<>(earlier.historiesByCheckpoint());
    Map<Long, List<StepChange>> changesByStep =
        changesByCheckpoint.values().stream()
            .collect(
                Collectors.groupingBy(
                    change -> change.getStep().number(), TreeMap::new, Collectors.toList()));
    for (List<StepChange> changes : changesByStep.values()) {
      // A frozen component, such as a reference model, is no fault while another one is trained.
      Set<String> trainedRuns =
          changes.stream()
              .filter(change -> !change.isUnchanged() || change.getHistory(histories).hasUpdates())
              .map(change -> change.getStep().run())
              .collect(Collectors.toSet());
      Set<String> trainedSteps =
          changes.stream()
              .filter(StepChange::isTrained)
              .map(change -> change.getStep().path())
              .collect(Collectors.toSet());
      for (StepChange change : changes) {
        StepInfo step = change.getStep();
        change.check(
            histories,
            trainedRuns.contains(step.run()),
            trainedSteps.contains(step.path()),
            mixedPrecisionSteps.contains(step.path()),
            findings);
      }
    }
    return new RunHistories(histories);
  }
}
