package io.tensorckpt.audit;

import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DiffScan;
import io.tensorckpt.scan.RunPlanner;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.TensorDiff;

/** Computes the history of the steps that the option {@code modifiedAfter} excludes. */
final class EarlierSteps implements ScanPlan.Reducer<TensorDiff, RunChecks> {
  private static final long serialVersionUID = 1;

  /** Returns {@code known} if no step is excluded. The excluded steps' findings are discarded. */
  static RunHistories loadHistories(CheckpointFinder finder, RunHistories known) {
    return RunPlanner.createHistoryFinder(finder)
        .map(earlier -> {
          RunChecks checks = new RunChecks();
          ScanPlan.of(
                  new DiffScan(
                      earlier.getOptions(), DiffScan.Request.forAudit(earlier.getOptions())),
                  earlier)
              .reduce(new EarlierSteps(), checks::merge);
          return checks.finish(known, finding -> {});
        })
        .orElse(known);
  }

  @Override
  public RunChecks createState() {
    return new RunChecks();
  }

  @Override
  public void add(RunChecks state, TensorDiff record) {
    state.add(record);
  }
}
