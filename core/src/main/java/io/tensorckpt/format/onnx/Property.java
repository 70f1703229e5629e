package io.tensorckpt.format.onnx;

import io.tensorckpt.format.protobuf.ProtobufCursor;
import java.io.IOException;

/** A {@code StringStringEntryProto}. */
record Property(String key, String value) {
  private static final int KEY = 1;
  private static final int VALUE = 2;

  static Property read(ProtobufCursor entry) throws IOException {
    String key = "";
    String value = "";
    while (entry.next()) {
      if (entry.getFieldNumber() == KEY) {
        key = entry.readString();
      } else if (entry.getFieldNumber() == VALUE) {
        value = entry.readString();
      }
    }
    return new Property(key, value);
  }
}
