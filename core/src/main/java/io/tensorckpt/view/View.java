package io.tensorckpt.view;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.InputSplit;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.ScanPlan;
import java.io.Serializable;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A list of columns over the records of a scan. A view is serialized to the tasks, and its columns
 * depend on its options alone.
 *
 * @param <T> the scan's record
 */
public abstract class View<T> implements Serializable {
  private static final long serialVersionUID = 1;

  final ReadOptions options;
  private transient volatile @Nullable List<ViewColumn<T>> columns;

  View(ReadOptions options) {
    this.options = options;
  }

  /**
   * Defines the schema. A new column goes last, so that no released column changes its index.
   *
   * @param columns receives each column, in order
   */
  abstract void defineColumns(Columns<T> columns);

  /**
   * Creates a scan that does no more work than the columns need. It opens no file.
   *
   * @param requiredColumns the names of the columns that the query reads
   * @return a scan whose number of records does not depend on {@code requiredColumns}
   */
  public abstract Scan<?, T> createScan(Set<String> requiredColumns);

  public final ReadOptions getOptions() {
    return options;
  }

  public final List<ViewColumn<T>> getColumns() {
    List<ViewColumn<T>> defined = columns;
    if (defined == null) {
      defined =
          PathColumns.addPartitions(
              Columns.collect(this::defineColumns), options.getPartitionColumns());
      columns = defined;
    }
    return defined;
  }

  /** Returns the named columns, in the order of {@code names}. */
  public final List<ViewColumn<T>> getColumns(List<String> names) {
    return names.stream()
        .flatMap(name -> getColumns().stream().filter(column -> column.name().equals(name)))
        .toList();
  }

  /** Returns the lazy plan of {@code query}, with its filters and limit pushed down. */
  public final ScanPlan<?, T> planQuery(
      Query query, Executor executor, MicroBatchFiles batchFiles) {
    Scan<?, T> scan = createScan(Set.copyOf(query.columns()));
    return createPlan(
        scan, query, new CheckpointFinder(executor, scan, batchFiles, createPathFilter(query)));
  }

  /** Returns the lazy plan of {@code query} for the files of {@code split}. */
  public final <P extends Serializable> ScanPlan<P, T> planSplit(
      Scan<P, T> scan, Query query, Executor executor, InputSplit split) {
    return createPlan(
        scan, query, new CheckpointFinder(executor, scan, split, createPathFilter(query)));
  }

  private <P extends Serializable> ScanPlan<P, T> createPlan(
      Scan<P, T> scan, Query query, CheckpointFinder finder) {
    Predicate<T> filter =
        query.filters().stream().map(this::bindFilter).reduce(Predicate::and).orElse(null);
    return ScanPlan.of(scan, finder, filter, query.limit());
  }

  /** Returns the columns on which a filter prunes checkpoints before their headers are read. */
  public final List<String> getPathColumns() {
    return getColumns(
            Stream.concat(Stream.of(Columns.CHECKPOINT), options.getPartitionColumns().stream())
                .toList())
        .stream()
        .filter(column -> column.availability() == ViewColumn.Availability.PLANNING)
        .map(ViewColumn::name)
        .toList();
  }

  /** Returns a getter of a record's checkpoint, or of its file if it belongs to no checkpoint. */
  public final Function<T, @Nullable String> createPathGetter() {
    return PathColumns.createPathGetter(getColumns());
  }

  final boolean requiresValues(Set<String> requiredColumns) {
    return getColumns().stream()
        .anyMatch(column ->
            column.availability() == ViewColumn.Availability.VALUES
                && requiredColumns.contains(column.name()));
  }

  final @Nullable Predicate<String> createPathFilter(Query query) {
    return PathColumns.createFilter(query.filters(), getPathColumns());
  }

  private Predicate<T> bindFilter(RowFilter filter) {
    Projection<T> arguments = new Projection<>(getColumns(filter.columns()));
    return record -> filter.test(arguments.toRow(record).values());
  }
}
