package io.tensorckpt.audit;

import com.fasterxml.jackson.core.JsonGenerator;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/**
 * What the checks of a run's next step need to know about its earlier steps. Streams store it in
 * their offsets.
 *
 * @param historiesByCheckpoint the history of the run up to each checkpoint
 */
public record RunHistories(Map<String, StepHistory> historiesByCheckpoint) {
  public static final RunHistories EMPTY = new RunHistories(Map.of());

  /** Returns the histories of the checkpoints whose path passes {@code isRetained}. */
  public RunHistories retain(Predicate<String> isRetained) {
    Map<String, StepHistory> retained = new HashMap<>(historiesByCheckpoint);
    retained.keySet().removeIf(isRetained.negate());
    return new RunHistories(retained);
  }

  /** Writes one JSON object, which is identical for equal histories. */
  public void writeJson(JsonGenerator json) throws IOException {
    json.writeStartObject();
    for (Map.Entry<String, StepHistory> entry : new TreeMap<>(historiesByCheckpoint).entrySet()) {
      StepHistory history = entry.getValue();
      json.writeFieldName(entry.getKey());
      if (history.equals(createIntervalHistory(history.intervals()))) {
        writeIntervals(history.intervals(), json);
        continue;
      }
      json.writeStartObject();
      json.writeFieldName("intervals");
      writeIntervals(history.intervals(), json);
      json.writeStringField(
          "updated_groups",
          history.updatedGroups().stream()
              .sorted()
              .map(Integer::toHexString)
              .collect(Collectors.joining(" ")));
      json.writeNumberField("unchanged_since", history.unchangedSince());
      json.writeNumberField("changed_fraction", history.changedFraction());
      json.writeEndObject();
    }
    json.writeEndObject();
  }

  private static void writeIntervals(List<Interval> intervals, JsonGenerator json)
      throws IOException {
    json.writeStartArray();
    for (Interval interval : intervals) {
      json.writeStartObject();
      json.writeNumberField("base_step", interval.baseStep());
      json.writeNumberField("step", interval.step());
      json.writeNumberField("change", interval.change());
      json.writeEndObject();
    }
    json.writeEndArray();
  }

  /** A history is an object, or only its array of intervals, as in every offset of version 1. */
  public static RunHistories parseJson(JsonValue stored) {
    Map<String, StepHistory> histories = new HashMap<>();
    stored.fields().forEach((path, history) -> histories.put(path, parseHistory(history)));
    return new RunHistories(histories);
  }

  private static StepHistory parseHistory(JsonValue stored) {
    return stored.fields().isEmpty()
        ? createIntervalHistory(parseIntervals(stored))
        : new StepHistory(
            parseIntervals(stored.get("intervals")),
            parseHashes(stored.get("updated_groups").text()),
            stored.get("unchanged_since").integer(-1),
            stored.get("changed_fraction").number("changed_fraction"));
  }

  private static StepHistory createIntervalHistory(List<Interval> intervals) {
    return new StepHistory(intervals, Set.of(), -1, -1);
  }

  private static Set<Integer> parseHashes(String text) {
    try {
      return Arrays.stream(text.split(" ", -1))
          .filter(hash -> !hash.isEmpty())
          .map(hash -> Integer.parseUnsignedInt(hash, 16))
          .collect(Collectors.toSet());
    } catch (NumberFormatException e) {
      throw new InvalidDataException("updated_groups is '%.40s', not hexadecimal hashes", text);
    }
  }

  private static List<Interval> parseIntervals(JsonValue stored) {
    return stored.items().stream()
        .map(interval ->
            new Interval(
                interval.get("base_step").integer(0),
                interval.get("step").integer(0),
                interval.get("change").number("a change")))
        .toList();
  }
}
