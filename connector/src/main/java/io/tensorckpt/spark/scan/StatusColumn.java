package io.tensorckpt.spark.scan;

import io.tensorckpt.scan.CheckpointStatus;
import io.tensorckpt.scan.DerivedScan;
import io.tensorckpt.scan.PartialResults;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.view.ColumnType;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewColumn;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.types.DataType;
import org.jspecify.annotations.Nullable;

/** The hidden column {@code _metadata}: the {@link CheckpointStatus} of each row's checkpoint. */
public final class StatusColumn implements MetadataColumn {
  static final String NAME = "_metadata";

  /** Returns the columns that {@code names} select, among those of {@code view} and this one. */
  static <T> List<ViewColumn<T>> selectColumns(
      View<T> view, List<String> names, Map<String, CheckpointStatus> statusesByPath) {
    List<ViewColumn<T>> columns = new ArrayList<>(view.getColumns(names));
    if (names.contains(NAME)) {
      Function<T, @Nullable String> getPath = view.createPathGetter();
      columns.add(
          names.indexOf(NAME),
          new ViewColumn<>(
              NAME,
              ColumnType.STATUS,
              ViewColumn.Availability.EXECUTION,
              record ->
                  Optional.ofNullable(getPath.apply(record))
                      .map(statusesByPath::get)
                      .orElse(null)));
    }
    return columns;
  }

  /** Returns the statuses of what {@code plan} has discovered, if {@code query} needs them. */
  static Map<String, CheckpointStatus> collectStatuses(Query query, ScanPlan<?, ?> plan) {
    return query.columns().contains(NAME) ? plan.getFinder().computeStatuses() : Map.of();
  }

  /**
   * Adds to each task's {@code results} the statuses of its checkpoints, if the query needs them.
   */
  static <P extends Serializable, T> List<RowReader.StageResults> addStatuses(
      List<PartialResults> results, View<T> view, Query query, ScanPlan<P, T> plan) {
    Map<String, CheckpointStatus> statusesByPath = collectStatuses(query, plan);
    Function<T, @Nullable String> getPath = view.createPathGetter();
    List<RowReader.StageResults> combined = new ArrayList<>();
    for (int task = 0; task < results.size(); task++) {
      Map<String, CheckpointStatus> selected = statusesByPath;
      if (!statusesByPath.isEmpty() && !(plan.getScan() instanceof DerivedScan)) {
        selected =
            plan.describeTask(task)
                .map(getPath)
                .filter(Objects::nonNull)
                .distinct()
                .filter(statusesByPath::containsKey)
                .collect(Collectors.toMap(path -> path, statusesByPath::get));
      }
      combined.add(new RowReader.StageResults(results.get(task), selected));
    }
    return combined;
  }

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public DataType dataType() {
    return SparkTypes.toDataType(ColumnType.STATUS);
  }

  @Override
  public String comment() {
    return "The total size, latest modification time and version of the checkpoint's files";
  }
}
