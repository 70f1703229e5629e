package io.tensorckpt.format;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.Arrays;

/** Streaming JSON for headers and indexes. The token helpers serve any Jackson parser. */
public final class Json {
  /** Matches a JSON document up to its first key, including an optional byte-order mark. */
  public static final String OBJECT_START_REGEX = "(?:\\xef\\xbb\\xbf)?\\s*\\{\\s*";

  private static final JsonFactory FACTORY =
      JsonFactory.builder()
          // Keys are tensor names that occur once, so interning them has no benefit.
          .disable(JsonFactory.Feature.INTERN_FIELD_NAMES)
          .disable(JsonFactory.Feature.FAIL_ON_SYMBOL_HASH_OVERFLOW)
          // Python writes NaN and Infinity, so an index's metadata may contain them.
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .streamReadConstraints(
              // The document's size is already bounded.
              StreamReadConstraints.builder()
                  .maxStringLength(Integer.MAX_VALUE)
                  .maxNameLength(Integer.MAX_VALUE)
                  .build())
          .build();

  public interface DocumentHandler {
    void handle(JsonParser parser) throws IOException;
  }

  public interface LongReader {
    long read(JsonParser parser) throws IOException;
  }

  public interface FieldWriter {
    void write(JsonGenerator json) throws IOException;
  }

  private Json() {}

  /** Returns a pretty-printed JSON object with {@code fields}. */
  public static byte[] write(FieldWriter fields) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (JsonGenerator json = FACTORY.createGenerator(bytes).useDefaultPrettyPrinter()) {
      json.writeStartObject();
      fields.write(json);
      json.writeEndObject();
    }
    bytes.write('\n');
    return bytes.toByteArray();
  }

  /**
   * Calls {@code handler} with the parser on the document's first token, and closes {@code in}.
   *
   * @param description names the document in error messages, such as "the header"
   */
  public static void parse(InputStream in, String description, DocumentHandler handler)
      throws IOException {
    try (JsonParser parser = FACTORY.createParser(in)) {
      parser.nextToken();
      handler.handle(parser);
    } catch (JsonProcessingException e) {
      throw new InvalidDataException(
          "%s is truncated or invalid JSON: %s", description, e.getOriginalMessage());
    }
  }

  /** Advances to the next field's value. Returns false at the end of the object. */
  public static boolean nextField(JsonParser parser) throws IOException {
    return parser.nextToken() == JsonToken.FIELD_NAME && parser.nextToken() != null;
  }

  public static void requireToken(JsonParser parser, JsonToken token, String description)
      throws IOException {
    if (parser.currentToken() != token) {
      throw new InvalidDataException(
          "invalid %s: expected %s, found '%.40s'", description, token, parser.getText());
    }
  }

  public static String readString(JsonParser parser, String description) throws IOException {
    requireToken(parser, JsonToken.VALUE_STRING, description);
    return parser.getText();
  }

  /** Reads a short array of integers, such as a shape. */
  public static long[] readLongArray(JsonParser parser, String description) throws IOException {
    return readLongArray(
        parser,
        description,
        elementReader -> {
          requireToken(elementReader, JsonToken.VALUE_NUMBER_INT, description);
          return elementReader.getLongValue();
        });
  }

  public static long[] readLongArray(
      JsonParser parser, String description, LongReader elementReader) throws IOException {
    requireToken(parser, JsonToken.START_ARRAY, description);
    long[] values = new long[2];
    int count = 0;
    while (parser.nextToken() != JsonToken.END_ARRAY) {
      if (count == values.length) {
        values = Arrays.copyOf(values, Shape.checkRank(count + 1L));
      }
      values[count++] = elementReader.read(parser);
    }
    return count == values.length ? values : Arrays.copyOf(values, count);
  }
}
