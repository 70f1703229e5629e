package io.tensorckpt.cli;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.StringJoiner;

/** Writes small safetensors files of vectors. */
final class Weights {
  private final StringJoiner header = new StringJoiner(",", "{", "}");
  private final ByteBuffer data = ByteBuffer.allocate(4096).order(ByteOrder.LITTLE_ENDIAN);

  Weights with(String name, float... values) {
    return with(name, "F32", values);
  }

  /** The name is put into JSON as it is. The dtype is any of four bytes. */
  Weights with(String name, String dtype, float... values) {
    int start = data.position();
    for (float value : values) {
      data.putFloat(value);
    }
    header.add(
        "\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%s,%s]}"
            .formatted(name, dtype, values.length, start, data.position()));
    return this;
  }

  Path save(Path file) throws IOException {
    byte[] json = header.toString().getBytes(StandardCharsets.UTF_8);
    ByteBuffer whole = ByteBuffer.allocate(8 + json.length + data.position());
    whole.order(ByteOrder.LITTLE_ENDIAN).putLong(json.length).put(json);
    Files.createDirectories(file.getParent());
    return Files.write(file, whole.put(data.array(), 0, data.position()).array());
  }
}
