package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/** Applies the checks to records, in any order. The states of several tasks can be merged. */
public final class AuditState implements Serializable {
  private static final long serialVersionUID = 1;

  private record Entry(Finding finding, boolean isTrainingState, boolean isFromDiff)
      implements Serializable {}

  private static final Comparator<Entry> ORDER =
      Comparator.comparing((Entry entry) -> entry.finding.severity())
          .thenComparing(
              entry -> entry.finding.step(), Comparator.nullsLast(Comparator.naturalOrder()))
          .thenComparing(Entry::isTrainingState)
          .thenComparing(entry -> entry.finding.checkpoint(), NaturalOrder::compare)
          .thenComparing(entry -> entry.finding.kind())
          .thenComparing(entry -> entry.finding.getNameOrEmpty(), NaturalOrder::compare);

  /** Keyed by subject, because the stats and the diff can both show the same finding. */
  private final Map<List<?>, Entry> entries = new LinkedHashMap<>();

  private final ModelChecks modelChecks = new ModelChecks();
  private final RunChecks runChecks = new RunChecks();
  private final Coverage statsCoverage = new Coverage();

  /** Used only if there are no stats records, as in a report on the rows of a run's diff. */
  private final Coverage diffCoverage = new Coverage();

  private boolean hasStats;
  private boolean hasCheckpoint;

  /** Checks a {@link TensorStats}, or a {@link TensorDiff} of a run. */
  public void add(TensorRecord record) {
    Failure error = record.error();
    hasCheckpoint |= error == null || error.kind() != FailureKind.NOT_FOUND;
    if (record instanceof TensorStats stats) {
      hasStats = true;
      statsCoverage.add(stats);
      modelChecks.add(stats);
      TensorChecks.check(stats)
          .forEach(finding -> addEntry(new Entry(finding, stats.isTrainingState(), false)));
    } else if (record instanceof TensorDiff diff) {
      StepInfo step = diff.pair().step();
      diffCoverage.add(
          diff.getSubjectCheckpoint(),
          diff.metrics() == null ? 0 : diff.getNumel(),
          diff.getNumel());
      runChecks.add(diff);
      TensorChecks.findErrors(diff)
          .forEach(finding ->
              addEntry(
                  new Entry(
                      finding.withStep(step == null ? null : step.number()),
                      diff.isTrainingState(),
                      true)));
    }
  }

  void merge(AuditState other) {
    other.entries.values().forEach(this::addEntry);
    modelChecks.merge(other.modelChecks);
    runChecks.merge(other.runChecks);
    statsCoverage.merge(other.statsCoverage);
    diffCoverage.merge(other.diffCoverage);
    hasStats |= other.hasStats;
    hasCheckpoint |= other.hasCheckpoint;
  }

  /**
   * Runs the checks that need all records.
   *
   * @param skippedFiles the weights that discovery skipped because of their format
   * @param earlierHistories those of the previous batch of a stream
   */
  public AuditResult finish(
      List<FileScanResult> skippedFiles, RunHistories earlierHistories, Gate gate) {
    skippedFiles.forEach(file -> addFinding(SkippedFileChecks.check(file)));
    modelChecks.finish(this::addFinding);
    List<Finding> runFindings = new ArrayList<>();
    RunHistories histories = runChecks.finish(earlierHistories, runFindings::add);
    removeDuplicateSidecarFindings(runFindings);
    runFindings.forEach(this::addFinding);
    // A diff repeats the failure of a checkpoint for each pair that it belongs to.
    entries.values().stream()
        .filter(entry -> !entry.isFromDiff && entry.finding.kind() == FindingKind.UNREADABLE)
        .toList()
        .forEach(entry -> entries.remove(List.of(entry.finding.detail())));
    List<Finding> findings =
        entries.values().stream().map(this::assignStep).sorted(ORDER).map(Entry::finding).toList();
    Coverage coverage = hasStats ? statsCoverage : diffCoverage;
    Set<String> uncheckedPaths =
        findings.stream()
            .filter(it -> it.kind() == FindingKind.NOT_AUDITED)
            .map(Finding::checkpoint)
            .collect(Collectors.toSet());
    skippedFiles.stream()
        .map(FileScanResult::file)
        .filter(file -> uncheckedPaths.contains(file.path()))
        .forEach(file -> coverage.add(file.path(), 0, file.length()));
    List<Summary> summaries = coverage.summarize(findings, runChecks, gate);
    return new AuditResult(
        Outcome.of(summaries, hasCheckpoint), summaries, findings, skippedFiles, histories);
  }

  /** Removes each model's finding of a damaged config that its step reports too. */
  private void removeDuplicateSidecarFindings(List<Finding> runFindings) {
    Set<String> details =
        runFindings.stream()
            .filter(it -> it.kind() == FindingKind.DAMAGED_SIDECAR)
            .map(Finding::detail)
            .collect(Collectors.toSet());
    entries.values().removeIf(entry -> details.contains(entry.finding.detail()));
  }

  private Entry assignStep(Entry entry) {
    Finding finding = entry.finding;
    return finding.step() != null
        ? entry
        : new Entry(
            finding.withStep(runChecks.findStep(finding.checkpoint())),
            entry.isTrainingState,
            entry.isFromDiff);
  }

  void addFinding(Finding finding) {
    addEntry(new Entry(finding, false, false));
  }

  /** Of two entries with one subject, that from the stats is kept, whichever came first. */
  private void addEntry(Entry entry) {
    Finding finding = entry.finding;
    List<?> subject =
        finding.kind() == FindingKind.UNREADABLE && entry.isFromDiff
            ? List.of(finding.detail())
            : List.of(
                finding.checkpoint(),
                finding.getNameOrEmpty(),
                finding.kind(),
                finding.name() == null || finding.kind() == FindingKind.UNREADABLE
                    ? finding.detail()
                    : "");
    entries.merge(
        subject, entry, (first, second) -> first.isFromDiff && !second.isFromDiff ? second : first);
  }
}
