package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.MultiDiffAggregator;
import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.ReadOptions;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Aggregates the diffs and the statistics of a run ahead of their own scans, so that a {@link
 * DigestScan} can hash the steps' files in the same read.
 */
public final class RunScan extends Scan<RunScan.Job, RunScan.Output> {
  private static final long serialVersionUID = 1;

  /** One task reads the steps of this many diffs. The next task reads the last of them again. */
  private static final int MAX_DIFFS_PER_TASK = 14;

  record Job(int index, Aggregator<?> aggregator, long inputBytes) implements Serializable {}

  /** A null {@code state} leaves the job to the later scans, which report its failure. */
  record Output(int index, @Nullable Serializable state) implements Serializable {}

  private final transient List<Job> jobs = new ArrayList<>();
  private final transient List<Consumer<Serializable>> consumersByJob = new ArrayList<>();

  private RunScan(ReadOptions options) {
    super(options);
  }

  /**
   * Computes the digests of {@code requests}, and the states that the two plans then use.
   *
   * @param diffPlan has not run yet, and {@linkplain ScanPlan#shareReadsWith shares its reads} with
   *     {@code statsPlan}
   */
  public static void run(
      ScanPlan<?, ?> diffPlan,
      ScanPlan<?, TensorStats> statsPlan,
      List<DigestScan.Request> requests,
      Consumer<DigestScan.Result> results) {
    RunScan scan = new RunScan(statsPlan.getScan().options);
    SharedStats states = diffPlan.getSharedStats();
    scan.addDiffs(diffPlan.listAggregators(), states);
    scan.addStats(statsPlan.listAggregators(), states);
    DigestScan.forEach(
        ScanPlan.of(scan, statsPlan.getFinder()),
        requests,
        output -> {
          if (output.state != null) {
            scan.consumersByJob.get(output.index).accept(output.state);
          }
        },
        results);
    states.markChecksumsVerified();
  }

  private void addDiffs(List<@Nullable Aggregator<?>> aggregators, SharedStats states) {
    List<DiffGroups.Member> candidates = new ArrayList<>();
    for (int i = 0; i < aggregators.size(); i++) {
      if (aggregators.get(i) instanceof DiffAggregator diff && MultiDiffAggregator.supports(diff)) {
        candidates.add(new DiffGroups.Member(i, diff));
      }
    }
    for (List<DiffGroups.Member> members : DiffGroups.partition(candidates, MAX_DIFFS_PER_TASK)) {
      List<DiffAggregator> diffs = members.stream().map(DiffGroups.Member::diff).toList();
      MultiDiffAggregator aggregator = new MultiDiffAggregator(diffs, states.assignTo(diffs));
      addJob(
          aggregator,
          aggregator.getInputBytes(),
          state -> {
            MultiDiffAggregator.State shared = (MultiDiffAggregator.State) state;
            for (int i = 0; i < members.size(); i++) {
              states.putComparison(members.get(i).diff(), shared.comparisons()[i]);
            }
            states.putStates(aggregator.getStats(), shared.stats());
          });
    }
  }

  /** Adds the statistics that no diff computes, such as those of an optimizer's state. */
  private void addStats(List<@Nullable Aggregator<?>> aggregators, SharedStats states) {
    for (Aggregator<?> aggregator : aggregators) {
      if (aggregator instanceof StatsAggregator stats && !states.isAssigned(stats)) {
        addJob(
            stats,
            stats.tensor().data().length(),
            state -> states.putStates(List.of(stats), (StatsAggregator.State) state));
      }
    }
  }

  private void addJob(Aggregator<?> aggregator, long inputBytes, Consumer<Serializable> consumer) {
    jobs.add(new Job(jobs.size(), aggregator, inputBytes));
    consumersByJob.add(consumer);
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Job> items) {
    jobs.forEach(items);
  }

  @Override
  protected Output describe(Job job, int recordIndex) {
    return new Output(job.index, null);
  }

  @Override
  protected Output describeFailure(Job job, Failure failure) {
    return describe(job, 0);
  }

  @Override
  public boolean readsValues() {
    return true;
  }

  @Override
  protected long getInputBytes(Job job) {
    return job.inputBytes;
  }

  @Override
  protected long estimateRecordBytes() {
    return MAX_DIFFS_PER_TASK * super.estimateRecordBytes();
  }

  @Override
  protected Aggregator<?> createAggregator(Job job) {
    return job.aggregator;
  }

  @Override
  protected List<Output> evaluate(Job job, ReadSession session, @Nullable Serializable state) {
    return List.of(
        new Output(job.index, state == null ? job.aggregator.aggregateAll(session) : state));
  }
}
