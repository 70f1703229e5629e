package io.tensorckpt.format.index;

import io.tensorckpt.format.Json;
import java.io.IOException;
import java.util.Map;

/** An index to be written. */
public record ShardIndex(Map<String, String> shardOfTensor, long totalSize) {
  public byte[] encode() throws IOException {
    return Json.write(json -> {
      json.writeObjectFieldStart(ShardIndexFormat.METADATA);
      json.writeNumberField("total_size", totalSize);
      json.writeEndObject();
      json.writeObjectFieldStart(ShardIndexFormat.WEIGHT_MAP);
      for (Map.Entry<String, String> tensor : shardOfTensor.entrySet()) {
        json.writeStringField(tensor.getKey(), tensor.getValue());
      }
      json.writeEndObject();
    });
  }
}
