package io.tensorckpt.scan;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * A tensor, or a chunk of one, or a checkpoint that could not be read.
 *
 * @param offset the index of the chunk's first element in the whole tensor
 * @param tiedTo the first name of the same stored values, if this is an alias
 * @param data null unless the scan has read it
 */
public record TensorRow(
    String checkpoint,
    @Nullable TensorDescriptor tensor,
    long offset,
    @Nullable Shape wholeShape,
    @Nullable String tiedTo,
    byte @Nullable [] data,
    @Nullable Failure error)
    implements Serializable {
  TensorRow withResult(byte @Nullable [] newData, @Nullable Failure newError) {
    return new TensorRow(checkpoint, tensor, offset, wholeShape, tiedTo, newData, newError);
  }
}
