package io.tensorckpt.report;

import java.util.Arrays;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;

/** A numeric axis of a chart. A logarithmic one needs a positive {@code min}. */
record ChartAxis(double min, double max, boolean isLogarithmic) {
  /** Returns the position of {@code value} between the ends, from 0 to 1. */
  double toFraction(double value) {
    if (min == max) {
      return 0.5;
    }
    return isLogarithmic
        ? (Math.log(Math.max(value, min)) - Math.log(min)) / (Math.log(max) - Math.log(min))
        : (value - min) / (max - min);
  }

  /**
   * Returns at most {@code maxCount + 1} round values on the axis, in ascending order.
   *
   * @param minStep the least distance between two ticks of a linear axis
   */
  double[] createTicks(int maxCount, double minStep) {
    if (!isLogarithmic) {
      return createLinearTicks(min, max, maxCount, minStep);
    }
    double[] exponents = createLinearTicks(Math.log10(min), Math.log10(max), maxCount, 1);
    return exponents.length < 2
        ? DoubleStream.of(min, max).distinct().toArray()
        : Arrays.stream(exponents).map(it -> Math.pow(10, it)).toArray();
  }

  private static double[] createLinearTicks(double min, double max, int maxCount, double minStep) {
    double leastStep = Math.max(minStep, (max - min) / maxCount);
    double power = Math.pow(10, Math.floor(Math.log10(leastStep)));
    double step =
        DoubleStream.of(1, 2, 5)
            .map(it -> it * power)
            .filter(it -> it >= leastStep)
            .findFirst()
            .orElse(10 * power);
    if (min == max || !(step > 0 && Double.isFinite(step))) {
      return DoubleStream.of(min, max).distinct().toArray();
    }
    double first = Math.ceil(min / step);
    return IntStream.rangeClosed(0, maxCount)
        .mapToDouble(i -> (first + i) * step)
        .filter(tick -> tick <= max)
        .toArray();
  }
}
