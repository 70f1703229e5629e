package io.tensorckpt.report;

import io.tensorckpt.audit.AuditResult;
import io.tensorckpt.audit.AuditState;
import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.PairAudit;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.view.DiffView;
import io.tensorckpt.view.FindingsView;
import io.tensorckpt.view.RelativesView;
import io.tensorckpt.view.StatsView;
import io.tensorckpt.view.SummaryView;
import io.tensorckpt.view.ViewRow;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;

/** Creates a report from rows that a user passes back, such as those of a filtered DataFrame. */
public record RowReporter(Consumer<ViewRow> rowConsumer, Supplier<Report> reportFactory) {
  /**
   * Selects the report that suits rows with these columns.
   *
   * @throws IllegalArgumentException if there is none
   */
  public static RowReporter of(List<String> columns, TableSize size) {
    if (columns.containsAll(SummaryView.COLUMNS.getNames())) {
      List<Summary> summaries = new ArrayList<>();
      return new RowReporter(
          row -> summaries.add(SummaryView.parseRow(row)),
          () -> Headlines.createReport(summaries, size));
    } else if (columns.containsAll(FindingsView.COLUMNS.getNames())) {
      List<Finding> findings = new ArrayList<>();
      return new RowReporter(
          row -> findings.add(FindingsView.parseRow(row)),
          () -> FindingTables.createReport(findings, size));
    } else if (columns.containsAll(RelativesView.REPORT_COLUMNS)) {
      RelativesSummary summary = new RelativesSummary(size);
      return new RowReporter(
          row -> summary.add(RelativesView.parseRow(row)), summary::createReport);
    }
    boolean isDiff = DiffView.isDiff(columns);
    List<String> missingColumns =
        (isDiff ? DiffView.REPORT_COLUMNS : StatsView.REPORT_COLUMNS)
            .stream().filter(column -> !columns.contains(column)).toList();
    if (!missingColumns.isEmpty()) {
      throw new IllegalArgumentException(
          "a report needs whole rows of the stats or the diff view; these lack " + missingColumns);
    } else if (!isDiff) {
      AuditSummary summary = new AuditSummary(columns, size);
      return withAudit(StatsView::parseRow, summary::add, summary::createReport);
    }
    DiffSummary summary = new DiffSummary(columns, size);
    if (DiffView.isRun(columns)) {
      return withAudit(DiffView::parseRow, summary::add, summary::createReport);
    }
    PairAudit pairs = new PairAudit();
    Consumer<TensorDiff> consumer = ((Consumer<TensorDiff>) summary::add).andThen(pairs::add);
    return new RowReporter(
        row -> consumer.accept(DiffView.parseRow(row)), () -> summary.createReport(pairs.finish()));
  }

  private static <T extends TensorRecord> RowReporter withAudit(
      Function<ViewRow, T> parser,
      Consumer<T> summary,
      Function<AuditResult, Report> reportFactory) {
    AuditState audit = new AuditState();
    Consumer<T> consumer = summary.andThen(audit::add);
    return new RowReporter(
        row -> consumer.accept(parser.apply(row)),
        () -> reportFactory.apply(audit.finish(List.of(), RunHistories.EMPTY, Gate.DEFAULT)));
  }

  public void add(ViewRow row) {
    rowConsumer.accept(row);
  }

  public Report createReport() {
    return reportFactory.get();
  }
}
