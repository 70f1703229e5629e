package io.tensorckpt.format.safetensors;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.JsonStringEncoder;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Encodes the length prefix and the JSON header of a safetensors file. */
public final class SafetensorsHeader {
  /** The maximum header length that the reference reader accepts. */
  public static final long MAX_BYTES = 100_000_000;

  /** Aligns every tensor to its element size, as readers that memory-map the file require. */
  public static final Comparator<TensorDescriptor> WIDEST_FIRST =
      Comparator.comparingInt(tensor -> -tensor.dtype().unitBytes());

  private static final int ENTRY_BYTES = 96;
  private static final JsonFactory JSON = new JsonFactory();

  private SafetensorsHeader() {}

  /** Returns an upper bound on the length of the tensor's header entry. */
  public static long estimateEntryBytes(TensorDescriptor tensor) {
    int nameBytes = JsonStringEncoder.getInstance().quoteAsUTF8(tensor.name()).length;
    // The generator encodes a supplementary character as two escapes.
    long supplementaryCount =
        tensor.name().codePoints().filter(Character::isSupplementaryCodePoint).count();
    return ENTRY_BYTES + nameBytes + 8 * supplementaryCount + tensor.shape().toString().length();
  }

  /**
   * Encodes the header for data in the order of {@code tensors}. Throws for a tensor that
   * safetensors cannot represent.
   */
  public static byte[] encode(List<TensorDescriptor> tensors, Map<String, String> metadata)
      throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.write(new byte[Long.BYTES]);
    try (JsonGenerator json = JSON.createGenerator(bytes)) {
      json.writeStartObject();
      json.writeObjectFieldStart(SafetensorsTypes.METADATA);
      // Older versions of transformers reject a file without this key.
      Map<String, String> entries = new LinkedHashMap<>(Map.of("format", "pt"));
      entries.putAll(metadata);
      for (Map.Entry<String, String> entry : entries.entrySet()) {
        json.writeStringField(entry.getKey(), entry.getValue());
      }
      json.writeEndObject();
      long offset = 0;
      for (TensorDescriptor tensor : tensors) {
        json.writeObjectFieldStart(tensor.name());
        json.writeStringField(SafetensorsTypes.DTYPE, getDtypeCode(tensor));
        json.writeFieldName(SafetensorsTypes.SHAPE);
        json.writeArray(tensor.shape().dims(), 0, tensor.shape().rank());
        json.writeFieldName(SafetensorsTypes.OFFSETS);
        json.writeArray(new long[] {offset, offset + tensor.data().length()}, 0, 2);
        json.writeEndObject();
        offset += tensor.data().length();
      }
      json.writeEndObject();
    }
    while (bytes.size() % Long.BYTES != 0) {
      bytes.write(' ');
    }
    return ByteBuffer.wrap(bytes.toByteArray())
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(0, bytes.size() - Long.BYTES)
        .array();
  }

  private static String getDtypeCode(TensorDescriptor tensor) {
    String code = SafetensorsTypes.CODES.get(tensor.dtype());
    if (tensor.name().equals(SafetensorsTypes.METADATA)) {
      throw new InvalidDataException("tensor '%s': safetensors reserves this name", tensor.name());
    } else if (code == null) {
      throw new InvalidDataException(
          "tensor '%s': safetensors has no dtype %s; cast it or leave it out",
          tensor.name(), tensor.dtype());
    } else if (tensor.numel() % tensor.dtype().unitElements() != 0) {
      throw new InvalidDataException(
          "tensor '%s': safetensors cannot hold %s elements that end inside a byte",
          tensor.name(), tensor.dtype());
    }
    return code;
  }
}
