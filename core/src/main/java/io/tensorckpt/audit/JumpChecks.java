package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Checks how far one step moved the weights, against the run's earlier intervals. */
final class JumpChecks implements Serializable {
  private static final long serialVersionUID = 1;

  /** A change is anomalous if it exceeds the history's prediction by this factor. */
  private static final double SPIKE_RATIO = 3;

  /**
   * A change below this fraction of the weights' norm is never anomalous, because rounding can
   * cause it.
   */
  private static final double MIN_RELATIVE_CHANGE = 1e-4;

  /** A weight has exploded if its norm grew by this factor, to a root mean square above 1. */
  private static final double MAX_NORM_GROWTH = 10;

  /** A tensor, with the value that it is ranked by. */
  private record RankedTensor(String name, double value) implements Serializable {
    static @Nullable RankedTensor max(@Nullable RankedTensor first, @Nullable RankedTensor second) {
      if (first == null || second == null) {
        return first == null ? second : first;
      }
      int order = Double.compare(first.value, second.value);
      return order > 0 || (order == 0 && first.name.compareTo(second.name) <= 0) ? first : second;
    }
  }

  /** The root mean square difference of each tensor that changed. */
  private final List<Double> tensorChanges = new ArrayList<>();

  private double diffSumOfSquares;
  private double baseSumOfSquares;
  private long changedTensorElements;
  private @Nullable RankedTensor maxChange;
  private @Nullable RankedTensor maxNormGrowth;

  void add(TensorDiff diff, TensorDiff.Metrics metrics) {
    double numel = (double) diff.getNumel();
    double growth = metrics.l2Norm() / metrics.baseL2Norm();
    if (growth > MAX_NORM_GROWTH
        && Double.isFinite(growth)
        && metrics.l2Norm() * metrics.l2Norm() > numel) {
      maxNormGrowth =
          RankedTensor.max(maxNormGrowth, new RankedTensor(diff.getDisplayName(), growth));
    }
    if (metrics.l2Diff() > 0) {
      double change = metrics.l2Diff() / Math.sqrt(numel);
      diffSumOfSquares += metrics.l2Diff() * metrics.l2Diff();
      baseSumOfSquares += metrics.baseL2Norm() * metrics.baseL2Norm();
      changedTensorElements += diff.getNumel();
      tensorChanges.add(change);
      maxChange = RankedTensor.max(maxChange, new RankedTensor(diff.getDisplayName(), change));
    }
  }

  void merge(JumpChecks other) {
    tensorChanges.addAll(other.tensorChanges);
    diffSumOfSquares += other.diffSumOfSquares;
    baseSumOfSquares += other.baseSumOfSquares;
    changedTensorElements += other.changedTensorElements;
    maxChange = RankedTensor.max(maxChange, other.maxChange);
    maxNormGrowth = RankedTensor.max(maxNormGrowth, other.maxNormGrowth);
  }

  boolean hasChange() {
    return maxChange != null;
  }

  /** Reports a jump or a surge, and returns {@code history} extended by this step. */
  List<Interval> check(
      List<Interval> history, StepChange.Subject subject, Consumer<Finding> findings) {
    if (maxChange == null) {
      return history;
    }
    Interval interval =
        new Interval(
            subject.getBaseStep(),
            subject.step(),
            Math.sqrt(diffSumOfSquares / (double) changedTensorElements));
    Finding anomaly = history.isEmpty() ? null : findAnomaly(history, interval, maxChange, subject);
    if (maxNormGrowth != null && (anomaly == null || anomaly.kind() != FindingKind.JUMP)) {
      anomaly =
          subject.createFinding(
              maxNormGrowth.name,
              FindingKind.JUMP,
              Formatting.format(
                  "%s grew %.3g times in norm", maxNormGrowth.name, maxNormGrowth.value));
    }
    if (anomaly != null) {
      findings.accept(anomaly);
    }
    // The step number of the initial model is unknown, so that interval gives no rate.
    return subject.baseStep() == null ? history : interval.appendTo(history);
  }

  private @Nullable Finding findAnomaly(
      List<Interval> history,
      Interval interval,
      RankedTensor mostChanged,
      StepChange.Subject subject) {
    double predicted = interval.predictFromRecent(history);
    if (interval.change() <= SPIKE_RATIO * predicted
        || diffSumOfSquares < MIN_RELATIVE_CHANGE * MIN_RELATIVE_CHANGE * baseSumOfSquares) {
      return null;
    }
    long affectedCount =
        tensorChanges.stream().filter(change -> change > SPIKE_RATIO * predicted).count();
    String detail =
        Formatting.format(
            "the weights moved %.3g times as far as the steps before explain; %s",
            interval.change() / predicted,
            affectedCount == tensorChanges.size()
                ? "every trained tensor was already affected"
                : Formatting.format(
                    "%d of %d trained tensors were affected, most of all %s",
                    affectedCount, tensorChanges.size(), mostChanged.name));
    // A schedule that restarts returns to the run's initial rate of change, but does not exceed it.
    boolean exceedsHistoricalMax =
        interval.change() > SPIKE_RATIO / 2 * interval.predictFromAll(history);
    return subject.createFinding(
        mostChanged.name, exceedsHistoricalMax ? FindingKind.JUMP : FindingKind.SURGE, detail);
  }
}
