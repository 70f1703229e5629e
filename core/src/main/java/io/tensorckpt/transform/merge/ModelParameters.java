package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.names.MemoryName;
import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import io.tensorckpt.checkpoint.names.MemoryNameIndex;
import io.tensorckpt.checkpoint.names.TransformersNames;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/**
 * Reads and changes a base's stored tensors through the parameters that they are loaded into. A
 * parameter's key is its stored name, or its name in memory if loading does more than rename it.
 */
final class ModelParameters {
  /** Changes consecutive rows of one expert's matrix. */
  interface MatrixUpdate {
    TensorDescriptor apply(long expert, long firstRow, TensorDescriptor rows);
  }

  private final Map<String, TensorDescriptor> tensors;
  private final TransformersNames names;
  private final MemoryNameIndex index;
  private final Map<String, ConvertedParameter> convertedByKey = new HashMap<>();

  /**
   * @param tensors by stored name; this map receives the changes
   */
  ModelParameters(Map<String, TensorDescriptor> tensors, TransformersNames names) {
    this.tensors = tensors;
    this.names = names;
    index = new MemoryNameIndex(names, tensors.keySet());
  }

  TransformersNames getTransformersNames() {
    return names;
  }

  /** Returns the stored names and the names in memory. */
  Set<String> listNames() {
    Set<String> allNames = new LinkedHashSet<>(tensors.keySet());
    allNames.addAll(index.getNames());
    return allNames;
  }

  boolean hasName(String name) {
    return tensors.containsKey(name) || index.getNames().contains(name);
  }

  /** Returns {@code name} if the base has it, or else the same name under a submodel's prefix. */
  Optional<String> findName(String name) {
    return Stream.concat(
            Stream.of(name), TransformersNames.SUBMODEL_RULES.stream().map(it -> it.apply(name)))
        .filter(this::hasName)
        .findFirst();
  }

  /** Returns the tensors that {@code name} denotes; empty if the base does not have it. */
  List<String> listStoredNames(String name) {
    List<MemoryName> parts = index.listParts(name);
    return parts.isEmpty() && tensors.containsKey(name)
        ? List.of(name)
        : parts.stream().map(MemoryName::storedName).toList();
  }

  /** Returns the key of the parameter that has {@code name}, stored or in memory. */
  String getKey(String name) {
    List<MemoryName> parts = index.listParts(name);
    return parts.isEmpty() ? name : defineParameter(parts);
  }

  /** Returns the key of the parameter that consists of {@code parts}. */
  String defineParameter(List<MemoryName> parts) {
    MemoryName first = parts.get(0);
    if (parts.size() == 1 && first.operation() == Operation.RENAME) {
      return first.storedName();
    }
    convertedByKey.computeIfAbsent(first.name(), key -> new ConvertedParameter(parts, tensors));
    return first.name();
  }

  boolean contains(String key) {
    return convertedByKey.containsKey(key) || tensors.containsKey(key);
  }

  /**
   * @param adapterKey the adapter's tensor that needs the parameter, for the error message
   */
  TensorDescriptor getTarget(String key, String adapterKey) {
    ConvertedParameter converted = convertedByKey.get(key);
    TensorDescriptor tensor = converted == null ? tensors.get(key) : converted.getValue();
    if (tensor == null) {
      throw InvalidDataException.invalidArgument(
          "the adapter's tensor '%s' targets '%s', which the base does not have", adapterKey, key);
    }
    return tensor;
  }

  /** Like {@link #getTarget}, but the parameter must be decoded and floating-point. */
  TensorDescriptor getFloatingTarget(String key, String adapterKey) {
    TensorDescriptor tensor = getTarget(key, adapterKey);
    tensor.requireDecoded();
    if (!tensor.dtype().isFloating()) {
      throw InvalidDataException.invalidArgument(
          "the adapter's tensor '%s' targets '%s' of dtype %s; expected a floating-point tensor",
          adapterKey, key, tensor.dtype());
    }
    return tensor;
  }

  void setValue(String key, TensorDescriptor value) {
    ConvertedParameter converted = convertedByKey.get(key);
    if (converted == null) {
      tensors.put(key, getTarget(key, key).withData(value.dtype(), value.shape(), value.data()));
    } else {
      converted.setValue(value);
    }
  }

  /** Applies {@code module} to a layer's weight, and to its bias if the module changes that. */
  void mergeModule(
      AdapterModule module,
      String weightKey,
      String biasKey,
      AdapterConfig config,
      WeightOrientation orientation) {
    String adapterKey = module.getFirstKey();
    setValue(
        weightKey,
        module.mergeIntoWeight(getFloatingTarget(weightKey, adapterKey), config, orientation));
    TensorDescriptor bias =
        module.mergeIntoBias(contains(biasKey) ? getTarget(biasKey, adapterKey) : null, config);
    if (bias != null) {
      setValue(biasKey, bias);
    }
  }

  /** Applies {@code update} to a matrix, or to each expert of a stack. */
  void updateMatrices(String key, MatrixUpdate update) {
    ConvertedParameter converted = convertedByKey.get(key);
    if (converted != null && converted.isStacked()) {
      converted.updateParts(update);
      return;
    }
    TensorDescriptor value = getTarget(key, key);
    if (value.shape().rank() == 2) {
      setValue(key, update.apply(0, 0, value));
    } else {
      List<TensorDescriptor> experts =
          LongStream.range(0, value.shape().dim(0))
              .mapToObj(expert -> update.apply(expert, 0, value.selectRow(expert)))
              .toList();
      setValue(
          key, AdapterModule.reshape(TensorMath.concatenateRows(experts), value.shape().dims()));
    }
  }
}
