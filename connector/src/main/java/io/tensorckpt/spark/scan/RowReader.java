package io.tensorckpt.spark.scan;

import io.tensorckpt.exec.InlineExecutor;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.scan.CheckpointStatus;
import io.tensorckpt.scan.InputSplit;
import io.tensorckpt.scan.PartialResults;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.ScanCursor;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.TaskInput;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.exec.SqlMetrics;
import io.tensorckpt.spark.internal.Scheduling;
import io.tensorckpt.util.Metrics;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewColumn;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.spark.TaskContext;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.jspecify.annotations.Nullable;

/**
 * Passes a task's rows to Spark. A row reads its tensor when Spark first asks for a column that
 * needs it.
 */
public final class RowReader<T> implements PartitionReader<InternalRow> {
  /**
   * Spark takes a scan's input metric from Hadoop's per-thread counters, which miss local reads and
   * those of read-ahead threads.
   */
  @SuppressWarnings("deprecation")
  private static final FileSystem.Statistics COUNTERS =
      FileSystem.getStatistics("tensorckpt", CounterKey.class);

  private abstract static class CounterKey extends FileSystem {}

  /** Returns a task scope whose reads count toward the scan's input metric. */
  private static TaskScope createScanScope(SparkExecutor.TaskScopeFactory scopes) {
    return scopes.createScope(COUNTERS::incrementBytesRead);
  }

  /**
   * Returns a task scope for a function's reads. It feeds both counters: Spark takes the input
   * metric from Hadoop's if the task has a scan, and otherwise keeps the task's own.
   */
  static TaskScope createFunctionScope(SparkExecutor.TaskScopeFactory scopes) {
    return scopes.createScope(bytes -> {
      COUNTERS.incrementBytesRead(bytes);
      Scheduling.addBytesRead(TaskContext.get(), bytes);
    });
  }

  /**
   * Items that the driver planned.
   *
   * @param stageResults null if they are computed later, and come with the {@link Factory}
   */
  record Partition<P>(int index, TaskInput<P> input, @Nullable StageResults stageResults)
      implements InputPartition {
    @Override
    public String[] preferredLocations() {
      return input.hosts().toArray(String[]::new);
    }
  }

  /** Files that the task plans for itself. */
  record SplitPartition(InputSplit split) implements InputPartition {
    @Override
    public String[] preferredLocations() {
      return split.getPreferredHosts().toArray(String[]::new);
    }
  }

  /**
   * What the driver has computed for one partition.
   *
   * @param statusesByPath empty unless the query has the column {@code _metadata}
   */
  record StageResults(PartialResults states, Map<String, CheckpointStatus> statusesByPath)
      implements Serializable {
    static final StageResults NONE = new StageResults(PartialResults.NONE, Map.of());
  }

  /**
   * @param stageResults serialized, by partition index; null if there are none
   */
  record Factory<P extends Serializable, T>(
      View<T> view,
      Scan<P, T> scan,
      Query query,
      @Nullable Broadcast<byte[][]> stageResults,
      SparkExecutor.TaskScopeFactory scopes)
      implements PartitionReaderFactory {
    @Override
    @SuppressWarnings("unchecked")
    public PartitionReader<InternalRow> createReader(InputPartition inputPartition) {
      TaskScope scope = createScanScope(scopes);
      boolean skipsDeletedFiles = scan.getOptions().ignoresMissingFiles();
      if (inputPartition instanceof SplitPartition partition) {
        if (!partition.split.streamFiles().allMatch(StoredFile::isLocal)) {
          scope.access().markRemoteAccess();
        }
        ScanPlan<P, T> plan =
            view.planSplit(scan, query, new InlineExecutor(scope), partition.split);
        ScanCursor<P, T> cursor = plan.openCursor(scope, skipsDeletedFiles);
        return createReader(cursor, StatusColumn.collectStatuses(query, plan), scope);
      }
      Partition<P> partition = (Partition<P>) inputPartition;
      StageResults results =
          stageResults != null
              ? Serialized.deserialize(stageResults.value()[partition.index])
              : Objects.requireNonNullElse(partition.stageResults, StageResults.NONE);
      return createReader(
          new ScanCursor<>(scan, partition.input, results.states, scope, skipsDeletedFiles),
          results.statusesByPath,
          scope);
    }

    private RowReader<T> createReader(
        ScanCursor<P, T> cursor, Map<String, CheckpointStatus> statusesByPath, TaskScope scope) {
      return new RowReader<>(
          cursor,
          StatusColumn.selectColumns(view, query.columns(), statusesByPath),
          scope.access().metrics());
    }
  }

  private final ScanCursor<?, T> cursor;
  private final List<ViewColumn<T>> columns;
  private final Metrics metrics;
  private @Nullable InternalRow current;

  private RowReader(ScanCursor<?, T> cursor, List<ViewColumn<T>> columns, Metrics metrics) {
    this.cursor = cursor;
    this.metrics = metrics;
    this.columns = columns;
  }

  @Override
  public boolean next() {
    // The previous cell must be collectable while the next is read.
    current = null;
    ScanCursor.LazyRecord<T> record = cursor.next();
    current = record == null ? null : new LazyRow<>(record, columns);
    return current != null;
  }

  @Override
  public InternalRow get() {
    return Objects.requireNonNull(current);
  }

  @Override
  public CustomTaskMetric[] currentMetricsValues() {
    return SqlMetrics.toTaskMetrics(metrics.getValues());
  }

  @Override
  public void close() throws IOException {
    cursor.close();
  }

  @SuppressWarnings("serial")
  private static final class LazyRow<T> extends GenericInternalRow {
    private final ScanCursor.LazyRecord<T> record;
    private final List<ViewColumn<T>> columns;

    LazyRow(ScanCursor.LazyRecord<T> record, List<ViewColumn<T>> columns) {
      super(columns.size());
      this.record = record;
      this.columns = columns;
    }

    @Override
    public @Nullable Object genericGet(int ordinal) {
      Object[] values = values();
      if (values[ordinal] == null) {
        ViewColumn<T> column = columns.get(ordinal);
        values[ordinal] =
            SparkTypes.toSpark(
                column.getValue(
                    column.availability() == ViewColumn.Availability.VALUES
                        ? record.read()
                        : record.describe()));
      }
      return values[ordinal];
    }

    @Override
    public GenericInternalRow copy() {
      return new GenericInternalRow(
          IntStream.range(0, numFields()).mapToObj(this::genericGet).toArray());
    }
  }
}
