package io.tensorckpt.util;

import java.util.EnumMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.LongAdder;

/** The value of each {@link Metric} for one query or task. Thread-safe. */
public final class Metrics {
  private final Map<Metric, LongAdder> counters = new EnumMap<>(Metric.class);

  public Metrics() {
    for (Metric metric : Metric.values()) {
      counters.put(metric, new LongAdder());
    }
  }

  public void add(Metric metric, long amount) {
    Objects.requireNonNull(counters.get(metric)).add(amount);
  }

  public void addAll(Map<Metric, Long> amounts) {
    amounts.forEach(this::add);
  }

  /** Returns a serializable copy of the current values. */
  public Map<Metric, Long> getValues() {
    Map<Metric, Long> values = new EnumMap<>(Metric.class);
    counters.forEach((metric, counter) -> values.put(metric, counter.sum()));
    return values;
  }

  /** Returns the current values, and resets them to zero. */
  public Map<Metric, Long> drainValues() {
    Map<Metric, Long> values = getValues();
    values.forEach((metric, value) -> add(metric, -value));
    return values;
  }
}
