package io.tensorckpt.audit;

import io.tensorckpt.diff.PipelineComparison;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Accumulates how one checkpoint's weights differ from the previous step's, and checks that against
 * the run's history.
 */
final class StepChange implements Serializable {
  private static final long serialVersionUID = 1;

  /** Batch normalization statistics follow the data, not the optimizer. */
  private static final Pattern RUNNING_STATISTIC = Pattern.compile("(running|moving)_(mean|var)");

  /** Up to this number, steps that differ by 1 may be epochs. */
  private static final int MAX_EPOCH_NUMBER = 10;

  /**
   * The checkpoint that the findings concern.
   *
   * @param baseStep null if the base is the model that the run started from
   */
  record Subject(String checkpoint, long step, @Nullable Long baseStep) implements Serializable {
    long getBaseStep() {
      return Objects.requireNonNullElse(baseStep, 0L);
    }

    /** Returns whether one update lies between the steps. Its learning rate may have been 0. */
    boolean isSingleUpdate() {
      return step - getBaseStep() <= 1 && (step <= 1 || step > MAX_EPOCH_NUMBER);
    }

    String describeBase() {
      return baseStep == null ? "the base model" : "step " + baseStep;
    }

    Finding createFinding(@Nullable String name, FindingKind kind, String detail) {
      return new Finding(checkpoint, name, step, kind, detail);
    }
  }

  private final Subject subject;
  private final @Nullable String baseCheckpoint;
  private final StepInfo step;
  private final JumpChecks jumps = new JumpChecks();
  private final ResetChecks resets = new ResetChecks();
  private final UpdateChecks updates = new UpdateChecks();
  private final GradientEvidence gradients = new GradientEvidence();
  private final NormChangeCheck normChanges = new NormChangeCheck();
  private List<String> configDifferences = List.of();
  private long comparedCount;
  private long mismatchedCount;
  private boolean hasDiverged;
  private boolean hasUncomparedWeights;

  StepChange(String checkpoint, @Nullable String baseCheckpoint, StepInfo step) {
    this.subject = new Subject(checkpoint, step.number(), step.baseNumber());
    this.baseCheckpoint = baseCheckpoint;
    this.step = step;
  }

  StepInfo getStep() {
    return step;
  }

  void add(TensorDiff diff) {
    configDifferences = diff.pair().configs().differences();
    DiffStatus status = diff.status();
    TensorDiff.Metrics metrics = diff.metrics();
    if (status == DiffStatus.ADDED
        || status == DiffStatus.RESHAPED
        || status == DiffStatus.RESIZED) {
      mismatchedCount++;
    }
    if (metrics == null) {
      hasUncomparedWeights |= status != DiffStatus.EQUAL && status != DiffStatus.REMOVED;
      // Fine-tuning may drop a head of the initial model.
      if (subject.baseStep != null) {
        resets.add(diff);
      }
      return;
    }
    comparedCount++;
    hasDiverged |=
        Double.isInfinite(metrics.l2Diff())
            || (metrics.nonFiniteCount() > 0 && metrics.nonFiniteCount() == diff.getNumel());
    if (!RUNNING_STATISTIC.matcher(diff.getName()).find() && !resets.add(diff)) {
      jumps.add(diff, metrics);
      normChanges.add(diff, metrics);
      updates.add(diff);
      gradients.add(diff, metrics);
    }
  }

  /** Adds the state of other tensors of the same checkpoint, and returns this. */
  StepChange merge(StepChange other) {
    jumps.merge(other.jumps);
    resets.merge(other.resets);
    updates.merge(other.updates);
    normChanges.merge(other.normChanges);
    gradients.merge(other.gradients);
    comparedCount += other.comparedCount;
    mismatchedCount += other.mismatchedCount;
    hasDiverged |= other.hasDiverged;
    hasUncomparedWeights |= other.hasUncomparedWeights;
    return this;
  }

  /** Returns whether all weights were compared, and equal the base's. */
  boolean isUnchanged() {
    return comparedCount > 0
        && !jumps.hasChange()
        && !resets.hasLostWeights()
        && !hasDiverged
        && !hasUncomparedWeights;
  }

  /** Returns whether gradients may have changed a weight since the base. */
  boolean isTrained() {
    return !isUnchanged()
        && (hasUncomparedWeights || resets.hasLostWeights() || gradients.findFault() == null);
  }

  StepHistory getHistory(Map<String, StepHistory> histories) {
    return subject.baseStep == null
        ? StepHistory.EMPTY
        : histories.getOrDefault(baseCheckpoint, StepHistory.EMPTY);
  }

  /**
   * Reports this step's findings.
   *
   * @param histories by checkpoint; the base's is read, and this checkpoint's is added
   * @param isRunTrained whether any checkpoint of the run changed, up to this step
   * @param isStepTrained whether any checkpoint of this step {@link #isTrained}
   * @param hasMasterWeights whether the optimizer accumulates updates in float32
   */
  void check(
      Map<String, StepHistory> histories,
      boolean isRunTrained,
      boolean isStepTrained,
      boolean hasMasterWeights,
      Consumer<Finding> findings) {
    StepHistory history = getHistory(histories);
    resets.report(subject.checkpoint, subject.step, subject.describeBase(), findings);
    checkStructure(findings);
    normChanges.report(subject.checkpoint, subject.step, subject.describeBase(), findings);
    // An unchanged step may be a final save, so it is reported once another step follows it.
    if (baseCheckpoint != null && history.hasUpdates() && history.unchangedSince() >= 0) {
      Subject stalled =
          new Subject(baseCheckpoint, subject.getBaseStep(), history.unchangedSince());
      if (!stalled.isSingleUpdate()) {
        findings.accept(
            stalled.createFinding(
                null, FindingKind.STALLED, "No weight changed since " + stalled.describeBase()));
        if (isUnchanged() && !isStepTrained && !subject.isSingleUpdate()) {
          findings.accept(
              subject.createFinding(
                  null,
                  FindingKind.NEVER_UPDATED,
                  "training has stopped: no weight has changed in two or more intervals, since "
                      + stalled.describeBase()));
        }
      }
    }
    long unchangedSince =
        !isUnchanged()
            ? -1
            : history.unchangedSince() >= 0 ? history.unchangedSince() : subject.getBaseStep();
    if (isUnchanged()
        && !isRunTrained
        && !new Subject(subject.checkpoint, subject.step, unchangedSince).isSingleUpdate()) {
      findings.accept(
          subject.createFinding(
              null,
              FindingKind.NEVER_UPDATED,
              "no weight has changed since "
                  + (unchangedSince == subject.getBaseStep()
                      ? subject.describeBase()
                      : "step " + unchangedSince)
                  + ", where the comparison starts"));
    }
    String fault = gradients.findFault();
    if (fault != null && !isUnchanged() && !isStepTrained && !subject.isSingleUpdate()) {
      findings.accept(
          subject.createFinding(
              null, FindingKind.NEVER_UPDATED, fault + " since " + subject.describeBase()));
    }
    boolean isUpdate = jumps.hasChange() && !hasDiverged;
    histories.put(
        subject.checkpoint,
        new StepHistory(
            isUpdate ? jumps.check(history.intervals(), subject, findings) : history.intervals(),
            isUpdate ? checkFrozen(history, findings) : history.updatedGroups(),
            unchangedSince,
            isUpdate && !hasMasterWeights && subject.baseStep != null
                ? updates.checkRounding(history.changedFraction(), subject, findings)
                : history.changedFraction()));
  }

  /** A cast alone changes every tensor of the initial model, so that shows no tensor as trained. */
  private Set<Integer> checkFrozen(StepHistory history, Consumer<Finding> findings) {
    return subject.baseStep == null
        ? Set.of()
        : updates.checkFrozen(history.updatedGroups(), subject, findings);
  }

  static String describeConfigChange(String baseDescription, List<String> differences) {
    return "the config has changed since "
        + baseDescription
        + ": "
        + NamePatterns.joinFirst(differences, "; ");
  }

  private void checkStructure(Consumer<Finding> findings) {
    // Fine-tuning often adds tokens to the initial model, or assigns other token ids.
    List<String> differences =
        configDifferences.stream()
            .filter(it -> subject.baseStep != null || !PipelineComparison.concernsTokens(it))
            .toList();
    if (!differences.isEmpty()) {
      findings.accept(
          subject.createFinding(
              null,
              FindingKind.CONFIG_CHANGED,
              describeConfigChange(subject.describeBase(), differences)));
    }
    if (subject.baseStep != null && mismatchedCount > 0) {
      findings.accept(
          subject.createFinding(
              null,
              FindingKind.TENSORS_CHANGED,
              Formatting.formatCount(mismatchedCount, "tensor")
                  + " added or reshaped since "
                  + subject.describeBase()));
    } else if (subject.baseStep == null && comparedCount == 0 && mismatchedCount > 0) {
      findings.accept(
          subject.createFinding(
              null,
              FindingKind.TENSORS_REMOVED,
              "the first step has none of the base model's weights"));
    }
  }
}
