package io.tensorckpt.format.megatron;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.LongStream;

/** Looks up Megatron's weights, whether or not they are stacked, and tracks which were used. */
final class StoredWeights {
  private static final String LAYERS = "decoder.layers.";

  /** Transformer Engine keeps its FP8 scaling history in {@code _extra_state}. */
  private static final Pattern NOT_A_WEIGHT =
      Pattern.compile(
          "^((chained_\\d+\\.)?optimizer\\.|rng_state|rerun_state_machine|common_state)|\\._extra_state");

  private final Map<String, TensorDescriptor> tensorsByName = new LinkedHashMap<>();
  private final Set<String> usedNames = new HashSet<>();
  private final Architecture architecture;

  StoredWeights(List<TensorDescriptor> tensors, Architecture architecture) {
    this.architecture = architecture;
    tensors.stream()
        .filter(it -> !it.isTrainingState() && !NOT_A_WEIGHT.matcher(it.name()).find())
        .forEach(it -> tensorsByName.put(it.name(), it));
  }

  /** Returns the weight {@code name} if it is stored. */
  Optional<TensorDescriptor> find(String name) {
    Optional<TensorDescriptor> tensor = Optional.ofNullable(tensorsByName.get(name));
    tensor.ifPresent(it -> usedNames.add(name));
    return tensor;
  }

  TensorDescriptor require(String name) {
    return find(name).orElseThrow(() -> createMissingWeightException(name));
  }

  /** Returns a layer's weight, under the first of {@code suffixes} that is stored. */
  TensorDescriptor requireInLayer(int layer, Shape shape, String... suffixes) {
    return findInLayer(layer, shape, suffixes)
        .orElseThrow(() -> createMissingWeightException(LAYERS + layer + "." + suffixes[0]));
  }

  /** Returns the weight of {@code module} in each of a layer's experts. */
  List<TensorDescriptor> requireInExperts(int layer, Shape shape, String module) {
    Optional<TensorDescriptor> stack =
        findInLayer(
            layer,
            prependAxis(architecture.expertCount, shape),
            "mlp.experts.experts." + module + ".weight");
    List<TensorDescriptor> weights = new ArrayList<>();
    for (int expert = 0; expert < architecture.expertCount; expert++) {
      weights.add(
          stack.isPresent()
              ? stack.get().selectRow(expert)
              : requireInLayer(
                  layer,
                  shape,
                  "mlp.experts.local_experts." + expert + "." + module + ".weight",
                  "mlp.experts." + module + ".weight" + expert));
    }
    return weights;
  }

  private Optional<TensorDescriptor> findInLayer(int layer, Shape shape, String... suffixes) {
    for (String suffix : suffixes) {
      Optional<TensorDescriptor> weight =
          find(LAYERS + layer + "." + suffix)
              .map(it -> requireShape(it, shape))
              .or(() -> findInStack(layer, shape, suffix));
      if (weight.isPresent()) {
        return weight;
      }
    }
    return Optional.empty();
  }

  private Optional<TensorDescriptor> findInStack(int layer, Shape shape, String suffix) {
    return find(LAYERS + suffix)
        .map(it -> requireShape(it, prependAxis(architecture.layerCount, shape)).selectRow(layer));
  }

  /** Throws if a weight was never looked up. */
  void requireAllUsed() {
    for (String name : tensorsByName.keySet()) {
      if (!usedNames.contains(name)) {
        throw InvalidDataException.unsupported(
                "names=hf has no counterpart for it in a %s model", architecture.family.modelType)
            .withTensorName(name);
      }
    }
  }

  static TensorDescriptor requireShape(TensorDescriptor tensor, Shape expected) {
    if (!tensor.shape().equals(expected)) {
      throw new InvalidDataException(
              "Megatron's settings imply shape %s, found %s", expected, tensor.shape())
          .withTensorName(tensor.name());
    }
    return tensor;
  }

  private static Shape prependAxis(long length, Shape shape) {
    return Shape.of(
        LongStream.concat(LongStream.of(length), LongStream.of(shape.dims())).toArray());
  }

  private static InvalidDataException createMissingWeightException(String name) {
    return new InvalidDataException(
        "Megatron's settings imply the weight %s, which is missing", name);
  }
}
