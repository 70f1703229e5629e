package io.tensorckpt.spark.scan;

import io.tensorckpt.io.Urls;
import io.tensorckpt.option.Option;
import io.tensorckpt.scan.DerivedScan;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.scan.PartialResults;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.streaming.Backlog;
import io.tensorckpt.streaming.DirectoryPoller;
import io.tensorckpt.streaming.StreamOffset;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.view.FindingsView;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.RelativesView;
import io.tensorckpt.view.SummaryView;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewType;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.connector.read.streaming.Offset;
import org.apache.spark.sql.connector.read.streaming.ReadLimit;
import org.apache.spark.sql.connector.read.streaming.ReportsSourceMetrics;
import org.apache.spark.sql.connector.read.streaming.SupportsTriggerAvailableNow;
import org.jspecify.annotations.Nullable;

/** Emits the rows of each checkpoint once, when it is complete. */
final class CheckpointStream<T>
    implements MicroBatchStream, SupportsTriggerAvailableNow, ReportsSourceMetrics {
  private static final System.Logger LOG = System.getLogger("io.tensorckpt");

  private static final class SparkOffset extends Offset {
    final StreamOffset offset;
    private final String json;

    SparkOffset(StreamOffset offset) {
      this.offset = offset;
      json = offset.toJson();
    }

    @Override
    public String json() {
      return json;
    }
  }

  /** Stands for maxFilesPerTrigger and maxBytesPerTrigger, which the poller applies. */
  private enum BatchLimit implements ReadLimit {
    FROM_OPTIONS
  }

  private final View<T> view;
  private final Query query;
  private final SparkExecutor executor;
  private final boolean isAudit;
  private final DirectoryPoller limitedPoller;
  private final DirectoryPoller unlimitedPoller;
  private long remainingPolls = Long.MAX_VALUE;
  private volatile @Nullable Backlog backlog;

  /**
   * The start and end of the batch that {@link #partitions} holds. Spark asks for them more than
   * once.
   */
  private List<Offset> plannedRange = List.of();

  private InputPartition[] partitions = {};

  CheckpointStream(View<T> view, Query query, SparkExecutor executor) {
    if (view instanceof RelativesView) {
      throw new IllegalArgumentException(
          "view=relatives cannot be streamed, because a batch would not be compared with earlier"
              + " ones. Stream view=stats with sketch=256 to a table, and find relatives in that");
    }
    if (view.getOptions().find(Option.PATHS_TABLE).isPresent()
        || view.getOptions().hasPairsTable()) {
      throw new IllegalArgumentException(
          "a stream cannot have the option pathsTable or pairsTable; load the rows of each batch in foreachBatch");
    } else if (view.getOptions().loaded().paths().isEmpty()) {
      throw new IllegalArgumentException("a stream needs a path to load");
    }
    this.view = view;
    this.query = query;
    this.executor = executor;
    isAudit = view instanceof FindingsView || view instanceof SummaryView;
    limitedPoller = new DirectoryPoller(view.getOptions(), isAudit, executor);
    unlimitedPoller =
        new DirectoryPoller(view.getOptions().withoutBatchLimits(), isAudit, executor);
  }

  @Override
  public Offset initialOffset() {
    return new SparkOffset(StreamOffset.START);
  }

  @Override
  public Offset deserializeOffset(String json) {
    return new SparkOffset(StreamOffset.parse(json));
  }

  private StreamOffset toStreamOffset(Offset offset) {
    return ((SparkOffset)
            (offset instanceof SparkOffset ? offset : deserializeOffset(offset.json())))
        .offset;
  }

  @Override
  public ReadLimit getDefaultReadLimit() {
    return view.getOptions().find(Option.MAX_FILES_PER_TRIGGER).isPresent()
            || view.getOptions().find(Option.MAX_BYTES_PER_TRIGGER).isPresent()
        ? BatchLimit.FROM_OPTIONS
        : ReadLimit.allAvailable();
  }

  @Override
  public void prepareForTriggerAvailableNow() {
    remainingPolls = 1;
  }

  @Override
  public Offset latestOffset(Offset start, ReadLimit limit) {
    if ((backlog == null || backlog.isEmpty()) && remainingPolls-- <= 0) {
      return start;
    }
    StreamOffset startOffset = toStreamOffset(start);
    // Trigger.Once runs a single batch, so Spark overrides the default limit for it.
    DirectoryPoller poller = limit == BatchLimit.FROM_OPTIONS ? limitedPoller : unlimitedPoller;
    DirectoryPoller.Batch batch = poller.poll(startOffset);
    backlog = batch.backlog();
    batch.warnings().forEach(CheckpointStream::logWarning);
    return batch.end().equals(startOffset) ? start : new SparkOffset(batch.end());
  }

  /** Reports the complete checkpoints that the limits of a batch have deferred. */
  @Override
  public Map<String, String> metrics(Optional<Offset> latestConsumedOffset) {
    Backlog current = backlog;
    return current == null
        ? Map.of()
        : Map.of(
            "numCheckpointsOutstanding", Long.toString(current.getCheckpointCount()),
            "numFilesOutstanding", Long.toString(current.getFileCount()),
            "numBytesOutstanding", Long.toString(current.getBytes()));
  }

  private static void logWarning(String message) {
    LOG.log(System.Logger.Level.WARNING, Formatting.escapeControlCharacters(message));
  }

  @Override
  public Offset latestOffset() {
    throw new UnsupportedOperationException("the next offset depends on the previous one");
  }

  @Override
  public synchronized InputPartition[] planInputPartitions(Offset start, Offset end) {
    if (!plannedRange.equals(List.of(start, end))) {
      StreamOffset endOffset = toStreamOffset(end);
      StreamOffset startOffset = toStreamOffset(start);
      MicroBatchFiles files = DirectoryPoller.getBatchFiles(startOffset, endOffset);
      ScanPlan<?, T> plan = view.planQuery(query, executor, files);
      if (isAudit) {
        // The records come from the offset, because their files may have been deleted.
        PartialResults records =
            DerivedScan.toPartialResults(
                view instanceof FindingsView ? endOffset.findings() : endOffset.summaries());
        partitions = createPartitions(plan, List.of(records));
      } else if (endOffset.batchCheckpoints().isEmpty()
          && startOffset.seen().containsAll(endOffset.seen())) {
        // Only the pending checkpoints changed.
        partitions = new InputPartition[0];
      } else {
        partitions = createPartitions(plan, plan.runPartialStage());
        files
            .deletedCheckpoints()
            .get()
            .forEach(failure -> logWarning(String.valueOf(failure.getMessage())));
      }
      plannedRange = List.of(start, end);
    }
    return partitions;
  }

  private InputPartition[] createPartitions(ScanPlan<?, T> plan, List<PartialResults> states) {
    if (isAudit && query.columns().contains(StatusColumn.NAME)) {
      plan.getFinder().findAll(plan.getFinder().getOptions().loaded());
    }
    List<RowReader.StageResults> results = StatusColumn.addStatuses(states, view, query, plan);
    return IntStream.range(0, plan.getTaskInputs().size())
        .mapToObj(i -> new RowReader.Partition<>(i, plan.getTaskInputs().get(i), results.get(i)))
        .toArray(InputPartition[]::new);
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    // After a restart, this may be called before any listing has shown where the files are.
    executor.access().markRemoteAccess();
    return new RowReader.Factory<>(
        view,
        view.createScan(Set.copyOf(query.columns())),
        query,
        null,
        executor.getScopeFactory());
  }

  @Override
  public void commit(Offset end) {}

  @Override
  public void stop() {}

  @Override
  public String toString() {
    return "tensorckpt "
        + ViewType.of(view.getOptions())
        + " of "
        + Urls.redactPaths(view.getOptions().loaded().paths());
  }
}
