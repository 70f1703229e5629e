package io.tensorckpt.transform;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.List;
import java.util.regex.Pattern;

/** Swaps the last two axes of the tensors whose name contains a match of {@code names}. */
public record Transpose(Pattern names) implements Transform {
  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    return Transforms.mapTensors(
        tensors, tensor -> names.matcher(tensor.name()).find() ? tensor.transpose() : tensor);
  }
}
