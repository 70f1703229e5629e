package io.tensorckpt.scan;

import java.util.Arrays;
import java.util.stream.IntStream;

/** Statistics over sliding windows of logged losses or gradient norms. */
final class LogWindows {
  static final int MIN_WINDOW = 3;
  static final int MIN_SPIKE_WINDOW = 6;
  static final int MAX_SPIKE_WINDOW = 50;
  static final int MAX_SPIKE_COUNT = 100;

  private LogWindows() {}

  /** Returns the indices below {@code end} whose value exceeds all values of its window. */
  static int[] findRecordHighs(double[] values, int end) {
    return IntStream.range(MIN_SPIKE_WINDOW, end)
        .filter(
            i -> Arrays.stream(values, getWindowStart(i), i).allMatch(value -> value < values[i]))
        .toArray();
  }

  /** The window omits the first third of the log, whose high values would hide a spike. */
  static int getWindowStart(int index) {
    return Math.max(
        index - MAX_SPIKE_WINDOW, Math.min(Math.max(0, index - MIN_SPIKE_WINDOW), index / 3));
  }

  static double computeWindowQuantile(double[] values, int index, double quantile) {
    return computeQuantile(values, getWindowStart(index), index, quantile);
  }

  static double getInitialLevel(double[] values) {
    return computeQuantile(values, 0, Math.min(values.length, MIN_WINDOW), 0.5);
  }

  static double computeQuantile(double[] values, int start, int end, double quantile) {
    double[] sorted = Arrays.copyOfRange(values, start, end);
    Arrays.sort(sorted);
    return sorted[(int) (quantile * (sorted.length - 1))];
  }
}
