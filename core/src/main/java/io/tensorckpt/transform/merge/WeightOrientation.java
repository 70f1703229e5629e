package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Decides whether a square weight is stored as {@code [inputs, outputs]}, as {@code Conv1D} does.
 *
 * <p>PEFT decides by each module's class, and overwrites {@code fan_in_fan_out} as it wraps them.
 * The saved value therefore describes only the last module.
 */
final class WeightOrientation {
  /** Group 1 is the block, group 2 its attention or MLP module, and group 3 the layer. */
  private static final Pattern GPT_WEIGHT =
      Pattern.compile("(.*?)(\\w+\\.)?(?<![^.])(c_attn|c_proj|c_fc|q_attn)\\.weight");

  private final Map<String, TensorDescriptor> base;
  private final AdapterConfig config;
  private final boolean hasGptBlocks;
  private final boolean isFlagContradicted;

  /**
   * @param base the base's tensors by name
   * @param modulesByTarget the modules, by the name of their weight in {@code base}
   */
  WeightOrientation(
      Map<String, TensorDescriptor> base,
      Map<String, AdapterModule> modulesByTarget,
      AdapterConfig config) {
    this.base = base;
    this.config = config;
    hasGptBlocks = base.keySet().stream().anyMatch(name -> name.endsWith(".c_attn.weight"));
    isFlagContradicted =
        modulesByTarget.entrySet().stream()
            .anyMatch(entry ->
                entry.getValue() instanceof LoraModule module
                    && module.getFactorA().shape().rank() == 2
                    && !module.isEmbedding()
                    && !Embeddings.isHead(entry.getKey())
                    && contradictsFlag(entry.getKey(), module));
  }

  /**
   * Returns whether the matrix {@code weight}, whose {@code axis} has {@code length} if it is not
   * transposed, is.
   */
  boolean isTransposed(TensorDescriptor weight, int axis, long length) {
    Shape shape = weight.shape();
    return shape.dim(0) == shape.dim(1) ? isTransposed(weight.name()) : shape.dim(axis) != length;
  }

  /**
   * Returns whether the square weight {@code name} of a linear layer is transposed.
   *
   * @throws InvalidDataException if neither the base nor the config determines it
   */
  boolean isTransposed(String name) {
    Matcher gptWeight = GPT_WEIGHT.matcher(name);
    if (gptWeight.matches()) {
      // The fused projection has more outputs than inputs, and the class of its block's other
      // layers.
      Optional<Shape> fusedShape =
          Stream.of(name.substring(0, gptWeight.start(3)), gptWeight.group(1) + "attn.")
              .flatMap(module -> findRectangularShape(module + "c_attn.weight").stream())
              .findFirst();
      if (fusedShape.isPresent()) {
        return fusedShape.get().dim(0) < fusedShape.get().dim(1);
      }
    } else if (hasGptBlocks || Embeddings.isHead(name)) {
      return false;
    }
    if (isFlagContradicted) {
      throw InvalidDataException.unsupported(
          "%s: fan_in_fan_out contradicts the shapes of other target modules, so the orientation of the square weight '%s' is unknown",
          config.path(), name);
    }
    return config.isSet("fan_in_fan_out");
  }

  private boolean contradictsFlag(String name, LoraModule module) {
    return findRectangularShape(name)
        .filter(shape -> shape.equals(module.getProductShape()) == config.isSet("fan_in_fan_out"))
        .filter(shape -> shape.numel() == module.getProductShape().numel())
        .isPresent();
  }

  private Optional<Shape> findRectangularShape(String name) {
    return Optional.ofNullable(base.get(name))
        .map(TensorDescriptor::shape)
        .filter(shape -> shape.rank() == 2 && shape.dim(0) != shape.dim(1));
  }
}
