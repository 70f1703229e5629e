package io.tensorckpt.scan;

import static io.tensorckpt.scan.LogWindows.MAX_SPIKE_COUNT;
import static io.tensorckpt.scan.LogWindows.MAX_SPIKE_WINDOW;
import static io.tensorckpt.scan.LogWindows.MIN_SPIKE_WINDOW;
import static io.tensorckpt.scan.LogWindows.MIN_WINDOW;
import static io.tensorckpt.scan.LogWindows.computeQuantile;
import static io.tensorckpt.scan.LogWindows.computeWindowQuantile;
import static io.tensorckpt.scan.LogWindows.findRecordHighs;
import static io.tensorckpt.scan.LogWindows.getInitialLevel;
import static io.tensorckpt.scan.LogWindows.getWindowStart;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Checks the losses that a trainer had logged when it saved one step. */
final class LogChecks {
  private static final int MAX_WINDOW = 20;

  /** The steps that an anomaly concerns. */
  enum Scope {
    /** It lies before the end of the log, and concerns the first step whose log has it. */
    PAST,
    /** It holds at the end of the log, and concerns each step whose log ends with it. */
    ONGOING,
    /** Like {@link #ONGOING}, but it is discarded if a later step's log shows a recovery. */
    PROVISIONAL
  }

  record Anomaly(FindingKind kind, String detail, Scope scope) {}

  private final List<Anomaly> anomalies = new ArrayList<>();
  private final long[] steps;
  private final double[] losses;

  private LogChecks(List<TrainerLog.Entry> finiteEntries) {
    steps = finiteEntries.stream().mapToLong(TrainerLog.Entry::step).toArray();
    losses = finiteEntries.stream().mapToDouble(TrainerLog.Entry::loss).toArray();
  }

  static List<Anomaly> findAnomalies(TrainerLog.History history) {
    List<TrainerLog.Entry> entries = history.training();
    LogChecks checks =
        new LogChecks(entries.stream().filter(it -> Double.isFinite(it.loss())).toList());
    checks.checkNonFiniteLoss(entries);
    if (checks.losses.length > 0) {
      checks.checkCollapse();
      int increaseStart = checks.checkIncrease();
      checks.checkLossSpikes(increaseStart);
      if (increaseStart == checks.losses.length && !checks.checkTrailingSpike()) {
        checks.checkIncompleteRecovery();
      }
    }
    checks.checkEvaluationLoss(history.evaluation());
    checks.anomalies.addAll(GradientNormChecks.findAnomalies(entries));
    return checks.anomalies;
  }

  private void checkNonFiniteLoss(List<TrainerLog.Entry> entries) {
    entries.stream()
        .filter(it -> !Double.isFinite(it.loss()))
        .findFirst()
        .ifPresent(first ->
            addAnomaly(
                FindingKind.DIVERGED_LOSS,
                Double.isFinite(entries.get(entries.size() - 1).loss())
                    ? Scope.PAST
                    : Scope.ONGOING,
                "the loss was %s at step %d",
                first.loss(),
                first.step()));
  }

  private void checkEvaluationLoss(List<TrainerLog.Entry> entries) {
    TrainerLog.Entry last = entries.isEmpty() ? null : entries.get(entries.size() - 1);
    if (last != null && !Double.isFinite(last.loss())) {
      addAnomaly(
          FindingKind.DIVERGED_LOSS,
          Scope.PROVISIONAL,
          "the evaluation loss was %s at step %d",
          last.loss(),
          last.step());
    }
  }

  /** The Trainer logs a NaN loss as 0. A loss that converges to 0 gets there gradually. */
  private void checkCollapse() {
    int start = losses.length;
    while (start > 0 && Math.abs(losses[start - 1]) < 1e-6) {
      start--;
    }
    if (start < 2 || start == losses.length) {
      return;
    }
    double level = computeQuantile(losses, Math.max(0, start - MIN_WINDOW), start, 0.5);
    boolean wasPositive = Arrays.stream(losses, 0, start).allMatch(loss -> loss > 0);
    boolean isPersistent = losses.length - start >= MAX_WINDOW && computeMinMargin(start) == 0;
    if (level > 0.05 && (wasPositive || isPersistent)) {
      addAnomaly(
          FindingKind.DIVERGED_LOSS,
          Scope.ONGOING,
          "the loss collapsed from %.3g to 0 at step %d",
          level,
          steps[start]);
    }
  }

  /** Returns the index from which the loss stays high, or the entry count if it does not. */
  private int checkIncrease() {
    int window = Math.max(MIN_WINDOW, Math.min(MAX_WINDOW, losses.length / 10));
    int recentStart = losses.length - window;
    if (recentStart < MIN_WINDOW) {
      return losses.length;
    }
    double lowest = Double.POSITIVE_INFINITY;
    int lowestEnd = 0;
    for (int end = window; end <= recentStart; end += 1 + window / 4) {
      double level = computeQuantile(losses, Math.max(0, end - window), end, 0.5);
      if (level <= lowest) {
        lowest = level;
        lowestEnd = end;
      }
    }
    double noise = estimateNoise(Math.min(recentStart, Math.max(lowestEnd, 2 * MIN_WINDOW)));
    // After a schedule restart, the loss gives back a part of its decrease.
    double margin =
        Math.max(
            Math.max(0.5 * Math.abs(lowest), 0.25 * (getInitialLevel(losses) - lowest)),
            Math.max(4 * noise, computeMinMargin(lowestEnd)));
    double recent = computeQuantile(losses, recentStart, losses.length, 0.25);
    double last = losses[losses.length - 1];
    boolean staysHigh = Math.min(recent, last) > lowest + margin;
    boolean keepsRising =
        last > lowest + 2 * margin
            && losses[recentStart + window / 2] > lowest + margin / 2
            && IntStream.range(losses.length - MIN_WINDOW, losses.length)
                .allMatch(i -> losses[i] > losses[i - 1]);
    if (!staysHigh && !keepsRising) {
      return losses.length;
    }
    int start = losses.length - 1;
    while (start > 0 && losses[start - 1] > lowest + margin) {
      start--;
    }
    addAnomaly(
        FindingKind.DIVERGED_LOSS,
        Scope.ONGOING,
        "the loss rose from %.3g to %.3g, and has been high since step %d",
        lowest,
        last,
        steps[start]);
    return start;
  }

  /** Returns whether the log ends in a spike, which may be shorter than any window. */
  private boolean checkTrailingSpike() {
    int last = losses.length - 1;
    for (int start = Math.max(1, losses.length - MAX_WINDOW); start <= last; start++) {
      double ceiling = computeRecentCeiling(start);
      if (exceedsRecentLosses(losses[last], start)
          && computeQuantile(losses, start, losses.length, 0) > 1.5 * ceiling) {
        addAnomaly(
            FindingKind.DIVERGED_LOSS,
            Scope.PROVISIONAL,
            "the loss rose from %.3g to %.3g at step %d, and has not recovered",
            losses[start - 1],
            losses[start],
            steps[start]);
        return true;
      }
    }
    return false;
  }

  /** Returns whether {@code loss} is far above every loss shortly before {@code index}. */
  private boolean exceedsRecentLosses(double loss, int index) {
    double ceiling = computeRecentCeiling(index);
    // A few single batches do not show the range of the noise.
    boolean isRangeUnknown = index < MIN_SPIKE_WINDOW && steps[index] - steps[index - 1] <= 1;
    double minExcess = Math.max(isRangeUnknown ? 1 : 0.1, computeMinMargin(index));
    return loss - ceiling > Math.max(Math.max(ceiling, minExcess), 0.25 * getInitialLevel(losses));
  }

  /** Returns the largest magnitude in the window of {@code index}, after the initial descent. */
  private double computeRecentCeiling(int index) {
    int descentEnd = 0;
    while (descentEnd + 1 < index && losses[descentEnd + 1] < losses[descentEnd]) {
      descentEnd++;
    }
    return Arrays.stream(losses, Math.max(descentEnd, getWindowStart(index)), index)
        .map(Math::abs)
        .max()
        .orElseThrow();
  }

  /** An excessive learning rate makes the loss peak early, and then settle above its start. */
  private void checkIncompleteRecovery() {
    int tailStart = losses.length - losses.length / 3;
    if (losses.length < 3 * MIN_WINDOW || computeMinMargin(losses.length) > 0) {
      return;
    }
    double peak = 0;
    int peakStart = 1;
    for (int start = 1; start + MIN_WINDOW <= tailStart; start++) {
      double level = computeQuantile(losses, start, start + MIN_WINDOW, 0.5);
      if (level > peak) {
        peak = level;
        peakStart = start;
      }
    }
    double baseline = Math.max(losses[0], computeQuantile(losses, 0, peakStart, 0.5));
    double tail = computeQuantile(losses, tailStart, losses.length, 0.5);
    if (peak > baseline + Math.max(baseline, 0.5)
        && peak > 1.5 * tail
        && computeQuantile(losses, peakStart, losses.length, 0) > 1.05 * baseline) {
      addAnomaly(
          FindingKind.DIVERGED_LOSS,
          Scope.PROVISIONAL,
          "the loss rose from %.3g to %.3g near step %d, and is still %.3g",
          baseline,
          peak,
          steps[peakStart + 1],
          tail);
    }
  }

  /** Estimates the noise shortly before {@code end} from second differences, which omit a trend. */
  private double estimateNoise(int end) {
    double[] residuals =
        IntStream.range(Math.max(2, end - MAX_SPIKE_WINDOW), end)
            .mapToDouble(
                i -> Math.abs(losses[i] - 2 * losses[i - 1] + losses[i - 2]) / Math.sqrt(3))
            .toArray();
    return computeQuantile(residuals, 0, residuals.length, 0.5);
  }

  /** Ratios mean nothing for a policy loss, which starts near 0 or changes its sign. */
  private double computeMinMargin(int end) {
    boolean isSigned = losses[0] == 0 || Arrays.stream(losses, 0, end).anyMatch(loss -> loss < 0);
    return isSigned ? 1 : getInitialLevel(losses) < 0.01 ? 0.1 : 0;
  }

  private void checkLossSpikes(int end) {
    for (int i = MIN_WINDOW; i < Math.min(end, MIN_SPIKE_WINDOW); i++) {
      if (exceedsRecentLosses(losses[i], i)) {
        addLossSpike(i);
      }
    }
    for (int i : findRecordHighs(losses, end)) {
      double median = computeWindowQuantile(losses, i, 0.5);
      double excess = losses[i] - median;
      if (excess > 4 * (computeWindowQuantile(losses, i, 1) - median)
          && excess > Math.max(0.5 * Math.abs(median), 0.25 * getInitialLevel(losses))
          && excess > computeMinMargin(i)
          && anomalies.size() < MAX_SPIKE_COUNT) {
        addLossSpike(i);
      }
    }
  }

  private void addLossSpike(int index) {
    addAnomaly(
        FindingKind.LOSS_SPIKE,
        Scope.PAST,
        "the loss spiked from %.3g to %.3g at step %d",
        computeWindowQuantile(losses, index, 0.5),
        losses[index],
        steps[index]);
  }

  private void addAnomaly(FindingKind kind, Scope scope, String format, Object... values) {
    anomalies.add(new Anomaly(kind, Formatting.format(format, values), scope));
  }
}
