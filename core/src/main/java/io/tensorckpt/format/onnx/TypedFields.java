package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** The sizes of a message's repeated value fields, recorded while skipping them. */
final class TypedFields {
  private static final int MAX_VARINT_BYTES = 10;

  private static final class FieldStats {
    long varintCount;
    long runCount;
    long runBytes;
    @Nullable ByteSource lastRun;
  }

  private final ByteSource message;
  private final Map<Integer, FieldStats> statsByField = new HashMap<>();

  TypedFields(ProtobufCursor message) {
    this.message = message.sliceMessage();
  }

  void recordEntry(ProtobufCursor entry) {
    FieldStats stats =
        statsByField.computeIfAbsent(entry.getFieldNumber(), field -> new FieldStats());
    if (entry.isVarint()) {
      stats.varintCount++;
    } else {
      stats.lastRun = entry.sliceValue();
      stats.runCount++;
      stats.runBytes += entry.valueLength();
    }
  }

  boolean hasField(int field) {
    return statsByField.containsKey(field);
  }

  /**
   * Returns the element count of a field that has no shape. Packed integers are read to count them.
   */
  long countElements(HeaderContext context, int field, DType dtype) throws IOException {
    FieldStats stats = getStats(field);
    if (dtype == DType.STRING) {
      return stats.runCount;
    } else if (FieldCodec.isFixedWidth(dtype)) {
      return stats.runBytes / dtype.unitBytes();
    } else if (stats.runCount == 0) {
      return stats.varintCount;
    }
    long[] count = {0};
    for (ProtobufCursor entry = ProtobufCursor.of(context.openInput(message)); entry.next(); ) {
      if (entry.getFieldNumber() == field) {
        entry.forEachVarint(value -> count[0]++);
      }
    }
    return count[0];
  }

  /**
   * Returns the field's data. The exact count of packed integers is checked only when they are
   * read.
   */
  ByteSource getData(int field, DType dtype, Shape shape) {
    FieldStats stats = getStats(field);
    long length = dtype.byteCount(shape.numel());
    boolean isCountValid;
    if (dtype == DType.STRING) {
      isCountValid = stats.varintCount == 0 && stats.runCount == shape.numel();
      length = Integer.BYTES * stats.runCount + stats.runBytes;
    } else if (FieldCodec.isFixedWidth(dtype)) {
      isCountValid = stats.varintCount == 0 && stats.runBytes == length;
      if (isCountValid && stats.runCount == 1 && stats.lastRun != null) {
        return stats.lastRun;
      }
    } else {
      long packed = length / dtype.unitBytes() - stats.varintCount;
      isCountValid = packed <= stats.runBytes && stats.runBytes <= packed * MAX_VARINT_BYTES;
    }
    if (!isCountValid) {
      throw hasField(field)
          ? FieldCodec.createCountMismatchException(dtype, shape)
          : new InvalidDataException(
              "the file is truncated or damaged: %s of shape %s has no data", dtype, shape);
    }
    return length == 0
        ? message.slice(0, 0)
        : new DecodedSource(message, new FieldCodec(field, dtype, shape), length);
  }

  private FieldStats getStats(int field) {
    return statsByField.getOrDefault(field, new FieldStats());
  }
}
