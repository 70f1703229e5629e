package io.tensorckpt.spark.scan;

import io.tensorckpt.io.Urls;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.DataScan;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.TaskInput;
import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.exec.SqlMetrics;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.Metric;
import io.tensorckpt.util.Metrics;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.QueryPlan;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewType;
import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.SupportsReportStatistics;
import org.apache.spark.sql.connector.read.SupportsRuntimeV2Filtering;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.types.StructType;

/** Presents a view's {@link QueryPlan} to Spark. */
public final class TensorScan<P extends Serializable, T>
    implements Batch, SupportsReportStatistics, SupportsRuntimeV2Filtering {
  /** An upper estimate for a column other than {@code data}. */
  private static final int COLUMN_BYTES = 48;

  private static final int MAX_PRINTED_PATH_COUNT = 10;

  /** Below this mean tensor size, passing the bytes is faster than passing a descriptor. */
  private static final long MIN_DESCRIPTOR_TENSOR_BYTES = 512 << 10;

  private static final long MIN_BROADCAST_DESCRIPTOR_TENSOR_BYTES = 16 << 10;

  /** What the column {@code data} holds. */
  private enum CellContent {
    BYTES(""),
    PREVIEW(" (a preview of data)"),
    DESCRIPTOR(" (by the functions)");

    final String planSuffix;

    CellContent(String planSuffix) {
      this.planSuffix = planSuffix;
    }
  }

  private final View<T> view;
  private final Query query;
  private final Map<String, String> options;
  private final SparkExecutor executor;
  private final CellContent cellContent;

  /** A runtime filter replaces it. */
  private volatile QueryPlan<P, T> plan;

  /** If set, each micro-batch has its own plan, and {@link #plan} is never evaluated. */
  private volatile boolean isStream;

  private TensorScan(
      View<T> view,
      Map<String, String> options,
      Query query,
      SparkExecutor executor,
      QueryPlan<P, T> plan,
      CellContent cellContent) {
    this.view = view;
    this.options = options;
    this.query = query;
    this.executor = executor;
    this.plan = plan;
    this.cellContent = cellContent;
  }

  /**
   * @param options as the user gave them, including credentials
   */
  static <T> TensorScan<?, T> of(View<T> view, Map<String, String> options, Query query) {
    SparkExecutor executor = new SparkExecutor(SparkSession.active(), options);
    return new TensorScan<>(
        view, options, query, executor, QueryPlan.of(view, query, executor), CellContent.BYTES);
  }

  /**
   * Returns a scan with only the first {@code bytes} of {@code data}, or this if that changes
   * nothing.
   */
  public TensorScan<?, ?> toPreview(int bytes) {
    return returnsWholeCells()
        ? withDataScan(CellContent.PREVIEW, scan -> scan.withPrefixOnly(bytes))
        : this;
  }

  /**
   * Returns a scan with each tensor's descriptor as its {@code data}, or this if that would be
   * slower.
   *
   * @param isBroadcast whether each row may be passed to the functions many times
   */
  public TensorScan<?, ?> toDescriptors(boolean isBroadcast) {
    long minMeanBytes =
        isBroadcast ? MIN_BROADCAST_DESCRIPTOR_TENSOR_BYTES : MIN_DESCRIPTOR_TENSOR_BYTES;
    boolean isFaster =
        returnsWholeCells()
            && !isPlannedByTasks()
            // Only the scan can turn a read failure into a row, and only it reads ahead.
            && view.getOptions().onError() == OnError.FAIL
            && findTensorRows().orElseThrow().stream()
                .map(TensorRow::tensor)
                .filter(Objects::nonNull)
                .allMatch(tensor ->
                    (isBroadcast || tensor.data().isLocal())
                        && tensor.data().supportsRandomAccess())
            && plan.getWholePlan().getInputBytes()
                > minMeanBytes * plan.getWholePlan().getItems().size();
    if (!isFaster) {
      return this;
    }
    SparkExecutor.TaskScopeFactory scopes = executor.getScopeFactory();
    return withDataScan(
        CellContent.DESCRIPTOR,
        scan -> scan.withEncoder(tensor -> Serialized.serialize(new StoredTensor(tensor, scopes))));
  }

  /** Returns whether the query reads tensor values. */
  public boolean readsValues() {
    return plan.getScan().readsValues();
  }

  public boolean returnsDescriptors() {
    return cellContent == CellContent.DESCRIPTOR;
  }

  private boolean returnsWholeCells() {
    return plan.getScan() instanceof DataScan
        && cellContent == CellContent.BYTES
        && !isStream
        && readsValues();
  }

  @SuppressWarnings("unchecked")
  private TensorScan<P, T> withDataScan(CellContent content, UnaryOperator<DataScan> change) {
    return new TensorScan<>(
        view,
        options,
        query,
        executor,
        plan.withScan((Scan<P, T>) change.apply((DataScan) plan.getScan())),
        content);
  }

  /** Returns whether the driver has only the listing of some checkpoints, and not their tensors. */
  public boolean isPlannedByTasks() {
    return !plan.getTaskSplits().isEmpty();
  }

  /** Returns the rows, if they are tensors or chunks. It plans all of them on the driver. */
  public Optional<List<TensorRow>> findTensorRows() {
    return plan.getScan() instanceof DataScan
        ? Optional.of(plan.getWholePlan().getItems().stream().map(TensorRow.class::cast).toList())
        : Optional.empty();
  }

  @Override
  public StructType readSchema() {
    return SparkTypes.toSchema(StatusColumn.selectColumns(view, query.columns(), Map.of()));
  }

  @Override
  public String description() {
    ReadOptions read = view.getOptions();
    if (isStream) {
      return "tensorckpt stream of " + formatPaths(read.loaded().paths());
    }
    OptionalLong rowCount = findRowCount();
    String size =
        rowCount.isEmpty()
            ? (isPlannedByTasks()
                ? "planned by " + Formatting.formatCount(plan.getTaskSplits().size(), "task")
                : "computed when the query runs")
            : rowCount.getAsLong()
                + " rows, "
                + Formatting.formatBytes(plan.getWholePlan().getInputBytes())
                + " to read";
    return "tensorckpt %s of %s%s: %s%s, %s"
        .formatted(
            ViewType.of(read),
            formatPaths(read.loaded().paths()),
            read.base() == null ? "" : " against " + formatPaths(read.base().paths()),
            size,
            cellContent.planSuffix,
            query);
  }

  private static String formatPaths(List<String> paths) {
    return paths.size() > MAX_PRINTED_PATH_COUNT
        ? Formatting.formatCount(paths.size(), "path")
        : Urls.redactPaths(paths).toString();
  }

  private OptionalLong findRowCount() {
    return isStream || isPlannedByTasks()
        ? OptionalLong.empty()
        : plan.getWholePlan().getRecordCount();
  }

  @Override
  public NamedReference[] filterAttributes() {
    return view.getPathColumns().stream()
        .filter(query.columns()::contains)
        .map(name -> Expressions.column("`" + name + "`"))
        .toArray(NamedReference[]::new);
  }

  /** Spark then asks for the partitions again. */
  @Override
  public void filter(Predicate[] predicates) {
    List<RuntimeFilter> filters =
        Arrays.stream(predicates).map(RuntimeFilter::of).flatMap(Optional::stream).toList();
    if (!filters.isEmpty()) {
      plan = plan.withFilters(filters);
    }
  }

  @Override
  public Statistics estimateStatistics() {
    OptionalLong rowCount = findRowCount();
    OptionalLong size =
        rowCount.isEmpty() ? rowCount : OptionalLong.of(estimateBytes(rowCount.getAsLong()));
    return new Statistics() {
      @Override
      public OptionalLong sizeInBytes() {
        return size;
      }

      @Override
      public OptionalLong numRows() {
        return rowCount;
      }
    };
  }

  private long estimateBytes(long rowCount) {
    long histogramBytes = (long) Long.BYTES * view.getOptions().get(Option.HISTOGRAM);
    return rowCount * (COLUMN_BYTES * (query.columns().size() + 1L) + histogramBytes)
        + (plan.getScan().returnsTensorData() ? plan.getWholePlan().getInputBytes() : 0);
  }

  @Override
  public CustomMetric[] supportedCustomMetrics() {
    return SqlMetrics.declareMetrics(
        Arrays.stream(Metric.values()).filter(it -> !it.isWriteOnly()));
  }

  /** Reports the work of planning and of the jobs before the tasks; in a stream, once a batch. */
  @Override
  public CustomTaskMetric[] reportDriverMetrics() {
    Metrics metrics = executor.access().metrics();
    return SqlMetrics.toTaskMetrics(isStream ? metrics.drainValues() : metrics.getValues());
  }

  @Override
  public Batch toBatch() {
    return this;
  }

  @Override
  public MicroBatchStream toMicroBatchStream(String checkpointLocation) {
    isStream = true;
    return new CheckpointStream<>(view, query, executor);
  }

  /** Without this override, Spark would create the reader factory to explain a query. */
  @Override
  public ColumnarSupportMode columnarSupportMode() {
    return ColumnarSupportMode.UNSUPPORTED;
  }

  /** Spark calls this during planning, so it uses headers only. */
  @Override
  public InputPartition[] planInputPartitions() {
    List<TaskInput<P>> inputs = plan.getDriverPlan().getTaskInputs();
    return Stream.<InputPartition>concat(
            IntStream.range(0, inputs.size())
                .mapToObj(i -> new RowReader.Partition<>(i, inputs.get(i), null)),
            plan.getTaskSplits().stream().map(RowReader.SplitPartition::new))
        .toArray(InputPartition[]::new);
  }

  /**
   * This is the only call that Spark makes to a batch source at execution, so the partial stage
   * runs here.
   */
  @Override
  public PartitionReaderFactory createReaderFactory() {
    ScanPlan<P, T> driverPlan = plan.getDriverPlan();
    List<RowReader.StageResults> results =
        StatusColumn.addStatuses(driverPlan.runPartialStage(), view, query, driverPlan);
    boolean isEmpty = results.stream().allMatch(RowReader.StageResults.NONE::equals);
    return new RowReader.Factory<>(
        view,
        plan.getScan(),
        plan.getQuery(),
        isEmpty
            ? null
            : executor.broadcast(
                results.stream().map(Serialized::serialize).toArray(byte[][]::new)),
        executor.getScopeFactory());
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof TensorScan<?, ?> scan
        && options.equals(scan.options)
        && query.equals(scan.query)
        && cellContent == scan.cellContent;
  }

  @Override
  public int hashCode() {
    return Objects.hash(query, cellContent);
  }
}
