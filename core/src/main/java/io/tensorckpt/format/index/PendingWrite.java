package io.tensorckpt.format.index;

import com.fasterxml.jackson.core.JsonGenerator;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.util.HashMap;
import java.util.Map;

/**
 * The commit record, which exists beside a checkpoint while a write replaces its files. Each map is
 * from file name to length in bytes.
 *
 * @param replaced the files of the old checkpoint
 * @param added the files of the new checkpoint
 */
public record PendingWrite(Map<String, Long> replaced, Map<String, Long> added) {
  private static final int VERSION = 1;

  public byte[] encode() throws IOException {
    return Json.write(json -> {
      json.writeNumberField("version", VERSION);
      writeLengths(json, "replaced", replaced);
      writeLengths(json, "added", added);
    });
  }

  static PendingWrite parse(InputStream in) throws IOException {
    JsonValue record = JsonValue.parse(in, "the commit record");
    if (record.get("version").integer(0) != VERSION) {
      throw new InvalidDataException(
          "the commit record is truncated or unsupported: expected version %d, found '%.20s'",
          VERSION, record.get("version").text());
    }
    return new PendingWrite(
        parseLengths(record.get("replaced")), parseLengths(record.get("added")));
  }

  private static void writeLengths(JsonGenerator json, String key, Map<String, Long> lengths)
      throws IOException {
    json.writeObjectFieldStart(key);
    for (Map.Entry<String, Long> file : lengths.entrySet()) {
      json.writeNumberField(file.getKey(), file.getValue());
    }
    json.writeEndObject();
  }

  private static Map<String, Long> parseLengths(JsonValue files) {
    Map<String, Long> lengths = new HashMap<>();
    files.fields().forEach((name, length) -> lengths.put(name, length.integer(-1)));
    return lengths;
  }
}
