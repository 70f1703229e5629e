package io.tensorckpt.scan;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * What a header says about a tensor, without the location of its bytes.
 *
 * @param numel of the slice, if the record is one index of an axis. {@code shape} is always the
 *     whole tensor's
 * @param storedName the name before any renaming
 * @param token the text of the token that a slice is the row of; null if it is unknown
 */
public record TensorMetadata(
    String name,
    DType dtype,
    Shape shape,
    long numel,
    long byteCount,
    String storedName,
    boolean isTrainingState,
    @Nullable String token)
    implements Serializable {
  public static TensorMetadata of(TensorDescriptor tensor) {
    return new TensorMetadata(
        tensor.name(),
        tensor.dtype(),
        tensor.shape(),
        tensor.numel(),
        tensor.data().length(),
        tensor.storedName(),
        tensor.isTrainingState(),
        null);
  }

  /** Returns the metadata of one index of {@code axis}. */
  TensorMetadata toSlice(int axis, @Nullable String sliceToken) {
    long length = shape.dim(axis);
    return new TensorMetadata(
        name,
        dtype,
        shape,
        numel / length,
        byteCount / length,
        storedName,
        isTrainingState,
        sliceToken);
  }

  /** Returns whether its values are floating-point, complex or block-quantized numbers. */
  public boolean isFloating() {
    return !dtype.isInteger() && dtype != DType.STRING;
  }

  public boolean isWeight() {
    return isFloating() && !isTrainingState;
  }
}
