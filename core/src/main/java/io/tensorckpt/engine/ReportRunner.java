package io.tensorckpt.engine;

import io.tensorckpt.audit.Auditor;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.report.AuditSummary;
import io.tensorckpt.report.DiffSummary;
import io.tensorckpt.report.JsonLines;
import io.tensorckpt.report.RelativesSummary;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.similarity.Relative;
import io.tensorckpt.view.DiffView;
import io.tensorckpt.view.RelativesView;
import io.tensorckpt.view.StatsView;
import io.tensorckpt.view.View;
import java.io.Writer;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Runs the query of a command once, for its report and its JSON output.
 *
 * @param jsonOutput receives the view's rows; null for none
 * @param onPlanned receives the number of input bytes before they are read
 */
public record ReportRunner(
    TableSize tableSize, @Nullable Writer jsonOutput, LongConsumer onPlanned) {
  /** Creates the report of a stats, diff or relatives view. */
  Report createReport(View<?> view, Executor executor) {
    if (view instanceof StatsView stats) {
      PlannedQuery<TensorStats> query = PlannedQuery.of(stats, column -> true, executor);
      AuditSummary summary = new AuditSummary(query.columns(), tableSize);
      return summary.createReport(
          new Auditor(query.plan().getFinder()).auditCheckpoints(observe(query, summary::add)));
    } else if (view instanceof DiffView diff) {
      PlannedQuery<TensorDiff> query = PlannedQuery.of(diff, column -> true, executor);
      DiffSummary summary = new DiffSummary(query.columns(), tableSize);
      return summary.createReport(
          new Auditor(query.plan().getFinder())
              .auditDiff(observe(query, summary::add), RunHistories.EMPTY));
    }
    PlannedQuery<Relative> query = PlannedQuery.of((RelativesView) view, column -> true, executor);
    RelativesSummary summary = new RelativesSummary(tableSize);
    query.plan().forEach(addJsonOutput(query, summary::add));
    return summary.createReport();
  }

  private <T> Auditor.Observer<T> observe(PlannedQuery<T> query, Consumer<T> summary) {
    onPlanned.accept(query.plan().getInputBytes());
    return new Auditor.Observer<>(query.plan(), addJsonOutput(query, summary));
  }

  private <T> Consumer<T> addJsonOutput(PlannedQuery<T> query, Consumer<T> summary) {
    return jsonOutput == null
        ? summary
        : summary.andThen(new JsonLines<>(query.projection(), jsonOutput)::writeRecord);
  }
}
