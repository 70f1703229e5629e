package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Counts the bytes of weights that were checked, and turns findings into summaries. */
final class Coverage implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MAX_DETAIL_LENGTH = 400;

  private record ByteCounts(long checked, long total) implements Serializable {
    static final ByteCounts ZERO = new ByteCounts(0, 0);

    ByteCounts add(ByteCounts other) {
      return new ByteCounts(checked + other.checked, total + other.total);
    }
  }

  private final Map<String, ByteCounts> countsByPath = new HashMap<>();

  void add(TensorStats stats) {
    long bytes = stats.tensor() == null || stats.isTrainingState() ? 0 : stats.tensor().byteCount();
    boolean isChecked =
        stats.values() != null && stats.undecodedReason() == null && stats.error() == null;
    add(stats.checkpoint(), isChecked ? bytes : 0, bytes);
  }

  void add(String path, long checkedBytes, long totalBytes) {
    countsByPath.merge(path, new ByteCounts(checkedBytes, totalBytes), ByteCounts::add);
  }

  void merge(Coverage other) {

    other.countsByPath.forEach((path, counts) -> add(path, counts.checked, counts.total));
  }

  /**
   * Returns a summary for each run, and for each checkpoint outside the runs.
   *
   * @param findings sorted by severity
   */
  List<Summary> summarize(List<Finding> findings, RunChecks runs, Gate gate) {
    Map<String, ByteCounts> countsBySubject = new TreeMap<>(NaturalOrder::compare);
    countsByPath.forEach(
        (path, counts) -> countsBySubject.merge(runs.findRun(path), counts, ByteCounts::add));
    Map<String, List<Finding>> findingsBySubject = new HashMap<>();
    for (Finding finding : findings) {
      String subject = runs.findRun(finding.checkpoint());
      findingsBySubject.computeIfAbsent(subject, path -> new ArrayList<>()).add(finding);
      // A copy of a checked model gets no summary of its own, unless it fails the gate.
      if (!gate.passes(List.of(finding)) || finding.severity() != Severity.NOTE) {
        countsBySubject.putIfAbsent(subject, ByteCounts.ZERO);
      }
    }
    Map<String, List<String>> uncomparedBySubject =
        runs.getUncomparedPaths().stream()
            .sorted(NaturalOrder::compare)
            .collect(Collectors.groupingBy(runs::findRun));
    return countsBySubject.entrySet().stream()
        .map(entry ->
            createSummary(
                entry.getKey(),
                entry.getValue(),
                findingsBySubject.getOrDefault(entry.getKey(), List.of()),
                uncomparedBySubject.getOrDefault(entry.getKey(), List.of()),
                gate))
        .toList();
  }

  private static Summary createSummary(
      String path, ByteCounts bytes, List<Finding> findings, List<String> uncompared, Gate gate) {
    long errorCount = findings.stream().filter(it -> it.severity() == Severity.ERROR).count();
    long warningCount = findings.stream().filter(it -> it.severity() == Severity.WARNING).count();
    Optional<Finding> unchecked =
        findings.stream().filter(it -> it.kind() == FindingKind.NOT_AUDITED).findFirst();
    Verdict verdict =
        errorCount > 0
            ? Verdict.FAILED
            : unchecked.isPresent() ? Verdict.INCOMPLETE : Verdict.CLEAN;
    double fraction =
        bytes.total > 0
            ? (double) bytes.checked / (double) bytes.total
            : verdict == Verdict.CLEAN ? 1 : 0;
    String message =
        switch (verdict) {
          case FAILED ->
              "Failed with "
                  + Formatting.formatCount(errorCount, "error")
                  + (errorCount > 1 ? ", first " : ", ")
                  + describeFinding(findings.get(0));
          case INCOMPLETE ->
              "Incomplete: "
                  + Formatting.formatPercentage(bytes.checked, Math.max(1, bytes.total))
                  + " of the weights were checked; "
                  + describeFinding(unchecked.orElseThrow());
          default ->
              "Clean: every weight was read, and no check found an error."
                  + (uncompared.isEmpty()
                      ? ""
                      : " Not compared with a step: "
                          + NamePatterns.joinFirst(uncompared, ", ")
                          + ".")
                  + findings.stream()
                      .filter(it -> it.severity() == Severity.WARNING)
                      .findFirst()
                      .map(it -> " First warning: " + describeFinding(it))
                      .orElse("");
        };
    return new Summary(
        path,
        null,
        verdict,
        gate.passes(findings),
        fraction,
        errorCount,
        warningCount,
        null,
        message);
  }

  private static String describeFinding(Finding finding) {
    return finding.kind()
        + (finding.step() == null ? "" : " at step " + finding.step())
        + (finding.name() == null ? "" : " in " + finding.name())
        + ": "
        + Formatting.abbreviateMiddle(finding.detail(), MAX_DETAIL_LENGTH)
        + ".";
  }
}
