package io.tensorckpt.view;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.scan.InputSplit;
import io.tensorckpt.scan.InputSplitter;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.util.Lazy;
import io.tensorckpt.util.Metric;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;

/**
 * The lazy plan of a query whose tasks can plan for themselves. Its records are those of {@link
 * #getDriverPlan} and of each of {@link #getTaskSplits}.
 */
public final class QueryPlan<P extends Serializable, T> {
  private final View<T> view;
  private final Scan<P, T> scan;
  private final Query query;
  private final Executor executor;
  private final Supplier<InputSplit> input;
  private final Supplier<InputSplitter.Splits> splits;
  private final Supplier<ScanPlan<P, T>> wholePlan;
  private final Supplier<ScanPlan<P, T>> driverPlan;

  private QueryPlan(
      View<T> view, Scan<P, T> scan, Query query, Executor executor, Supplier<InputSplit> input) {
    this.view = view;
    this.scan = scan;
    this.query = query;
    this.executor = executor;
    this.input = input;
    splits = new Lazy<>(this::computeSplits);
    wholePlan = new Lazy<>(() -> view.planSplit(scan, query, executor, input.get()));
    driverPlan =
        new Lazy<>(() ->
            getTaskSplits().isEmpty()
                ? getWholePlan()
                : view.planSplit(scan, query, executor, splits.get().driverSplit()));
  }

  private QueryPlan(QueryPlan<P, T> other, Scan<P, T> scan) {
    this.view = other.view;
    this.scan = scan;
    this.query = other.query;
    this.executor = other.executor;
    this.input = other.input;
    splits = other.splits;
    wholePlan = new Lazy<>(() -> other.getWholePlan().withScan(scan));
    driverPlan = new Lazy<>(() -> other.getDriverPlan().withScan(scan));
  }

  /** Creates a plan, which lists no path until it is first used. */
  public static <T> QueryPlan<?, T> of(View<T> view, Query query, Executor executor) {
    Supplier<InputSplit> input =
        new Lazy<>(() ->
            measureTime(executor, () -> InputSplit.list(view.getOptions(), executor.access())));
    return new QueryPlan<>(
        view, view.createScan(Set.copyOf(query.columns())), query, executor, input);
  }

  /** Returns a plan that evaluates the same items with {@code other}. */
  public QueryPlan<P, T> withScan(Scan<P, T> other) {
    return new QueryPlan<>(this, other);
  }

  /** Returns a plan of the same listing, with more filters. */
  public QueryPlan<P, T> withFilters(List<? extends RowFilter> filters) {
    List<RowFilter> all = new ArrayList<>(query.filters());
    all.addAll(filters);
    return new QueryPlan<>(
        view, scan, new Query(query.columns(), all, query.limit()), executor, input);
  }

  public Scan<P, T> getScan() {
    return scan;
  }

  public Query getQuery() {
    return query;
  }

  /** Returns the input that tasks plan; an empty list if the driver plans all of it. */
  public List<InputSplit> getTaskSplits() {
    return splits.get().taskSplits();
  }

  public ScanPlan<P, T> getDriverPlan() {
    return driverPlan.get();
  }

  /** Returns a plan that holds every item on the driver, however many there are. */
  public ScanPlan<P, T> getWholePlan() {
    return wholePlan.get();
  }

  private InputSplitter.Splits computeSplits() {
    InputSplitter splitter =
        new InputSplitter(scan, input.get(), executor, view.createPathFilter(query));
    return measureTime(executor, splitter::computeSplits);
  }

  private static <R> R measureTime(Executor executor, Supplier<R> action) {
    long startTime = System.nanoTime();
    R result = action.get();
    executor.access().metrics().add(Metric.PLANNING_TIME, System.nanoTime() - startTime);
    return result;
  }
}
