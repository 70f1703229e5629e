package io.tensorckpt.report;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import io.tensorckpt.view.Projection;
import io.tensorckpt.view.RowValues;
import io.tensorckpt.view.ViewColumn;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Writes rows as ASCII JSON Lines, with every column. JSON has no Infinity or NaN, so they become
 * strings.
 */
public record JsonLines<T>(Projection<T> projection, Writer output) {
  private static final JsonFactory FACTORY =
      JsonFactory.builder()
          .enable(JsonWriteFeature.ESCAPE_NON_ASCII)
          .disable(StreamWriteFeature.AUTO_CLOSE_TARGET)
          .disable(StreamWriteFeature.FLUSH_PASSED_TO_STREAM)
          .build();

  public void writeRecord(T record) {
    try (JsonGenerator json = FACTORY.createGenerator(output)) {
      json.writeStartObject();
      for (ViewColumn<T> column : projection.getColumns()) {
        json.writeFieldName(column.name());
        writeValue(json, RowValues.boxArray(column.getValue(record)));
      }
      json.writeEndObject();
      json.writeRaw('\n');
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void writeValue(JsonGenerator json, @Nullable Object value) throws IOException {
    if (value instanceof List<?> items) {
      json.writeStartArray();
      for (Object item : items) {
        writeValue(json, item);
      }
      json.writeEndArray();
    } else if (value instanceof Map<?, ?> entries) {
      json.writeStartObject();
      for (Map.Entry<?, ?> entry : entries.entrySet()) {
        json.writeFieldName(entry.getKey().toString());
        writeValue(json, entry.getValue());
      }
      json.writeEndObject();
    } else {
      json.writeObject(value instanceof Instant time ? time.toString() : value);
    }
  }
}
