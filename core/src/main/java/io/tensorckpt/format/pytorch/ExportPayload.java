package io.tensorckpt.format.pytorch;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.pickle.UnnamedTensor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.InputStream;
import java.util.Map;

/** One entry in an {@link ExportArchive}'s table of weights or constants. */
final class ExportPayload {
  private static final long STRIDED = 7;

  /** The export schema has its own dtype codes. */
  private static final Map<Long, DType> DTYPES =
      Map.ofEntries(
          Map.entry(1L, DType.UINT8),
          Map.entry(2L, DType.INT8),
          Map.entry(3L, DType.INT16),
          Map.entry(4L, DType.INT32),
          Map.entry(5L, DType.INT64),
          Map.entry(6L, DType.FLOAT16),
          Map.entry(7L, DType.FLOAT32),
          Map.entry(8L, DType.FLOAT64),
          Map.entry(9L, DType.COMPLEX32),
          Map.entry(10L, DType.COMPLEX64),
          Map.entry(11L, DType.COMPLEX128),
          Map.entry(12L, DType.BOOL),
          Map.entry(13L, DType.BFLOAT16),
          Map.entry(28L, DType.UINT16),
          Map.entry(29L, DType.FLOAT8_E4M3FN),
          Map.entry(30L, DType.FLOAT8_E5M2),
          Map.entry(31L, DType.FLOAT8_E4M3FNUZ),
          Map.entry(32L, DType.FLOAT8_E5M2FNUZ),
          Map.entry(33L, DType.FLOAT8_E8M0FNU),
          Map.entry(34L, DType.UINT32),
          Map.entry(35L, DType.UINT64));

  interface PayloadConsumer {
    void accept(ExportPayload payload) throws IOException;
  }

  final String name;
  String member = "";
  boolean isPickled;
  private long dtype;
  private long layout = STRIDED;
  private long offset;
  private long[] sizes = {};
  private long[] strides = {};

  private ExportPayload(String name) {
    this.name = name;
  }

  static void forEachInTable(InputStream table, PayloadConsumer consumer) throws IOException {
    Json.parse(
        table,
        "the table of tensors",
        parser -> {
          enterOnlyField(parser, "config", "table of tensors");
          Json.requireToken(parser, JsonToken.START_OBJECT, "table of tensors");
          while (Json.nextField(parser)) {
            ExportPayload payload = new ExportPayload(parser.currentName());
            payload.readFields(parser);
            consumer.accept(payload);
          }
        });
  }

  UnnamedTensor createView(ByteSource stored, boolean bigEndian) {
    try {
      DType type = DTYPES.get(dtype);
      if (type == null || layout != STRIDED) {
        throw InvalidDataException.unsupported(
            "dtype %d in layout %d is unsupported", dtype, layout);
      }
      Shape shape = Shape.of(sizes);
      if (stored.length() == 0 && shape.numel() > 0) {
        throw new InvalidDataException("it is a meta or fake tensor, saved without its values");
      }
      return new TorchStorage(type, bigEndian, () -> stored)
          .createView(type, offset, shape, strides);
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
  }

  private void readFields(JsonParser parser) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "entry for a tensor");
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case "path_name" -> member = Json.readString(parser, "path_name");
        case "use_pickle" -> isPickled = parser.getBooleanValue();
        case "tensor_meta" -> {
          if (parser.currentToken() != JsonToken.VALUE_NULL) {
            readLayout(parser);
          }
        }
        default -> parser.skipChildren();
      }
    }
  }

  private void readLayout(JsonParser parser) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "tensor_meta");
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case "dtype" -> dtype = parser.getLongValue();
        case "layout" -> layout = parser.getLongValue();
        case "storage_offset" -> offset = readSize(parser);
        case "sizes" -> sizes = Json.readLongArray(parser, "sizes", ExportPayload::readSize);
        case "strides" -> strides = Json.readLongArray(parser, "strides", ExportPayload::readSize);
        default -> parser.skipChildren();
      }
    }
  }

  /** Reads a concrete size. The schema also allows a symbolic one, which no stored tensor has. */
  private static long readSize(JsonParser parser) throws IOException {
    enterOnlyField(parser, "as_int", "size");
    long size = parser.getLongValue();
    parser.nextToken();
    Json.requireToken(parser, JsonToken.END_OBJECT, "size");
    return size;
  }

  private static void enterOnlyField(JsonParser parser, String field, String description)
      throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, description);
    if (!Json.nextField(parser) || !parser.currentName().equals(field)) {
      throw new InvalidDataException("invalid %s: it has no '%s'", description, field);
    }
  }
}
