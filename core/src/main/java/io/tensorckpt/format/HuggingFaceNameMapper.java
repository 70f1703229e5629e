package io.tensorckpt.format;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;

/** Maps exported tensors to the names and layouts of the Hugging Face model that they came from. */
public interface HuggingFaceNameMapper extends Serializable {
  /**
   * Maps the tensors without reading their values.
   *
   * @param tensors a checkpoint's tensors under their stored names
   * @return the mapped tensors. A tensor without a counterpart is unchanged, and a stack of experts
   *     becomes several tensors
   * @throws io.tensorckpt.tensor.InvalidDataException if the architecture is unsupported or a shape
   *     contradicts the header
   */
  List<TensorDescriptor> restore(List<TensorDescriptor> tensors);

  /**
   * Checks the settings that {@link #restore} depends on.
   *
   * @param isIgnored whether the option {@code ignoreConfigKeys} lists a key
   * @throws io.tensorckpt.tensor.InvalidDataException naming the settings that it cannot map
   */
  default void checkSettings(Predicate<String> isIgnored) {}

  /** Returns a mapper that does not apply the optional settings that {@code isIgnored} accepts. */
  default HuggingFaceNameMapper withoutSettings(Predicate<String> isIgnored) {
    return this;
  }

  /**
   * Returns the mapped model's {@code config.json}, if the checkpoint's settings determine it.
   *
   * @param tensors the checkpoint's tensors, before or after {@link #restore}
   */
  default Optional<byte[]> deriveConfig(List<TensorDescriptor> tensors) {
    return Optional.empty();
  }

  /** Returns the quantizations that the export's graph declares, by stored names. */
  default List<DeclaredQuantization> listQuantizations() {
    return List.of();
  }
}
