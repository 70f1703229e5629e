package io.tensorckpt.audit;

import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;

/**
 * The modules whose names differ only in one index, such as the layers of an encoder or the experts
 * of a layer.
 *
 * @param prefix the text before the index
 * @param layers the shape of each tensor, by index and by the text after the index
 */
record LayerStack(String prefix, NavigableMap<Integer, Map<String, Shape>> layers) {
  /** The shape of a quantized weight, whose stored shape depends on its bit width. */
  static final Shape QUANTIZED_SHAPE = Shape.of(0, 0);

  /** A tensor that deviates from the other layers. */
  record Deviation(int index, String suffix, FindingKind kind, String detail) {}

  /** Returns the stacks of the weights in {@code tensors}, at every depth. */
  static Collection<LayerStack> findAll(List<TensorDescriptor> tensors) {
    Map<String, Shape> shapes = new LinkedHashMap<>();
    for (TensorDescriptor tensor : tensors) {
      if (!tensor.isTrainingState() && !tensor.dtype().isInteger()) {
        shapes.put(tensor.name(), tensor.shape());
      }
    }
    List<QuantizedWeight> quantizedWeights = QuantizedWeight.findAll(tensors);
    if (!quantizedWeights.isEmpty()) {
      // Which layers are quantized, and so have scales, is arbitrary.
      shapes.keySet().removeIf(name -> !name.endsWith(".weight") && !name.endsWith(".bias"));
      quantizedWeights.forEach(weight -> shapes.put(weight.name(), QUANTIZED_SHAPE));
    }
    Map<String, LayerStack> stacks = new LinkedHashMap<>();
    shapes.forEach((text, shape) -> {
      IndexedName name = new IndexedName(text);
      for (int position = 0; position < name.getIndexCount(); position++) {
        stacks
            .computeIfAbsent(
                name.getPrefix(position), prefix -> new LayerStack(prefix, new TreeMap<>()))
            .layers
            .computeIfAbsent(name.getIndex(position), index -> new HashMap<>())
            .put(name.getSuffix(position), shape);
      }
    });
    return stacks.values();
  }

  /** Returns the indices of the layers that have the same tensor names, largest group first. */
  List<List<Integer>> groupByTensorNames() {
    Map<Set<String>, List<Integer>> groups = new LinkedHashMap<>();
    layers.forEach((index, layer) ->
        groups.computeIfAbsent(layer.keySet(), key -> new ArrayList<>()).add(index));
    return groups.values().stream()
        .sorted(Comparator.comparingInt(group -> -group.size()))
        .toList();
  }

  Map<String, Shape> getLayer(int index) {
    return layers.getOrDefault(index, Map.of());
  }

  boolean isFirstOrLast(int index) {
    return index == layers.firstKey() || index == layers.lastKey();
  }

  long countMatrices(int index) {
    return getLayer(index).values().stream().filter(shape -> shape.rank() >= 2).count();
  }
}
