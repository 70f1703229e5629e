package io.tensorckpt.report;

import io.tensorckpt.report.Section.Series;
import io.tensorckpt.util.Formatting;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.stream.IntStream;

/** A histogram of positive, finite values on a logarithmic axis. */
final class LogHistogram {
  private static final int BINS_PER_DECADE = 5;
  private static final int MAX_BARS = 60;

  private final NavigableMap<Integer, Long> counts = new TreeMap<>();

  void add(double value) {
    if (value > 0 && Double.isFinite(value)) {
      counts.merge((int) Math.floor(Math.log10(value) * BINS_PER_DECADE), 1L, Long::sum);
    }
  }

  Series toSeries(String name) {
    int first = counts.isEmpty() ? 0 : counts.firstKey();
    int span = counts.isEmpty() ? 0 : counts.lastKey() - first + 1;
    int width = span / MAX_BARS + 1;
    double[] bars = new double[(span + width - 1) / width];
    counts.forEach((bin, count) -> bars[(bin - first) / width] += count);
    return new Series(
        name,
        IntStream.range(0, bars.length)
            .mapToObj(bar -> Math.pow(10, (first + (bar + 0.5) * width) / BINS_PER_DECADE))
            .map(middle -> Formatting.format("%.2g", middle))
            .toList(),
        bars);
  }
}
