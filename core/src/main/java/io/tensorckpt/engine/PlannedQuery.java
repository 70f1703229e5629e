package io.tensorckpt.engine;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.report.JsonLines;
import io.tensorckpt.report.RowListing;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.view.ListingView;
import io.tensorckpt.view.Projection;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewRow;
import java.io.Writer;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Predicate;

/** A view's plan, with the columns that were selected. */
public record PlannedQuery<T>(View<T> view, Projection<T> projection, ScanPlan<?, T> plan) {
  static <T> PlannedQuery<T> of(View<T> view, Predicate<String> isSelected, Executor executor) {
    Projection<T> projection =
        new Projection<>(
            view.getColumns().stream().filter(column -> isSelected.test(column.name())).toList());
    return new PlannedQuery<>(
        view,
        projection,
        view.planQuery(Query.ofColumns(projection.getNames()), executor, MicroBatchFiles.ALL));
  }

  public List<String> columns() {
    return projection.getNames();
  }

  /** Runs the query, and passes each row to {@code action} in order. */
  public void forEach(Consumer<ViewRow> action) {
    plan.forEach(record -> action.accept(projection.toRow(record)));
  }

  /** Runs the query, and writes its rows as JSON Lines. */
  public void writeJson(Writer output) {
    plan.forEach(new JsonLines<>(projection, output)::writeRecord);
  }

  /** Runs the query, whose view must be a {@link ListingView}, for its totals. */
  public RowListing<T> createListing() {
    return new RowListing<>((ListingView<T>) view, plan);
  }
}
