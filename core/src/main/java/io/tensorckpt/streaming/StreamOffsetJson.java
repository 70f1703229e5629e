package io.tensorckpt.streaming;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The stored form of a {@link StreamOffset}. */
final class StreamOffsetJson {
  private static final int VERSION = 2;

  private StreamOffsetJson() {}

  static void writeOffset(StreamOffset offset, JsonGenerator json) throws IOException {
    json.enable(JsonWriteFeature.ESCAPE_NON_ASCII.mappedFeature());
    json.writeNumberField("version", VERSION);
    json.writeStringField("seen", String.join(" ", new TreeSet<>(offset.seen())));
    json.writeStringField("context", String.join(" ", new TreeSet<>(offset.context())));
    writeCheckpoints("batch_checkpoints", offset.batchCheckpoints(), json);
    writeCheckpoints("pending_checkpoints", offset.pendingCheckpoints(), json);
    json.writeFieldName("histories");
    offset.histories().writeJson(json);
    json.writeArrayFieldStart("findings");
    for (Finding finding : offset.findings()) {
      json.writeStartObject();
      json.writeStringField("checkpoint", finding.checkpoint());
      json.writeStringField("name", finding.name());
      json.writeObjectField("step", finding.step());
      json.writeStringField("kind", finding.kind().toString());
      json.writeStringField("fact", finding.detail());
      json.writeEndObject();
    }
    json.writeEndArray();
    writeSummaries("summaries", offset.summaries(), json);
    writeSummaries("run_summaries", offset.runSummaries(), json);
  }

  private static void writeCheckpoints(
      String field, Map<String, String> entryFiles, JsonGenerator json) throws IOException {
    json.writeObjectFieldStart(field);
    for (Map.Entry<String, String> entry : new TreeMap<>(entryFiles).entrySet()) {
      json.writeStringField(entry.getKey(), entry.getValue());
    }
    json.writeEndObject();
  }

  private static void writeSummaries(String field, List<Summary> summaries, JsonGenerator json)
      throws IOException {
    json.writeArrayFieldStart(field);
    for (Summary summary : summaries) {
      json.writeStartObject();
      json.writeStringField("checkpoint", summary.checkpoint());
      json.writeStringField("base_checkpoint", summary.baseCheckpoint());
      json.writeStringField("verdict", summary.verdict().toString());
      json.writeBooleanField("passed", summary.passed());
      json.writeNumberField("checked_fraction", summary.checkedFraction());
      json.writeNumberField("error_count", summary.errorCount());
      json.writeNumberField("warning_count", summary.warningCount());
      json.writeObjectField("rel_l2", summary.relativeL2());
      json.writeStringField("message", summary.message());
      json.writeEndObject();
    }
    json.writeEndArray();
  }

  static StreamOffset parseOffset(JsonValue stored, String description) {
    boolean isVersion1 = stored.get("version").text().equals("1");
    boolean isCurrent =
        stored.get("version").text().equals(Integer.toString(VERSION))
            && !stored.get("run_summaries").isMissing();
    if (!(isVersion1 || isCurrent) || stored.get("seen").isMissing()) {
      throw new InvalidDataException(
          "%s is not a stream offset of version 1 to %d: a newer tensorckpt or another program wrote it",
          description, VERSION);
    }
    try {
      List<Finding> findings =
          stored.get("findings").items().stream().map(StreamOffsetJson::parseFinding).toList();
      return new StreamOffset(
          parseFileIds(stored.get("seen")),
          parseFileIds(stored.get("context")),
          parseCheckpoints(stored.get("batch_checkpoints")),
          parseCheckpoints(stored.get("pending_checkpoints")),
          RunHistories.parseJson(stored.get("histories")),
          findings,
          parseSummaries(stored.get("summaries")),
          // Version 1 has only the findings of its last batch, and does not say which gate it had.
          isVersion1
              ? StreamSummaries.summarizeFindings(findings, new Gate(Severity.NOTE, false))
              : parseSummaries(stored.get("run_summaries")));
    } catch (IllegalArgumentException e) {
      throw new InvalidDataException(
          "%s has an invalid value: %s", description, String.valueOf(e.getMessage()));
    }
  }

  private static Set<String> parseFileIds(JsonValue list) {
    return Arrays.stream(list.text().split(" ", -1))
        .filter(id -> !id.isEmpty())
        .collect(Collectors.toSet());
  }

  private static Map<String, String> parseCheckpoints(JsonValue stored) {
    return stored.fields().entrySet().stream()
        .collect(Collectors.toMap(Map.Entry::getKey, entry -> entry.getValue().text()));
  }

  private static Finding parseFinding(JsonValue stored) {
    return new Finding(
        stored.get("checkpoint").text(),
        findText(stored.get("name")),
        stored.get("step").isMissing() ? null : stored.get("step").integer(0),
        FindingKind.of(stored.get("kind").text()),
        stored.get("fact").text());
  }

  private static List<Summary> parseSummaries(JsonValue stored) {
    return stored.items().stream().map(StreamOffsetJson::parseSummary).toList();
  }

  private static Summary parseSummary(JsonValue stored) {
    // Jackson writes NaN and Infinity as strings, which Double parses.
    String relativeL2 = findText(stored.get("rel_l2"));
    return new Summary(
        findText(stored.get("checkpoint")),
        findText(stored.get("base_checkpoint")),
        Verdict.valueOf(stored.get("verdict").text().toUpperCase(Locale.ROOT)),
        stored.get("passed").isSet(),
        Double.parseDouble(stored.get("checked_fraction").text()),
        Long.parseLong(stored.get("error_count").text()),
        Long.parseLong(stored.get("warning_count").text()),
        relativeL2 == null ? null : Double.valueOf(relativeL2),
        stored.get("message").text());
  }

  private static @Nullable String findText(JsonValue stored) {
    return stored.isMissing() ? null : stored.text();
  }
}
