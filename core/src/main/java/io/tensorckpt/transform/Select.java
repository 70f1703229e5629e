package io.tensorckpt.transform;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.List;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Keeps the tensors whose name contains a match of {@code include} and none of {@code exclude}. */
public record Select(@Nullable Pattern include, @Nullable Pattern exclude) implements Transform {
  public boolean matchesName(String name) {
    return (include == null || include.matcher(name).find())
        && (exclude == null || !exclude.matcher(name).find());
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    return include == null && exclude == null
        ? tensors
        : tensors.stream().filter(tensor -> matchesName(tensor.name())).toList();
  }
}
