package io.tensorckpt.scan;

import static io.tensorckpt.scan.LogWindows.MAX_SPIKE_COUNT;
import static io.tensorckpt.scan.LogWindows.MIN_WINDOW;
import static io.tensorckpt.scan.LogWindows.computeWindowQuantile;
import static io.tensorckpt.scan.LogWindows.findRecordHighs;
import static io.tensorckpt.scan.LogWindows.getInitialLevel;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.LogChecks.Anomaly;
import io.tensorckpt.scan.LogChecks.Scope;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** Checks the gradient norms that a trainer had logged when it saved one step. */
final class GradientNormChecks {
  /** A float16 loss scaler overflows for up to this many steps while it calibrates. */
  private static final int MAX_CALIBRATION_COUNT = 20;

  private final List<Anomaly> anomalies = new ArrayList<>();

  private GradientNormChecks() {}

  static List<Anomaly> findAnomalies(List<TrainerLog.Entry> entries) {
    List<TrainerLog.Entry> entriesWithNorm =
        entries.stream().filter(it -> it.gradientNorm() != null).toList();
    GradientNormChecks checks = new GradientNormChecks();
    checks.checkGradientNorms(entriesWithNorm);
    checks.checkZeroNorms(entriesWithNorm);
    return checks.anomalies;
  }

  /**
   * In reinforcement learning, a batch of equal rewards has no gradient, so the trailing zeros must
   * outnumber earlier sequences of zeros.
   */
  private void checkZeroNorms(List<TrainerLog.Entry> entries) {
    int zeroCount = 0;
    int maxEarlierZeroCount = 0;
    for (TrainerLog.Entry entry : entries) {
      if (getGradientNorm(entry) == 0) {
        zeroCount++;
      } else {
        maxEarlierZeroCount = Math.max(maxEarlierZeroCount, zeroCount);
        zeroCount = 0;
      }
    }
    // A trainer that does not compute the norm may log 0 in every entry, beside a nonzero loss.
    boolean isPlaceholder =
        zeroCount == entries.size() && entries.stream().anyMatch(it -> it.loss() != 0);
    if (zeroCount >= MIN_WINDOW * (1 + maxEarlierZeroCount) && !isPlaceholder) {
      addAnomaly(
          FindingKind.DIVERGED_LOSS,
          Scope.PROVISIONAL,
          "the gradient norm of the loss has been 0 since step %d",
          entries.get(entries.size() - zeroCount).step());
    }
  }

  private void checkGradientNorms(List<TrainerLog.Entry> entries) {
    List<TrainerLog.Entry> finiteEntries = new ArrayList<>();
    int nonFiniteCount = 0;
    for (TrainerLog.Entry entry : entries) {
      boolean isFinite = Double.isFinite(getGradientNorm(entry));
      nonFiniteCount = isFinite ? 0 : nonFiniteCount + 1;
      if (isFinite) {
        finiteEntries.add(entry);
      } else if (nonFiniteCount == 1
          && finiteEntries.size() >= MIN_WINDOW
          && anomalies.size() < MAX_SPIKE_COUNT) {
        addAnomaly(
            FindingKind.GRADIENT_SPIKE,
            Scope.PAST,
            "the gradient norm was %s at step %d",
            getGradientNorm(entry),
            entry.step());
      }
    }
    if (nonFiniteCount >= MIN_WINDOW
        && entries.get(entries.size() - 1).step() > MAX_CALIBRATION_COUNT) {
      addAnomaly(
          FindingKind.DIVERGED_LOSS,
          Scope.ONGOING,
          "the gradient norm of the loss has been NaN or Inf since step %d",
          entries.get(entries.size() - nonFiniteCount).step());
    }
    double[] norms =
        finiteEntries.stream().mapToDouble(GradientNormChecks::getGradientNorm).toArray();
    for (int i : findRecordHighs(norms, norms.length)) {
      double median = computeWindowQuantile(norms, i, 0.5);
      if (median > 0
          && norms[i] > Math.max(10 * median, 4 * computeWindowQuantile(norms, i, 1))
          && norms[i] > 2 * getInitialLevel(norms)
          && anomalies.size() < MAX_SPIKE_COUNT) {
        addAnomaly(
            FindingKind.GRADIENT_SPIKE,
            Scope.PAST,
            "the gradient norm spiked from %.3g to %.3g at step %d",
            median,
            norms[i],
            finiteEntries.get(i).step());
      }
    }
  }

  private static double getGradientNorm(TrainerLog.Entry entry) {
    return Objects.requireNonNull(entry.gradientNorm());
  }

  private void addAnomaly(FindingKind kind, Scope scope, String format, Object... values) {
    anomalies.add(new Anomaly(kind, Formatting.format(format, values), scope));
  }
}
