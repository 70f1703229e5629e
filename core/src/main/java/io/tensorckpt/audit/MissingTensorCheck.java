package io.tensorckpt.audit;

import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * Finds a layer that equals the other layers, except that it does not have a few of their tensors.
 */
final class MissingTensorCheck {
  /** Limits the comparisons for each layer, so that the time is linear. */
  private static final int MAX_LAYER_TYPE_COUNT = 4;

  /** Several layers with the same tensors are a layer type, unless they are this much rarer. */
  private static final int MIN_FREQUENCY_RATIO = 8;

  private MissingTensorCheck() {}

  /**
   * @param groups the result of {@link LayerStack#groupByTensorNames}
   */
  static List<LayerStack.Deviation> check(LayerStack stack, List<List<Integer>> groups) {
    List<LayerStack.Deviation> deviations = new ArrayList<>();
    for (List<Integer> group : groups) {
      int minReferenceCount = group.size() == 1 ? 2 : MIN_FREQUENCY_RATIO * group.size();
      Map<String, Shape> layer = stack.getLayer(group.get(0));
      groups.stream()
          .limit(MAX_LAYER_TYPE_COUNT)
          .filter(other ->
              other.size() >= minReferenceCount && isSubset(layer, stack.getLayer(other.get(0))))
          .min(Comparator.comparingInt(other -> stack.getLayer(other.get(0)).size()))
          .ifPresent(reference ->
              group.forEach(index -> deviations.addAll(checkLayer(stack, index, reference))));
    }
    return deviations;
  }

  private static boolean isSubset(Map<String, Shape> layer, Map<String, Shape> reference) {
    return 2 * layer.size() >= reference.size()
        && reference.entrySet().containsAll(layer.entrySet());
  }

  private static List<LayerStack.Deviation> checkLayer(
      LayerStack stack, int index, List<Integer> referenceIndices) {
    Map<String, Shape> missing = new TreeMap<>(stack.getLayer(referenceIndices.get(0)));
    missing.keySet().removeAll(stack.getLayer(index).keySet());
    if (!isUnexpected(stack, index, missing)) {
      return List.of();
    }
    return missing.keySet().stream()
        .map(suffix ->
            new LayerStack.Deviation(
                index,
                suffix,
                FindingKind.MISSING_TENSOR,
                Formatting.format(
                    "%s%d%s is missing, but exists at %d other indices",
                    stack.prefix(), index, suffix, referenceIndices.size())))
        .toList();
  }

  /**
   * Architectures omit a whole block of a layer, such as its attention. The first and last layers
   * also omit single modules: an input norm, a downsampler, or a projection whose output is unused.
   */
  private static boolean isUnexpected(LayerStack stack, int index, Map<String, Shape> missing) {
    Set<String> missingModules =
        missing.keySet().stream().map(IndexedName::getParent).collect(Collectors.toSet());
    if (missingModules.contains("")) {
      // The parameters of a layer itself, or of an element of a Sequential, vary with its type.
      return false;
    }
    Set<String> modules = new HashSet<>();
    Set<String> blocks = new HashSet<>();
    stack
        .getLayer(index)
        .forEach((suffix, shape) -> {
          modules.add(IndexedName.getParent(suffix));
          if (shape.rank() >= 2) {
            blocks.add(IndexedName.getParent(IndexedName.getParent(suffix)));
          }
        });
    if (missing.keySet().stream()
        .allMatch(suffix -> new IndexedName(suffix).findExpertPosition() >= 0)) {
      return true;
    }
    boolean lacksMatrix = missing.values().stream().anyMatch(shape -> shape.rank() >= 2);
    boolean retainsBlocks =
        missingModules.stream().map(IndexedName::getParent).allMatch(blocks::contains);
    if (!stack.isFirstOrLast(index)) {
      return stack.countMatrices(index) > 0
          && (missingModules.size() == 1 || (retainsBlocks && missingModules.size() <= 2));
    }
    return missingModules.size() == 1
        && (lacksMatrix
            ? modules.containsAll(missingModules)
                || (retainsBlocks && stack.countMatrices(index) >= 2)
            : stack.countMatrices(index) >= 3
                && (modules.containsAll(missingModules) || index != stack.layers().firstKey()));
  }
}
