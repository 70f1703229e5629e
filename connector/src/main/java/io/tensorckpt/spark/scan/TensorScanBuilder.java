package io.tensorckpt.spark.scan;

import io.tensorckpt.option.OnError;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.RowFilter;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewColumn;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.types.StructType;

/** Collects the columns, filters and limit that Spark pushes down. */
public class TensorScanBuilder implements SupportsPushDownRequiredColumns, SupportsPushDownLimit {
  private final View<?> view;
  private final Map<String, String> options;
  private final List<RowFilter> filters = new ArrayList<>();
  private List<String> columns;
  private int limit = Integer.MAX_VALUE;

  public TensorScanBuilder(View<?> view, Map<String, String> options) {
    this.view = view;
    this.options = options;
    this.columns = view.getColumns().stream().map(ViewColumn::name).toList();
  }

  /** Keeps the filter if planning knows all of its columns. */
  protected final void offerFilter(RowFilter filter) {
    List<String> described =
        view.getColumns().stream()
            .filter(column -> column.availability() == ViewColumn.Availability.PLANNING)
            .map(ViewColumn::name)
            .toList();
    if (described.containsAll(filter.columns())) {
      filters.add(filter);
    }
  }

  @Override
  public void pruneColumns(StructType required) {
    columns = List.of(required.fieldNames());
  }

  @Override
  public boolean pushLimit(int rows) {
    // A row that is dropped while reading would leave the limit short.
    if (view.getOptions().onError() == OnError.DROP || view.getOptions().ignoresMissingFiles()) {
      return false;
    }
    limit = rows;
    return true;
  }

  @Override
  public Scan build() {
    return TensorScan.of(view, options, new Query(columns, List.copyOf(filters), limit));
  }
}
