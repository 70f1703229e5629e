package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.CrcAccumulator;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.LocalityCounter;
import io.tensorckpt.option.OnError;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * The partial aggregation stage. It aggregates large tensors in segments, in jobs that precede the
 * scan's tasks. A Spark data source cannot shuffle, so the driver merges the states.
 */
final class PartialAggregation {
  /** Well below Spark's default limit on the results of one job. */
  static final long MAX_RESULT_BYTES = 256 << 20;

  /** One tensor's states, merged as they arrive. */
  private static final class Job<S extends Serializable> {
    final Aggregator<S> aggregator;
    final Consumer<Serializable> resultConsumer;
    final CrcAccumulator checksums = new CrcAccumulator();
    private @Nullable Serializable mergedState;

    Job(Aggregator<S> aggregator, Consumer<Serializable> resultConsumer) {
      this.aggregator = aggregator;
      this.resultConsumer = resultConsumer;
    }

    @SuppressWarnings("unchecked")
    void add(int segment, Serializable state) {
      if (!(mergedState instanceof FileReadException)) {
        mergedState =
            mergedState == null || state instanceof FileReadException
                ? state
                : aggregator.merge((S) mergedState, (S) state);
      }
      if (segment == aggregator.getSegmentCount() - 1) {
        Serializable finalState = Objects.requireNonNull(mergedState);
        resultConsumer.accept(
            finalState instanceof FileReadException
                ? finalState
                : aggregator.finish((S) finalState));
        mergedState = null;
      }
    }
  }

  private record Segment(Aggregator<?> aggregator, int jobIndex, int index)
      implements Serializable {}

  /** The state of one segment, or a {@link FileReadException}. */
  private record SegmentResult(int job, int index, Serializable state, CrcAccumulator checksums)
      implements Serializable {}

  private record AggregateTask(
      List<Segment> segments, List<String> getPreferredHosts, OnError onError)
      implements Task<List<SegmentResult>> {
    @Override
    public List<SegmentResult> run(TaskScope scope) throws IOException {
      List<SegmentResult> results = new ArrayList<>();
      try (TaskReader reader = new TaskReader(scope, onError)) {
        segments.forEach(
            segment -> segment.aggregator.collectSegmentRanges(segment.index, reader.getSession()));
        for (Segment segment : segments) {
          Serializable state =
              reader.<Serializable>read(
                  session -> segment.aggregator.aggregateSegment(session, segment.index),
                  failure -> failure);
          SegmentResult previous = results.isEmpty() ? null : results.get(results.size() - 1);
          if (previous != null && previous.job == segment.jobIndex) {
            transferCounts(segment.aggregator, previous.state, state);
          }
          results.add(
              new SegmentResult(
                  segment.jobIndex, segment.index, state, reader.getSession().checksums().drain()));
        }
      }
      return results;
    }

    @SuppressWarnings("unchecked")
    private static <S extends Serializable> void transferCounts(
        Aggregator<S> aggregator, Serializable earlier, Serializable later) {
      if (!(earlier instanceof FileReadException || later instanceof FileReadException)) {
        aggregator.transferCounts((S) earlier, (S) later);
      }
    }

    long estimateResultBytes() {
      Map<Integer, Long> byJob = new HashMap<>();
      segments.forEach(
          segment -> byJob.put(segment.jobIndex, segment.aggregator.estimateStateBytes()));
      return byJob.values().stream().mapToLong(Long::longValue).sum();
    }
  }

  private final Executor executor;
  private final TaskPacker packer;
  private final OnError onError;
  private final List<Job<?>> jobs = new ArrayList<>();
  private final List<Segment> segments = new ArrayList<>();
  private final List<Long> costs = new ArrayList<>();

  PartialAggregation(Executor executor, TaskPacker packer, OnError onError) {
    this.executor = executor;
    this.packer = packer;
    this.onError = onError;
  }

  /**
   * @param resultConsumer receives the merged state, or a {@link FileReadException}
   */
  void add(Aggregator<?> aggregator, long bytes, Consumer<Serializable> resultConsumer) {
    for (int index = 0; index < aggregator.getSegmentCount(); index++) {
      segments.add(new Segment(aggregator, jobs.size(), index));
      costs.add(bytes / aggregator.getSegmentCount());
    }
    jobs.add(new Job<>(aggregator, resultConsumer));
  }

  /** Runs the jobs. Call it once. */
  void run() throws IOException {
    List<AggregateTask> tasks = new ArrayList<>();
    for (TaskPacker.Span span :
        packer.pack(costs.stream().mapToLong(Long::longValue).toArray(), index -> null)) {
      List<Segment> taskSegments = new ArrayList<>(segments.subList(span.from(), span.to()));
      LocalityCounter locality = new LocalityCounter();
      taskSegments.forEach(
          segment -> segment.aggregator.collectSegmentRanges(segment.index, locality));
      tasks.add(new AggregateTask(taskSegments, locality.getPreferredHosts(), onError));
    }
    for (List<AggregateTask> wave :
        Batches.partitionBySize(tasks, AggregateTask::estimateResultBytes, MAX_RESULT_BYTES)) {
      executor.run(wave, results -> results.forEach(this::merge));
    }
  }

  private void merge(SegmentResult result) {
    Job<?> job = jobs.get(result.job);
    Serializable state = result.state;
    try {
      job.checksums.merge(result.checksums);
    } catch (FileReadException failure) {
      if (onError.shouldFail(failure)) {
        throw failure;
      }
      state = failure;
    }
    job.add(result.index, state);
  }
}
