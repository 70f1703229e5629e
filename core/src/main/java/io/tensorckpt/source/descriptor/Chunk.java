package io.tensorckpt.source.descriptor;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * A contiguous part of a tensor that is itself a tensor of the same rank.
 *
 * @param offset the row-major index of its first element in the whole tensor
 */
public record Chunk(TensorDescriptor tensor, long offset) {
  private static final int MAX_CHUNKS = 1 << 22;

  /** Splits along the outermost axis that meets {@code maxBytes}. String tensors are not split. */
  public static List<Chunk> split(TensorDescriptor tensor, long maxBytes) {
    DType dtype = tensor.dtype();
    Shape shape = tensor.shape();
    if (tensor.data().length() <= maxBytes || dtype == DType.STRING || shape.rank() == 0) {
      return List.of(new Chunk(tensor, 0));
    }
    if (tensor.data().length() / maxBytes > MAX_CHUNKS) {
      throw new InvalidDataException(
          "chunkBytes is too small: tensor '%s' would exceed %d rows", tensor.name(), MAX_CHUNKS);
    }
    int unit = dtype.unitElements();
    long maxElements = Math.max(1, maxBytes / dtype.unitBytes()) * unit;
    for (int axis = 0; axis < shape.rank(); axis++) {
      long stride = shape.stride(axis);
      long group = unit / BigInteger.valueOf(unit).gcd(BigInteger.valueOf(stride)).longValue();
      long step = maxElements / stride / group * group;
      long span = stride * shape.dim(axis);
      if (step > 0 && (span == shape.numel() || span % unit == 0)) {
        return split(tensor, axis, span, step * stride);
      }
    }
    // Rows are not byte-aligned, so chunks must cross row boundaries.
    return split(tensor, shape.rank() - 1, shape.numel(), maxElements);
  }

  private static List<Chunk> split(
      TensorDescriptor tensor, int axis, long span, long chunkElements) {
    DType dtype = tensor.dtype();
    long[] dims = tensor.shape().dims();
    Arrays.fill(dims, 0, axis, 1);
    List<Chunk> chunks = new ArrayList<>();
    for (long start = 0; start < tensor.numel(); start += span) {
      long offset = start;
      for (ByteSource data :
          tensor
              .data()
              .split(
                  dtype.byteCount(start), dtype.byteCount(span), dtype.byteCount(chunkElements))) {
        long count = Math.min(chunkElements, start + span - offset);
        dims[axis] = count / tensor.shape().stride(axis);
        chunks.add(new Chunk(tensor.withData(dtype, Shape.of(dims), data), offset));
        offset += count;
      }
    }
    return chunks;
  }
}
