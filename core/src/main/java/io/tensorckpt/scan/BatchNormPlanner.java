package io.tensorckpt.scan;

import io.tensorckpt.scan.BatchNormGroup.Layer;
import io.tensorckpt.scan.BatchNormGroup.Norm;
import io.tensorckpt.scan.BatchNormGroup.Operand;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Finds from the headers the BatchNorm modules that one side stores and the other may fold. */
final class BatchNormPlanner {
  // The names of PyTorch, Keras, PaddlePaddle and Flax.
  private static final Set<String> MEAN_NAMES =
      Set.of("running_mean", "moving_mean", "_mean", "mean");
  private static final Set<String> VARIANCE_NAMES =
      Set.of("running_var", "moving_variance", "_variance", "var");
  private static final Set<String> SCALE_NAMES = Set.of("weight", "gamma", "scale");
  private static final Set<String> SHIFT_NAMES = Set.of("bias", "beta");
  private static final Set<String> COUNTER_NAMES = Set.of("num_batches_tracked");

  // These bound the time and the memory of a task.
  private static final int MAX_CHANNEL_COUNT = 1 << 16;
  private static final int MAX_NORM_COUNT = 512;
  private static final int MAX_LAYER_COUNT = 1 << 15;

  private final boolean isBaseFolded;
  private final Map<String, List<Operand>> originalsByModule = new LinkedHashMap<>();
  private final Map<String, List<Operand>> foldedByModule = new HashMap<>();
  private final Map<Integer, Operand> foldedByItem = new HashMap<>();
  private final Map<Long, List<Operand>> weightsByDimension = new HashMap<>();
  private final Map<Shape, List<Operand>> unpairedFoldedByShape = new HashMap<>();

  private BatchNormPlanner(List<ExplanationPlanner.Operands> items, boolean isBaseFolded) {
    this.isBaseFolded = isBaseFolded;
    for (ExplanationPlanner.Operands item : items) {
      DiffStatus status = item.record().status();
      boolean isPaired = status == null;
      if (!isPaired && status != DiffStatus.ADDED && status != DiffStatus.REMOVED) {
        continue;
      }
      TensorDescriptor original = isBaseFolded ? item.loaded() : item.base();
      TensorDescriptor folded = isBaseFolded ? item.base() : item.loaded();
      if (original != null) {
        addOriginal(new Operand(item.itemIndex(), original, isPaired));
      }
      if (folded != null) {
        addFolded(new Operand(item.itemIndex(), folded, isPaired));
      }
    }
  }

  /**
   * @param isBaseFolded whether to find the modules of the loaded side, or else of the base
   */
  static List<BatchNormGroup> findGroups(
      List<ExplanationPlanner.Operands> items, boolean isBaseFolded) {
    return new BatchNormPlanner(items, isBaseFolded).createGroups();
  }

  /** Returns whether {@code record} is a running variance without a counterpart. */
  static boolean isUnpairedVariance(TensorDiff record) {
    TensorMetadata tensor = record.getSubject();
    return (record.loaded() == null || record.base() == null)
        && tensor != null
        && VARIANCE_NAMES.contains(getParameterName(tensor.name()));
  }

  private void addOriginal(Operand operand) {
    addValue(originalsByModule, getModuleName(operand), operand);
    Shape shape = operand.tensor().shape();
    if (shape.rank() >= 2) {
      Arrays.stream(shape.dims())
          .distinct()
          .forEach(dimension -> addValue(weightsByDimension, dimension, operand));
    }
  }

  private void addFolded(Operand operand) {
    addValue(foldedByModule, getModuleName(operand), operand);
    foldedByItem.put(operand.itemIndex(), operand);
    if (!operand.isPaired()) {
      addValue(unpairedFoldedByShape, operand.tensor().shape(), operand);
    }
  }

  private List<BatchNormGroup> createGroups() {
    Map<Long, List<Norm>> normsByChannelCount = new LinkedHashMap<>();
    for (List<Operand> module : originalsByModule.values()) {
      Norm norm = parseNorm(module);
      if (norm != null) {
        addValue(normsByChannelCount, norm.mean().tensor().numel(), norm);
      }
    }
    List<BatchNormGroup> groups = new ArrayList<>();
    normsByChannelCount.forEach((channelCount, norms) -> {
      if (channelCount <= MAX_CHANNEL_COUNT && norms.size() <= MAX_NORM_COUNT) {
        List<Layer> layers = findLayers(channelCount, norms);
        if (!layers.isEmpty()) {
          groups.add(new BatchNormGroup(channelCount.intValue(), isBaseFolded, norms, layers));
        }
      }
    });
    return groups;
  }

  private static @Nullable Norm parseNorm(List<Operand> module) {
    Operand mean = module.stream().filter(it -> hasName(it, MEAN_NAMES)).findFirst().orElse(null);
    if (mean == null || mean.isPaired() || mean.tensor().shape().rank() != 1) {
      return null;
    }
    Shape shape = mean.tensor().shape();
    Operand variance = findParameter(module, VARIANCE_NAMES, shape);
    return variance == null || variance.isPaired()
        ? null
        : new Norm(
            mean,
            variance,
            findParameter(module, SCALE_NAMES, shape),
            findParameter(module, SHIFT_NAMES, shape),
            module.stream().filter(it -> hasName(it, COUNTER_NAMES)).toList());
  }

  private List<Layer> findLayers(long channelCount, List<Norm> norms) {
    Shape biasShape = Shape.of(channelCount);
    // Pairing by value may have paired an anonymous folded bias with a BatchNorm's tensor.
    List<Operand> availableBiases =
        new ArrayList<>(unpairedFoldedByShape.getOrDefault(biasShape, List.of()));
    norms.stream()
        .flatMap(Norm::streamOperands)
        .flatMap(it -> findCounterparts(it).stream().filter(Operand::isPaired))
        .filter(it -> it.tensor().shape().equals(biasShape))
        .forEach(availableBiases::add);
    List<Layer> layers = new ArrayList<>();
    for (Operand weight : weightsByDimension.getOrDefault(channelCount, List.of())) {
      Operand bias = findBias(originalsByModule, weight, biasShape);
      for (Operand foldedWeight : findCounterparts(weight)) {
        List<Operand> foldedBiases =
            bias != null && bias.isPaired()
                ? findCounterparts(bias)
                : selectBiases(foldedWeight, biasShape, availableBiases);
        if (!foldedBiases.isEmpty()) {
          layers.add(new Layer(weight, bias, foldedWeight, foldedBiases));
        }
      }
      if (layers.size() > MAX_LAYER_COUNT) {
        return List.of();
      }
    }
    return List.copyOf(layers);
  }

  /**
   * Returns the bias in the module of {@code foldedWeight}, or all available ones if it has none.
   */
  private List<Operand> selectBiases(Operand foldedWeight, Shape shape, List<Operand> available) {
    Operand bias = findBias(foldedByModule, foldedWeight, shape);
    if (bias == null) {
      return available;
    }
    return !bias.isPaired() || available.contains(bias) ? List.of(bias) : List.of();
  }

  /** Returns the tensor that {@code original} is paired with, or the unpaired ones of its shape. */
  private List<Operand> findCounterparts(Operand original) {
    if (!original.isPaired()) {
      return unpairedFoldedByShape.getOrDefault(original.tensor().shape(), List.of());
    }
    Operand counterpart = foldedByItem.get(original.itemIndex());
    return counterpart == null ? List.of() : List.of(counterpart);
  }

  private static @Nullable Operand findBias(
      Map<String, List<Operand>> modules, Operand weight, Shape shape) {
    return findParameter(
        modules.getOrDefault(getModuleName(weight), List.of()), SHIFT_NAMES, shape);
  }

  private static @Nullable Operand findParameter(
      List<Operand> module, Set<String> names, Shape shape) {
    return module.stream()
        .filter(it -> it.tensor().shape().equals(shape) && hasName(it, names))
        .findFirst()
        .orElse(null);
  }

  private static boolean hasName(Operand operand, Set<String> names) {
    return names.contains(getParameterName(operand.tensor().name()));
  }

  private static String getModuleName(Operand operand) {
    String name = operand.tensor().name();
    return name.substring(0, findParameterStart(name));
  }

  /** Returns the last segment of {@code name}, without TensorFlow's output index. */
  private static String getParameterName(String name) {
    return name.substring(findParameterStart(name), name.length() - (name.endsWith(":0") ? 2 : 0));
  }

  private static int findParameterStart(String name) {
    return Math.max(name.lastIndexOf('.'), name.lastIndexOf('/')) + 1;
  }

  private static <K, V> void addValue(Map<K, List<V>> multimap, K key, V value) {
    multimap.computeIfAbsent(key, absent -> new ArrayList<>()).add(value);
  }
}
