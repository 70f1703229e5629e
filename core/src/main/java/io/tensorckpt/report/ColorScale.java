package io.tensorckpt.report;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/**
 * Assigns positive values to shades, so that the greatest ratio between two values of one shade is
 * as small as possible. No value is clipped, and an outlier costs one shade however far away it is.
 */
final class ColorScale {
  /** The number of shades in the stylesheet. */
  static final int SHADE_COUNT = 12;

  /** Finer shades would show noise as structure. */
  private static final double MIN_LOG_RATIO = Math.log(1.05);

  private static final double MAX_LOG_RATIO = Math.log(Double.MAX_VALUE);
  private static final int BISECTION_STEPS = 24;

  /** The least and the greatest of the values that have one shade. */
  record Interval(double min, double max, int shade) {}

  private final List<Interval> intervals = new ArrayList<>();

  /** Ignores the {@code values} that are not positive and finite. */
  ColorScale(DoubleStream values) {
    double[] sorted = values.filter(it -> it > 0 && Double.isFinite(it)).sorted().toArray();
    double[] logarithms = Arrays.stream(sorted).map(Math::log).toArray();
    double low = MIN_LOG_RATIO;
    double high = MAX_LOG_RATIO;
    for (int i = 0; i < BISECTION_STEPS; i++) {
      double middle = Math.sqrt(low * high);
      if (findStarts(logarithms, middle).size() > SHADE_COUNT) {
        low = middle;
      } else {
        high = middle;
      }
    }
    List<Integer> starts = findStarts(logarithms, high);
    int[] steps = distributeSteps(starts, logarithms);
    int shade = (SHADE_COUNT - Arrays.stream(steps).sum()) / 2;
    for (int i = 0; i < starts.size(); i++) {
      int end = i + 1 < starts.size() ? starts.get(i + 1) : sorted.length;
      shade += steps[i];
      intervals.add(new Interval(sorted[starts.get(i)], sorted[end - 1], shade));
    }
  }

  /**
   * Returns how many shades each interval is above the previous one. Spare shades go to the largest
   * distances, so that near values get near colors.
   */
  private static int[] distributeSteps(List<Integer> starts, double[] logarithms) {
    int[] steps = IntStream.range(0, starts.size()).map(i -> i == 0 ? 0 : 1).toArray();
    for (int used = starts.size(); used < SHADE_COUNT; used++) {
      int widest = 0;
      double maxDistance = MIN_LOG_RATIO;
      for (int i = 1; i < steps.length; i++) {
        double distance =
            (logarithms[starts.get(i)] - logarithms[starts.get(i - 1)]) / (steps[i] + 1);
        if (distance > maxDistance) {
          widest = i;
          maxDistance = distance;
        }
      }
      if (widest > 0) {
        steps[widest]++;
      }
    }
    return steps;
  }

  /** Returns the first index of each of the fewest intervals of {@code width} that cover all. */
  private static List<Integer> findStarts(double[] sorted, double width) {
    List<Integer> starts = new ArrayList<>();
    double end = Double.NEGATIVE_INFINITY;
    for (int i = 0; i < sorted.length && starts.size() <= SHADE_COUNT; i++) {
      if (sorted[i] > end) {
        starts.add(i);
        end = sorted[i] + width;
      }
    }
    return starts;
  }

  /** Returns the intervals in ascending order. */
  List<Interval> getIntervals() {
    return intervals;
  }

  /** Returns the shade of {@code value}, which must be one of the scale's values. */
  int getShade(double value) {
    return intervals.stream().filter(it -> value <= it.max).findFirst().orElseThrow().shade;
  }
}
