package io.tensorckpt.audit;

import io.tensorckpt.manifest.TrustedKey;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DiffScan;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.StatsScan;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.scan.TensorStats;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * Runs the scans and checks for checkpoints, runs or pairs. The views, streams and the command all
 * use it. An instance runs once.
 */
public final class Auditor {
  /**
   * A scan that the caller needs too. The auditor runs it, and reuses its records unless they are
   * slices.
   */
  public record Observer<T>(ScanPlan<?, T> plan, Consumer<T> consumer) {}

  private record StateReducer<T extends TensorRecord>() implements ScanPlan.Reducer<T, AuditState> {
    @Override
    public AuditState createState() {
      return new AuditState();
    }

    @Override
    public void add(AuditState state, T record) {
      state.add(record);
    }
  }

  private final CheckpointFinder finder;
  private final ReadOptions options;
  private final @Nullable Future<TrustedKey> key;
  private final AuditState state = new AuditState();
  private final ScanPlan<?, TensorStats> statsPlan;

  public Auditor(CheckpointFinder finder) {
    this.finder = finder;
    this.options = finder.getOptions();
    FileAudit.validateOptions(options);
    key = FileAudit.loadKey(options, finder.getAccess());
    statsPlan = ScanPlan.of(new StatsScan(options, InScanChecks.AUDIT_REQUEST), finder);
  }

  /**
   * Audits what the options name. For checkpoints and runs, tasks return partial states, not a
   * record for each tensor.
   *
   * @param histories those of the previous batch of a stream
   */
  public AuditResult audit(RunHistories histories) {
    return options.get(Option.CONSECUTIVE) || options.base() != null
        ? auditDiff(null, histories)
        : auditCheckpoints(null);
  }

  /**
   * Audits checkpoints. The observer's scan must have {@link InScanChecks#ALL}, unless it has an
   * axis.
   */
  public AuditResult auditCheckpoints(@Nullable Observer<TensorStats> observer) {
    // A scan that is planned before the files are discovered reads archives as they are listed.
    (observer == null ? statsPlan : observer.plan).getItems();
    return addStatsAndFinish(observer, new FileAudit(finder, key), RunHistories.EMPTY);
  }

  /** Audits runs if the option {@code consecutive} is set, and otherwise pairs. */
  public AuditResult auditDiff(@Nullable Observer<TensorDiff> observer, RunHistories histories) {
    ScanPlan<?, TensorDiff> plan =
        ScanPlan.of(new DiffScan(options, DiffScan.Request.forAudit(options)), finder);
    if (!options.get(Option.CONSECUTIVE)) {
      PairAudit pairs = new PairAudit();
      if (!runObserver(observer, pairs::add, ScanPlan::forEach)) {
        plan.forEach(pairs::add);
      }
      return pairs.finish();
    }
    FileAudit files = new FileAudit(finder, key);
    ScanPlan<?, TensorDiff> diffPlan =
        observer != null && options.find(Option.AXIS).isEmpty() ? observer.plan : plan;
    diffPlan.shareReadsWith(statsPlan);
    files.readRemoteRun(diffPlan, statsPlan);
    if (!runObserver(observer, state::add, ScanPlan::forEach)) {
      plan.reduce(new StateReducer<>(), state::merge);
    }
    return addStatsAndFinish(null, files, EarlierSteps.loadHistories(finder, histories));
  }

  private AuditResult addStatsAndFinish(
      @Nullable Observer<TensorStats> observer, FileAudit files, RunHistories histories) {
    if (!runObserver(observer, state::add, files::forEach)) {
      files.reduce(statsPlan, new StateReducer<>(), state::merge);
    }
    files.reportFindings(state::addFinding);
    return files.addVerifiedFiles(
        state.finish(finder.getUnsupportedFiles(), histories, Gate.of(options.values())));
  }

  /**
   * Runs the observer's scan, and returns whether it passed its records to {@code checks}.
   *
   * @param runner runs the scan in that case
   */
  private <T> boolean runObserver(
      @Nullable Observer<T> observer,
      Consumer<T> checks,
      BiConsumer<ScanPlan<?, T>, Consumer<T>> runner) {
    if (observer == null) {
      return false;
    }
    if (options.find(Option.AXIS).isPresent()) {
      observer.plan.forEach(observer.consumer);
      return false;
    }
    runner.accept(observer.plan, observer.consumer.andThen(checks));
    return true;
  }
}
