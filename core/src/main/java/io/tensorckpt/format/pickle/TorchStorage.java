package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.ByteSwap;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.List;
import java.util.function.Supplier;

/**
 * A torch storage: the flat array of which tensors are views.
 *
 * @param bytes evaluated only after the whole pickle is parsed
 */
public record TorchStorage(DType dtype, boolean bigEndian, Supplier<ByteSource> bytes) {
  /** A persistent id: {@code ("storage", class, key, location, count, ...)}. */
  public record Id(DType dtype, String key, long count) {
    public static Id of(Object id) throws IOException {
      List<Object> parts = id instanceof PickleNode tuple ? tuple.items() : List.of();
      if (parts.size() < 5
          || !(parts.get(0) instanceof PickleString tag && tag.contentEquals("storage"))) {
        throw InvalidDataException.unsupported(
            "the pickle has a persistent id of an unsupported kind");
      }
      return new Id(
          TorchType.ofStorage(parts.get(1)),
          parts.get(2) instanceof Long number
              ? number.toString()
              : PickleValues.asString(parts.get(2)),
          PickleValues.asLong(parts.get(4)));
    }

    public long byteCount() {
      return computeByteCount(dtype, count);
    }
  }

  public static long computeByteCount(DType dtype, long units) {
    return Shape.of(units, dtype.unitBytes()).numel();
  }

  /** Returns a slice. {@code offset} and {@code count} are in elements. */
  public TorchStorage slice(long offset, long count) {
    return new TorchStorage(
        dtype,
        bigEndian,
        () -> bytes.get().slice(computeByteCount(dtype, offset), computeByteCount(dtype, count)));
  }

  public UnnamedTensor createView(DType type, long offset, Shape shape, long[] strides) {
    ByteSource stored =
        ByteSwap.of(bytes.get(), bigEndian ? type.getComponentType().unitBytes() : 1);
    ByteSource data = StridedSource.of(stored, type.unitBytes(), offset, shape, strides);
    return new UnnamedTensor(type, TorchType.unpackShape(type, shape), data);
  }

  UnnamedTensor toTensor() {
    return createView(dtype, 0, Shape.of(bytes.get().length() / dtype.unitBytes()), new long[] {1});
  }
}
