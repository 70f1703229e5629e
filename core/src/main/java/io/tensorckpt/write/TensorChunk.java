package io.tensorckpt.write;

import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.TensorType;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A contiguous range of a tensor's elements, and the source of its bytes. */
public record TensorChunk(
    Span span, ByteSource data, StoredFile file, @Nullable DecodingFailure undecoded)
    implements Serializable {
  /**
   * @param shape the shape of the whole tensor
   * @param offset the index of the first element
   * @param count the number of elements
   */
  public record Span(String name, DType dtype, Shape shape, long offset, long count)
      implements Serializable {
    public TensorType type() {
      return new TensorType(dtype, shape);
    }
  }

  /** Returns whole tensors in the order of their first chunks. Fails for a gap or an overlap. */
  public static List<TensorDescriptor> assembleTensors(List<TensorChunk> chunks) {
    Map<String, List<TensorChunk>> byName = new LinkedHashMap<>();
    for (TensorChunk chunk : chunks) {
      byName.computeIfAbsent(chunk.span.name, name -> new ArrayList<>(1)).add(chunk);
    }
    return byName.values().stream().map(TensorChunk::concatenateChunks).toList();
  }

  private static TensorDescriptor concatenateChunks(List<TensorChunk> chunks) {
    chunks.sort(Comparator.comparingLong(chunk -> chunk.span.offset));
    Span first = chunks.get(0).span;
    long next = 0;
    Span previous = null;
    for (TensorChunk chunk : chunks) {
      Span span = chunk.span;
      if (span.offset < next || span.equals(previous)) {
        throw createTensorError(
            first, "the name is repeated, or pieces overlap at element " + span.offset);
      } else if (span.dtype != first.dtype || !span.shape.equals(first.shape)) {
        throw createTensorError(
            first,
            "the name is repeated with another dtype or shape: "
                + first.dtype
                + " "
                + first.shape
                + " and "
                + span.dtype
                + " "
                + span.shape);
      } else if (span.offset > next) {
        throw createGapError(first, next, span.offset);
      } else if (span.count > first.shape.numel() - next) {
        throw createTensorError(first, "a piece goes beyond the shape " + first.shape);
      } else if (next % first.dtype.unitElements() != 0) {
        throw createTensorError(
            first, "a piece starts inside a byte or a block, at element " + next);
      }
      next += span.count;
      previous = span;
    }
    if (next < first.shape.numel()) {
      throw createGapError(first, next, first.shape.numel());
    }
    ByteSource data = ConcatenatedSource.of(chunks.stream().map(TensorChunk::data).toList());
    return new TensorDescriptor(
        first.name,
        first.dtype,
        first.shape,
        data,
        chunks.get(0).file,
        first.name,
        chunks.get(0).undecoded,
        false);
  }

  private static InvalidDataException createGapError(Span tensor, long from, long to) {
    return createTensorError(
        tensor, "a piece is missing: no row holds elements " + from + " to " + (to - 1));
  }

  private static InvalidDataException createTensorError(Span tensor, String problem) {
    return new InvalidDataException("tensor '%s': %s", tensor.name, problem);
  }
}
