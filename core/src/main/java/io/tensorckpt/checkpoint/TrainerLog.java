package io.tensorckpt.checkpoint;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** The loss and gradient norm that a transformers Trainer logged at one optimizer step. */
public record TrainerLog(@Nullable Double loss, @Nullable Double gradientNorm)
    implements Serializable {
  public static final TrainerLog NONE = new TrainerLog(null, null);
  public static final String FILE = "trainer_state.json";

  /** An entry of {@code log_history}. Without a logged step, {@code step} is its 1-based index. */
  public record Entry(long step, double loss, @Nullable Double gradientNorm) {}

  /** The entries that have a {@code loss}, and those that have an {@code eval_loss}. */
  public record History(List<Entry> training, List<Entry> evaluation) {
    public static final History EMPTY = new History(List.of(), List.of());
  }

  /**
   * Returns the entries of {@code log_history} that have a loss.
   *
   * @throws InvalidDataException if {@code in} is not a complete JSON object
   */
  public static History parseHistory(InputStream in) throws IOException {
    History history = new History(new ArrayList<>(), new ArrayList<>());
    Json.parse(
        in,
        FILE,
        parser -> {
          Json.requireToken(parser, JsonToken.START_OBJECT, FILE);
          while (Json.nextField(parser)) {
            if (parser.currentName().equals("log_history") && parser.isExpectedStartArrayToken()) {
              readEntries(parser, history);
            } else {
              parser.skipChildren();
            }
          }
        });
    return history;
  }

  private static void readEntries(JsonParser parser, History history) throws IOException {
    while (parser.nextToken() != JsonToken.END_ARRAY) {
      JsonValue entry = JsonValue.read(parser);
      addEntry(entry, "loss", history.training());
      addEntry(entry, "eval_loss", history.evaluation());
    }
  }

  private static void addEntry(JsonValue entry, String lossKey, List<Entry> entries) {
    Double loss =
        isNullLoss(entry, lossKey) ? Double.valueOf(Double.NaN) : parseNumber(entry.get(lossKey));
    Double step = parseNumber(entry.get("step"));
    if (loss != null) {
      entries.add(
          new Entry(
              step == null ? entries.size() + 1 : step.longValue(),
              loss,
              parseNumber(entry.get("grad_norm"))));
    }
  }

  /**
   * Strict JSON writers store NaN as null. Beside another loss, null only marks an unused column.
   */
  private static boolean isNullLoss(JsonValue entry, String lossKey) {
    return entry.fields().containsKey(lossKey)
        && entry.fields().entrySet().stream()
            .allMatch(it -> !it.getKey().endsWith("loss") || it.getValue().isMissing());
  }

  /** Accepts numbers in strings too, and returns null for any other value. */
  private static @Nullable Double parseNumber(JsonValue value) {
    try {
      return switch (value.text().toLowerCase(Locale.ROOT)) {
        case "" -> null;
        case "nan" -> Double.valueOf(Double.NaN);
        case "inf" -> Double.valueOf(Double.POSITIVE_INFINITY);
        case "-inf" -> Double.valueOf(Double.NEGATIVE_INFINITY);
        default -> Double.valueOf(value.text());
      };
    } catch (NumberFormatException e) {
      return null;
    }
  }
}
