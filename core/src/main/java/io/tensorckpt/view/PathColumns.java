package io.tensorckpt.view;

import io.tensorckpt.checkpoint.PartitionValues;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The columns that follow from a checkpoint's path alone: {@code checkpoint} and the partitions.
 */
final class PathColumns {
  private PathColumns() {}

  /** Returns {@code columns}, followed by one column for each of {@code partitionNames}. */
  static <T> List<ViewColumn<T>> addPartitions(
      List<ViewColumn<T>> columns, List<String> partitionNames) {
    List<ViewColumn<T>> all = new ArrayList<>(columns);
    for (String name : partitionNames) {
      if (all.stream().anyMatch(column -> column.name().equalsIgnoreCase(name))) {
        throw new IllegalArgumentException(
            "partitionColumns has '" + name + "', but the view already has a column of that name");
      }
      Function<T, @Nullable String> getPath = createPathGetter(columns);
      all.add(
          new ViewColumn<>(
              name,
              ColumnType.TEXT,
              findColumn(columns, Columns.CHECKPOINT).orElseThrow().availability(),
              record -> computeValue(getPath.apply(record), name)));
    }
    return List.copyOf(all);
  }

  /** Returns a getter of a record's checkpoint, or of its file if it belongs to no checkpoint. */
  static <T> Function<T, @Nullable String> createPathGetter(List<ViewColumn<T>> columns) {
    ViewColumn<T> checkpoint = findColumn(columns, Columns.CHECKPOINT).orElseThrow();
    ViewColumn<T> file = findColumn(columns, Columns.FILE).orElse(checkpoint);
    return record -> {
      Object path = checkpoint.getValue(record);
      return (String) (path != null ? path : file.getValue(record));
    };
  }

  /**
   * Returns the condition that the filters on {@code pathColumns} put on a path, or null for none.
   */
  static @Nullable Predicate<String> createFilter(
      List<RowFilter> filters, List<String> pathColumns) {
    return filters.stream()
        .filter(filter -> !filter.columns().isEmpty() && pathColumns.containsAll(filter.columns()))
        .filter(filter -> !mayAcceptNullCheckpoint(filter))
        .<Predicate<String>>map(filter -> path -> testPath(filter, path))
        .reduce(Predicate::and)
        .orElse(null);
  }

  /** Such a filter may select a file that belongs to no checkpoint, or an unpaired base. */
  private static boolean mayAcceptNullCheckpoint(RowFilter filter) {
    return (filter.columns().size() > 1 && filter.columns().contains(Columns.CHECKPOINT))
        || filter.test(new Object[filter.columns().size()]);
  }

  private static boolean testPath(RowFilter filter, String path) {
    Object[] values = filter.columns().stream().map(column -> computeValue(path, column)).toArray();
    // Several threads discover at once, and Spark's expressions have mutable state.
    synchronized (filter) {
      return filter.test(values);
    }
  }

  private static @Nullable String computeValue(@Nullable String path, String column) {
    return path == null || column.equals(Columns.CHECKPOINT)
        ? path
        : PartitionValues.findValue(path, column);
  }

  private static <T> Optional<ViewColumn<T>> findColumn(List<ViewColumn<T>> columns, String name) {
    return columns.stream().filter(column -> column.name().equals(name)).findFirst();
  }
}
