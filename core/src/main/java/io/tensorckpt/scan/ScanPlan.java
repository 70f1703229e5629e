package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.util.Metric;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Plans and runs one scan. Every interface uses it: DataFrames, streams, the command and other
 * scans.
 */
public final class ScanPlan<P extends Serializable, T> {
  /** Folds records into a state that tasks return instead of the records. */
  public interface Reducer<T, S> extends Serializable {
    /** Returns the state of no records. */
    S createState();

    /** Adds {@code record} to {@code state}. */
    void add(S state, T record);
  }

  private record ReduceTask<P extends Serializable, T, S>(
      Scan<P, T> scan, TaskInput<P> input, PartialResults partialResults, Reducer<T, S> reducer)
      implements Task<S> {
    @Override
    public S run(TaskScope scope) throws IOException {
      S state = reducer.createState();
      try (ScanCursor<P, T> cursor = new ScanCursor<>(scan, input, partialResults, scope, false)) {
        for (var record = cursor.next(); record != null; record = cursor.next()) {
          reducer.add(state, record.read());
        }
      }
      return state;
    }

    @Override
    public String getJobName() {
      return scan instanceof DiffScan ? "compare tensors" : "scan tensors";
    }

    @Override
    public List<String> getPreferredHosts() {
      return input.hosts();
    }
  }

  private record ListReducer<T>() implements Reducer<T, List<T>> {
    @Override
    public List<T> createState() {
      return new ArrayList<>();
    }

    @Override
    public void add(List<T> records, T record) {
      records.add(record);
    }
  }

  private final Scan<P, T> scan;
  private final CheckpointFinder finder;
  private final Supplier<List<P>> planner;
  private @Nullable List<P> items;
  private @Nullable TaskPlanner<P> taskPlanner;
  private SharedStats sharedStats = new SharedStats();

  private ScanPlan(Scan<P, T> scan, CheckpointFinder finder, Supplier<List<P>> planner) {
    this.scan = scan;
    this.finder = finder;
    this.planner = planner;
  }

  public static <P extends Serializable, T> ScanPlan<P, T> of(
      Scan<P, T> scan, CheckpointFinder finder) {
    return of(scan, finder, null, Integer.MAX_VALUE);
  }

  /**
   * Creates a plan, which opens no file until it is first used.
   *
   * @param filter drops an item by its first record, as {@link Scan#describe} gives it; null for
   *     none
   * @param limit the most items to keep
   */
  public static <P extends Serializable, T> ScanPlan<P, T> of(
      Scan<P, T> scan, CheckpointFinder finder, @Nullable Predicate<T> filter, int limit) {
    return new ScanPlan<>(
        scan,
        finder,
        () -> {
          long startTime = System.nanoTime();
          List<P> kept = new ArrayList<>();
          scan.plan(
              finder,
              item -> {
                if (kept.size() < limit
                    && (filter == null
                        || scan.getRecordCount(item) == Scan.UNKNOWN_COUNT
                        || filter.test(scan.describe(item, 0)))) {
                  kept.add(item);
                } else {
                  finder.getAccess().metrics().add(Metric.TENSORS_PRUNED, 1);
                }
              });
          finder.getAccess().metrics().add(Metric.PLANNING_TIME, System.nanoTime() - startTime);
          return kept;
        });
  }

  /** Returns a plan that evaluates the same items with {@code other}. */
  public ScanPlan<P, T> withScan(Scan<P, T> other) {
    return new ScanPlan<>(other, finder, this::getItems);
  }

  /**
   * Lets this diff compute the statistics that {@code statsPlan} needs, from the bytes that it
   * reads anyway. Call it before either runs, and run this plan first.
   */
  public <Q extends Serializable> void shareReadsWith(ScanPlan<Q, TensorStats> statsPlan) {
    statsPlan.listAggregators().forEach(sharedStats::request);
    statsPlan.sharedStats = sharedStats;
  }

  SharedStats getSharedStats() {
    return sharedStats;
  }

  List<@Nullable Aggregator<?>> listAggregators() {
    return getItems().stream().<@Nullable Aggregator<?>>map(scan::createAggregator).toList();
  }

  public CheckpointFinder getFinder() {
    return finder;
  }

  public Scan<P, T> getScan() {
    return scan;
  }

  public synchronized List<P> getItems() {
    if (items == null) {
      items = planner.get();
    }
    return items;
  }

  /** Returns the number of records, if planning can tell it. */
  public OptionalLong getRecordCount() {
    long count = getItems().stream().mapToLong(scan::getRecordCount).sum();
    return count < 0 ? OptionalLong.empty() : OptionalLong.of(count);
  }

  public long getInputBytes() {
    return scan.readsValues() ? getItems().stream().mapToLong(scan::getInputBytes).sum() : 0;
  }

  public List<TaskInput<P>> getTaskInputs() {
    return getTaskPlanner().getTaskInputs();
  }

  /** Returns the first record of each item of a task, from the headers alone. */
  public Stream<T> describeTask(int taskIndex) {
    return getTaskInputs().get(taskIndex).items().stream().map(item -> scan.describe(item, 0));
  }

  /**
   * Runs the jobs that must precede the tasks, and returns one result for each of {@link
   * #getTaskInputs}.
   */
  public List<PartialResults> runPartialStage() {
    if (scan instanceof DerivedScan<?> derived && !getItems().isEmpty()) {
      return List.of(DerivedScan.toPartialResults(derived.computeRecords(finder)));
    }
    try {
      return getTaskPlanner().runPartialAggregation();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /**
   * Runs the partial stage, and returns a cursor over the records of all tasks, for a caller that
   * is itself a task.
   */
  public ScanCursor<P, T> openCursor(TaskScope scope, boolean skipsDeletedFiles) {
    List<P> allItems = new ArrayList<>();
    Map<Integer, Serializable> statesByItem = new HashMap<>();
    Iterator<PartialResults> results = runPartialStage().iterator();
    for (TaskInput<P> input : getTaskInputs()) {
      results
          .next()
          .statesByItem()
          .forEach((index, state) -> statesByItem.put(allItems.size() + index, state));
      allItems.addAll(input.items());
    }
    return new ScanCursor<>(
        scan,
        new TaskInput<>(allItems, List.of()),
        new PartialResults(statesByItem),
        scope,
        skipsDeletedFiles);
  }

  /**
   * Runs the scan, and passes each record to {@code action}, in order and on the calling thread.
   */
  @SuppressWarnings("unchecked")
  public void forEach(Consumer<? super T> action) {
    if (scan instanceof DerivedScan<?> derived) {
      ((List<T>) derived.computeRecords(finder)).forEach(action);
    } else {
      reduce(new ListReducer<>(), records -> records.forEach(action));
    }
  }

  /**
   * Runs the scan, and passes each task's state to {@code action}, in order and on the calling
   * thread.
   */
  public <S> void reduce(Reducer<T, S> reducer, Consumer<S> action) {
    if (!scan.readsValues()) {
      for (P item : getItems()) {
        S state = reducer.createState();
        for (int index = 0; index < scan.getRecordCount(item); index++) {
          reducer.add(state, scan.describe(item, index));
        }
        action.accept(state);
      }
      return;
    }
    List<TaskInput<P>> inputs = getTaskInputs();
    List<PartialResults> partialResults = runPartialStage();
    List<ReduceTask<P, T, S>> tasks =
        IntStream.range(0, inputs.size())
            .mapToObj(i -> new ReduceTask<>(scan, inputs.get(i), partialResults.get(i), reducer))
            .toList();
    try {
      for (List<ReduceTask<P, T, S>> wave :
          Batches.partitionBySize(
              tasks,
              task -> estimateResultBytes(task.input),
              PartialAggregation.MAX_RESULT_BYTES)) {
        finder.getExecutor().run(wave, action);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private long estimateResultBytes(TaskInput<P> input) {
    return scan.estimateRecordBytes()
        * input.items().stream().mapToLong(scan::getRecordCount).sum();
  }

  private synchronized TaskPlanner<P> getTaskPlanner() {
    if (taskPlanner == null) {
      taskPlanner = new TaskPlanner<>(scan, getItems(), finder.getExecutor(), sharedStats);
    }
    return taskPlanner;
  }
}
