package io.tensorckpt.util;

import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Counts by label. */
public final class LabelCounts {
  private final Map<String, Long> counts = new TreeMap<>();

  public void add(String label) {
    counts.merge(label, 1L, Long::sum);
  }

  public long getCount(String label) {
    return counts.getOrDefault(label, 0L);
  }

  public long getTotal() {
    return counts.values().stream().mapToLong(Long::longValue).sum();
  }

  public boolean isEmpty() {
    return counts.isEmpty();
  }

  public String getMostFrequent() {
    return Collections.max(counts.entrySet(), Map.Entry.comparingByValue()).getKey();
  }

  /** The most frequent first: "3 changed, 1 equal". */
  @Override
  public String toString() {
    return counts.entrySet().stream()
        .sorted(Map.Entry.<String, Long>comparingByValue().reversed())
        .map(entry -> Formatting.formatCount(entry.getValue()) + " " + entry.getKey())
        .collect(Collectors.joining(", "));
  }
}
