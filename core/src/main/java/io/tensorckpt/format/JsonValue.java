package io.tensorckpt.format;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** A small JSON document in memory, such as a config. An absent key reads as {@link #MISSING}. */
public record JsonValue(@Nullable Object value) {
  public static final JsonValue MISSING = new JsonValue(null);
  public static final int MAX_FILE_BYTES = 16 << 20;

  private static final Pattern FALSY_LITERAL = Pattern.compile("false|-?0(\\.0+)?([eE].*)?");

  /** A number or a boolean, as the file spells it. */
  private record Literal(String text) {}

  /** Reads the value at the parser's current token. The parser limits the nesting depth. */
  public static JsonValue read(JsonParser parser) throws IOException {
    if (parser.currentToken() == null) {
      throw new InvalidDataException("a JSON file is empty or truncated");
    } else if (parser.isExpectedStartObjectToken()) {
      Map<String, JsonValue> fields = new LinkedHashMap<>();
      while (Json.nextField(parser)) {
        fields.put(parser.currentName(), read(parser));
      }
      return new JsonValue(fields);
    } else if (parser.isExpectedStartArrayToken()) {
      List<JsonValue> items = new ArrayList<>();
      while (parser.nextToken() != JsonToken.END_ARRAY) {
        items.add(read(parser));
      }
      return new JsonValue(items);
    }
    return switch (parser.currentToken()) {
      case VALUE_NULL -> MISSING;
      case VALUE_STRING -> new JsonValue(parser.getText());
      default -> new JsonValue(new Literal(parser.getText()));
    };
  }

  public static JsonValue parse(InputStream in, String description) throws IOException {
    JsonValue[] root = {MISSING};
    Json.parse(
        in,
        description,
        parser -> {
          if (parser.currentToken() == null) {
            throw new InvalidDataException("%s is empty", description);
          }
          root[0] = read(parser);
        });
    return root[0];
  }

  /** Parses a config file. Returns {@link #MISSING} if it does not exist. */
  public static JsonValue load(String path, FileAccess access) {
    try (ReadSession session = new ReadSession(access)) {
      Optional<StoredFile> file = access.findFile(path);
      if (file.isPresent() && file.get().length() > MAX_FILE_BYTES) {
        throw InvalidDataException.limitExceeded(
            "%s is too large for a config: the limit is %d bytes", path, MAX_FILE_BYTES);
      }
      return file.isEmpty()
          ? MISSING
          : parse(new ByteSourceInputStream(session, ByteSource.of(file.get())), path);
    } catch (IOException e) {
      throw FileReadException.of(path, e);
    }
  }

  /** Returns null, a map or a list of values, or the text of a scalar. */
  @Override
  public @Nullable Object value() {
    return value instanceof Literal literal ? literal.text : value;
  }

  public boolean isMissing() {
    return value == null;
  }

  /** Returns whether it is truthy in Python: not null, false, zero or empty. */
  public boolean isSet() {
    return value instanceof Literal literal
        ? !FALSY_LITERAL.matcher(literal.text).matches()
        : !fields().isEmpty() || !items().isEmpty() || !text().isEmpty();
  }

  public JsonValue or(JsonValue other) {
    return isMissing() ? other : this;
  }

  public JsonValue get(String key) {
    return fields().getOrDefault(key, MISSING);
  }

  /** Returns this object, with the value from {@code defaults} for each absent or null key. */
  public JsonValue withDefaults(JsonValue defaults) {
    Map<String, JsonValue> merged = new LinkedHashMap<>(fields());
    defaults.fields().forEach((key, fallback) -> merged.merge(key, fallback, JsonValue::or));
    return new JsonValue(merged);
  }

  /** Returns an object with only the keys that {@code predicate} accepts. */
  public JsonValue filterKeys(Predicate<String> predicate) {
    Map<String, JsonValue> filtered = new LinkedHashMap<>(fields());
    filtered.keySet().removeIf(predicate.negate());
    return new JsonValue(filtered);
  }

  /** Returns the fields in file order; empty if this is not an object. */
  @SuppressWarnings("unchecked")
  public Map<String, JsonValue> fields() {
    return value instanceof Map<?, ?> ? (Map<String, JsonValue>) value : Map.of();
  }

  @SuppressWarnings("unchecked")
  public List<JsonValue> items() {
    return value instanceof List<?> ? (List<JsonValue>) value : List.of();
  }

  /** Returns a string, number or boolean as the file spells it; empty for anything else. */
  public String text() {
    return value() instanceof String text ? text : "";
  }

  public long[] integers() {
    return items().stream().mapToLong(item -> item.integer(0)).toArray();
  }

  public double number(String description) {
    try {
      return new BigDecimal(text()).doubleValue();
    } catch (NumberFormatException e) {
      throw new InvalidDataException("%s is '%.40s', which is not a number", description, text());
    }
  }

  public long integer(long defaultValue) {
    try {
      return isMissing() ? defaultValue : Long.parseLong(text());
    } catch (NumberFormatException e) {
      throw new InvalidDataException("'%.40s' is not a whole number", text());
    }
  }
}
