package io.tensorckpt.report;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.audit.VerifiedFiles;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.LabelCounts;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;

/** Renders summaries as the first lines of a report. */
final class Headlines {
  private Headlines() {}

  /**
   * Returns one line for a single summary; else a line for each of the first that are not clean,
   * after a count if some are left out.
   */
  static List<String> format(List<Summary> summaries, TableSize size) {
    if (summaries.size() <= 1) {
      return summaries.stream().map(Summary::message).toList();
    } else if (summaries.stream().allMatch(it -> it.verdict() == Verdict.CLEAN)) {
      return List.of(VerifiedFiles.removeDescription(summaries.get(0).message()));
    }
    CheckpointNames names = collectNames(summaries);
    LabelCounts verdicts = new LabelCounts();
    summaries.forEach(summary -> verdicts.add(summary.verdict().toString().replace('_', '-')));
    List<Summary> listed =
        summaries.stream()
            .filter(it -> it.verdict() != Verdict.CLEAN)
            .sorted(Comparator.comparing(Summary::passed))
            .toList();
    List<String> lines = new ArrayList<>();
    if (Math.min(listed.size(), size.shownCount()) < summaries.size()) {
      lines.add("Verdicts: " + verdicts + ".");
    }
    listed.stream()
        .limit(size.shownCount())
        .forEach(
            summary -> lines.add(names.getLabel(getSubject(summary)) + ": " + summary.message()));
    if (listed.size() > size.shownCount()) {
      lines.add(
          "And "
              + Formatting.formatCount(listed.size() - size.shownCount())
              + " more; --top shows more.");
    }
    return List.copyOf(lines);
  }

  /** Creates a report that lists {@code summaries} and nothing else. */
  static Report createReport(List<Summary> summaries, TableSize size) {
    CheckpointNames names = collectNames(summaries);
    TopK<Summary> rows =
        new TopK<>(
            size,
            Comparator.comparing(Summary::passed)
                .thenComparing(Headlines::getSubject, NaturalOrder::compare));
    summaries.forEach(rows::add);
    Section table =
        rows.toTable(
            "Verdicts",
            List.of(
                names.createColumn(Headlines::getSubject),
                TableColumn.ofText("verdict", Summary::verdict),
                TableColumn.ofText("passed", Summary::passed),
                TableColumn.ofNumber("checked_fraction", Summary::checkedFraction),
                TableColumn.ofNumber("rel_l2", Summary::relativeL2),
                TableColumn.ofMessage("message", Summary::message)));
    return new Report(
        "Summary of " + names.getTitle(),
        Outcome.of(summaries, true),
        format(summaries, size),
        List.of(table),
        summaries,
        List.of());
  }

  private static CheckpointNames collectNames(List<Summary> summaries) {
    CheckpointNames names = new CheckpointNames();
    summaries.forEach(summary -> names.add(getSubject(summary)));
    return names;
  }

  private static String getSubject(Summary summary) {
    return Objects.requireNonNullElse(
        summary.checkpoint(), Objects.toString(summary.baseCheckpoint(), ""));
  }
}
