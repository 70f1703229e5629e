package io.tensorckpt.report;

import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.Outcome;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.LabelCounts;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/** Renders findings. */
final class FindingTables {
  private FindingTables() {}

  /** Creates a report that lists {@code findings} and nothing else. */
  static Report createReport(List<Finding> findings, TableSize size) {
    CheckpointNames checkpoints = new CheckpointNames();
    findings.forEach(finding -> checkpoints.add(finding.checkpoint()));
    List<String> lines = new ArrayList<>();
    lines.add(
        countKinds("Errors", findings, Severity.ERROR).orElse("No error is among these findings."));
    countKinds("Warnings", findings, Severity.WARNING).ifPresent(lines::add);
    countKinds("Notes", findings, Severity.NOTE).ifPresent(lines::add);
    Section table =
        createTable(
            "Findings",
            findings.stream().sorted(Comparator.comparing(Finding::severity)),
            checkpoints,
            size);
    return new Report(
        "Findings in " + checkpoints.getTitle(),
        Gate.DEFAULT.passes(findings) ? Outcome.PASSED : Outcome.FAILED,
        lines,
        List.of(table),
        List.of(),
        findings);
  }

  static Section.Table createTable(
      String title, Stream<Finding> findings, CheckpointNames checkpoints, TableSize size) {
    List<TableColumn<Finding>> columns =
        List.of(
            TableColumn.ofNumber("step", Finding::step),
            checkpoints.createColumn(Finding::checkpoint),
            TableColumn.ofName(Finding::getNameOrEmpty),
            TableColumn.ofText("kind", Finding::kind),
            TableColumn.ofMessage("message", Finding::message));
    return createTable(title, findings, columns, size);
  }

  private static Section.Table createTable(
      String title, Stream<Finding> findings, List<TableColumn<Finding>> columns, TableSize size) {
    List<Finding> all = findings.toList();
    return TableColumn.createTable(
        title,
        columns,
        all.subList(0, Math.min(all.size(), size.retainedCount())),
        size.shownCount(),
        all.size());
  }

  /** Returns the remediation of {@code kind} if a finding has that kind, or else "". */
  static String findAdvice(List<Finding> findings, FindingKind kind) {
    return findings.stream().anyMatch(it -> it.kind() == kind) ? kind.getRemediation() : "";
  }

  /** Lists the findings of one {@code kind}, with their remediation as the table's note. */
  static Section.Table createTableOfKind(
      String title,
      List<Finding> findings,
      FindingKind kind,
      List<TableColumn<Finding>> columns,
      TableSize size) {
    return createTable(title, findings.stream().filter(it -> it.kind() == kind), columns, size)
        .withNote(kind.getRemediation());
  }

  static Stream<Finding> filterBySeverity(List<Finding> findings, Severity severity) {
    return findings.stream().filter(finding -> finding.severity() == severity);
  }

  /**
   * @param reasons why each weight could not be decoded
   */
  static String describeUndecoded(LabelCounts reasons) {
    return Formatting.formatCount(reasons.getTotal(), "quantized weight")
        + " that could not be decoded: "
        + reasons.getMostFrequent()
        + ".";
  }

  /**
   * Returns a line such as "Notes: 3 constant, 1 dead rows.", or empty if no finding has {@code
   * severity}.
   */
  static Optional<String> countKinds(String title, List<Finding> findings, Severity severity) {
    LabelCounts kinds = new LabelCounts();
    filterBySeverity(findings, severity)
        .forEach(finding -> kinds.add(finding.kind().toString().replace('_', ' ')));
    return kinds.isEmpty() ? Optional.empty() : Optional.of(title + ": " + kinds + ".");
  }
}
