package io.tensorckpt.spark.exec;

import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.Metric;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;

/** Presents each {@link Metric} to the SQL tab, which sums the driver's and the tasks' values. */
public final class SqlMetrics {
  /**
   * False for the class loaders of ADD JAR and of Spark Connect's artifacts. The UI cannot load a
   * metric's class from those, and would log a stack trace for each query.
   */
  private static final boolean IS_VISIBLE_TO_UI =
      !Set.of("URLClassLoader", "NonClosableMutableURLClassLoader")
          .contains(SqlMetrics.class.getClassLoader().getClass().getSimpleName());

  private SqlMetrics() {}

  /** The UI creates these by class name to format a sum, so each unit has a public class. */
  public static class CountMetric implements CustomMetric {
    private Metric metric = Metric.FILES;

    @Override
    public String name() {
      return getName(metric);
    }

    @Override
    public String description() {
      return metric.getDescription();
    }

    @Override
    public String aggregateTaskMetrics(long[] values) {
      return formatValue(Arrays.stream(values).sum());
    }

    String formatValue(long value) {
      return String.format(Locale.ROOT, "%,d", value);
    }
  }

  public static final class BytesMetric extends CountMetric {
    @Override
    String formatValue(long value) {
      return Formatting.formatBytes(value);
    }
  }

  public static final class TimeMetric extends CountMetric {
    @Override
    String formatValue(long value) {
      return super.formatValue(TimeUnit.NANOSECONDS.toMillis(value)) + " ms";
    }
  }

  private record MetricValue(String name, long value) implements CustomTaskMetric {}

  public static CustomMetric[] declareMetrics(Stream<Metric> metrics) {
    return metrics
        .filter(metric -> IS_VISIBLE_TO_UI)
        .map(SqlMetrics::createMetric)
        .toArray(CustomMetric[]::new);
  }

  private static CustomMetric createMetric(Metric metric) {
    CountMetric created =
        switch (metric.getUnit()) {
          case COUNT -> new CountMetric();
          case BYTES -> new BytesMetric();
          case NANOSECONDS -> new TimeMetric();
        };
    created.metric = metric;
    return created;
  }

  /** Omits zeros, because Spark fails on a driver's value of a metric that was not declared. */
  public static CustomTaskMetric[] toTaskMetrics(Map<Metric, Long> values) {
    return values.entrySet().stream()
        .filter(entry -> IS_VISIBLE_TO_UI && entry.getValue() != 0)
        .map(entry -> new MetricValue(getName(entry.getKey()), entry.getValue()))
        .toArray(CustomTaskMetric[]::new);
  }

  private static String getName(Metric metric) {
    return metric.name().toLowerCase(Locale.ROOT);
  }
}
