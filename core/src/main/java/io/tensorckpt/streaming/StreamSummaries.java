package io.tensorckpt.streaming;

import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.io.PathUtils;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/** Accumulates the summaries of a stream's batches by run, so that a failed run stays failed. */
final class StreamSummaries {
  private final Gate gate;
  private final Map<String, Summary> summariesByRun = new TreeMap<>(NaturalOrder::compare);
  private final Set<String> updatedRuns = new TreeSet<>(NaturalOrder::compare);

  /**
   * @param storedSummaries those of earlier batches, which may have had another gate
   */
  StreamSummaries(List<Summary> storedSummaries, Gate gate) {
    this.gate = gate;
    storedSummaries.forEach(it -> summariesByRun.put(getPath(it), applyGate(getPath(it), it)));
  }

  /** Returns a summary for each checkpoint that {@code findings} name, outside of an audit. */
  static List<Summary> summarizeFindings(List<Finding> findings, Gate gate) {
    StreamSummaries summaries = new StreamSummaries(List.of(), gate);
    for (Finding finding : findings) {
      boolean isError = finding.severity() == Severity.ERROR;
      Verdict verdict =
          isError
              ? Verdict.FAILED
              : finding.kind() == FindingKind.NOT_AUDITED ? Verdict.INCOMPLETE : Verdict.CLEAN;
      summaries.addRun(
          new Summary(
              finding.checkpoint(),
              null,
              verdict,
              gate.passes(List.of(finding)),
              0,
              isError ? 1 : 0,
              finding.severity() == Severity.WARNING ? 1 : 0,
              null,
              "Found %s in %s: %s."
                  .formatted(finding.kind(), finding.checkpoint(), finding.detail())));
    }
    return summaries.getAllSummaries();
  }

  void addRun(Summary summary) {
    add(getPath(summary), summary);
  }

  /** Adds the summary of a checkpoint to the innermost known run that contains it. */
  void addCheckpoint(Summary summary) {
    String path = getPath(summary);
    add(
        PathUtils.listAncestors(path).filter(summariesByRun::containsKey).findFirst().orElse(path),
        summary);
  }

  List<Summary> getAllSummaries() {
    return List.copyOf(summariesByRun.values());
  }

  /** Returns the summaries of the runs that this batch added to. */
  List<Summary> getUpdatedSummaries() {
    return updatedRuns.stream().map(summariesByRun::get).toList();
  }

  private void add(String run, Summary summary) {
    summariesByRun.merge(run, applyGate(run, summary), StreamSummaries::mergeSummaries);
    updatedRuns.add(run);
  }

  private static Summary mergeSummaries(Summary earlier, Summary later) {
    Summary worst = rankVerdict(later) > rankVerdict(earlier) ? later : earlier;
    return new Summary(
        earlier.checkpoint(),
        later.baseCheckpoint(),
        worst.verdict(),
        earlier.passed() && later.passed(),
        Math.min(earlier.checkedFraction(), later.checkedFraction()),
        earlier.errorCount() + later.errorCount(),
        earlier.warningCount() + later.warningCount(),
        later.relativeL2(),
        worst.message());
  }

  private static int rankVerdict(Summary summary) {
    return List.of(Verdict.INCOMPLETE, Verdict.FAILED).indexOf(summary.verdict());
  }

  private Summary applyGate(String run, Summary summary) {
    boolean passed =
        summary.errorCount() == 0
            && (summary.warningCount() == 0 || !Severity.WARNING.isAtLeast(gate.failOn()))
            && (summary.verdict() != Verdict.INCOMPLETE || gate.allowsIncomplete())
            // A summary has no count of notes.
            && (summary.passed() || gate.failOn() != Severity.NOTE);
    return new Summary(
        run,
        summary.baseCheckpoint(),
        summary.verdict(),
        passed,
        summary.checkedFraction(),
        summary.errorCount(),
        summary.warningCount(),
        summary.relativeL2(),
        summary.message());
  }

  private static String getPath(Summary summary) {
    return Objects.requireNonNullElse(summary.checkpoint(), "");
  }
}
