package io.tensorckpt.aggregate;

import java.io.Serializable;

/** Equal-width bins as in {@code numpy.histogram}: half-open, except that the last is closed. */
final class Histogram implements Serializable {
  private static final long serialVersionUID = 1;

  private final double[] edges;
  private final long[] counts;
  private final double binsPerUnit;

  Histogram(int bins, double low, double high) {
    double from = low == high ? low - 0.5 : low;
    double to = low == high ? high + 0.5 : high;
    edges = new double[bins + 1];
    counts = new long[bins];
    boolean overflows = Double.isInfinite(to - from);
    double width = overflows ? to / bins - from / bins : (to - from) / bins;
    binsPerUnit = 1 / width;
    for (int i = 1; i < bins; i++) {
      edges[i] = overflows ? edges[i - 1] + width + (i == 1 ? from : 0) : i * width + from;
    }
    edges[0] = from;
    edges[bins] = to;
  }

  void add(double value, long count) {
    int last = counts.length - 1;
    if (value >= edges[0] && value <= edges[last + 1]) {
      int bin = Math.min(last, (int) ((value - edges[0]) * binsPerUnit));
      while (value < edges[bin]) {
        bin--;
      }
      while (bin < last && value >= edges[bin + 1]) {
        bin++;
      }
      counts[bin] += count;
    }
  }

  void add(double[] values, int count) {
    for (int i = 0; i < count; i++) {
      add(values[i], 1);
    }
  }

  void add(Histogram other) {
    for (int bin = 0; bin < counts.length; bin++) {
      counts[bin] += other.counts[bin];
    }
  }

  long[] counts() {
    return counts;
  }
}
