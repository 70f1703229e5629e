package io.tensorckpt.format.onnx;

import com.google.protobuf.CodedOutputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** Builds the messages that ONNX's own writer would not. */
final class ProtoBuilder {
  private final ByteArrayOutputStream bytes = new ByteArrayOutputStream();
  private final CodedOutputStream out = CodedOutputStream.newInstance(bytes);

  static ProtoBuilder newTensor(String name, int dataType, long length) throws IOException {
    return new ProtoBuilder().addVarint(1, length).addVarint(2, dataType).addString(8, name);
  }

  static ProtoBuilder newNode(String op, String name, String output, String... inputs)
      throws IOException {
    ProtoBuilder node = new ProtoBuilder().addString(4, op).addString(3, name).addString(2, output);
    for (String input : inputs) {
      node.addString(1, input);
    }
    return node;
  }

  ProtoBuilder addVarint(int field, long value) throws IOException {
    out.writeInt64(field, value);
    return this;
  }

  ProtoBuilder addFloat(int field, float value) throws IOException {
    out.writeFloat(field, value);
    return this;
  }

  ProtoBuilder addPackedVarints(int field, long... values) throws IOException {
    ProtoBuilder run = new ProtoBuilder();
    for (long value : values) {
      run.out.writeInt64NoTag(value);
    }
    return addMessage(field, run);
  }

  ProtoBuilder addString(int field, String value) throws IOException {
    return addBytes(field, value.getBytes(StandardCharsets.UTF_8));
  }

  ProtoBuilder addBytes(int field, byte[] value) throws IOException {
    out.writeByteArray(field, value);
    return this;
  }

  /** Ends the message with the start of a value, which the caller supplies. */
  ProtoBuilder addFieldHeader(int field, long length) throws IOException {
    out.writeTag(field, 2);
    out.writeInt64NoTag(length);
    return this;
  }

  ProtoBuilder addMessage(int field, ProtoBuilder value) throws IOException {
    return addBytes(field, value.toBytes());
  }

  ProtoBuilder addProperty(int field, String key, String value) throws IOException {
    return addMessage(field, new ProtoBuilder().addString(1, key).addString(2, value));
  }

  /** Saves this graph as a model. */
  Path saveModel(Path file) throws IOException {
    ProtoBuilder opset = new ProtoBuilder().addVarint(2, 21);
    return new ProtoBuilder().addVarint(1, 10).addMessage(7, this).addMessage(8, opset).save(file);
  }

  Path save(Path file) throws IOException {
    return Files.write(file, toBytes());
  }

  byte[] toBytes() throws IOException {
    out.flush();
    return bytes.toByteArray();
  }
}
