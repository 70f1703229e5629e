package io.tensorckpt.audit;

import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * Finds a tensor whose shape differs from that in otherwise equal layers. A layer of another width
 * differs in at least two matrices: the one that produces the width and the one that consumes it.
 */
final class SiblingShapeCheck {
  private static final int MIN_LAYER_COUNT = 3;

  private SiblingShapeCheck() {}

  /**
   * @param group the indices of layers with the same tensor names
   */
  static List<LayerStack.Deviation> check(LayerStack stack, List<Integer> group) {
    List<LayerStack.Deviation> deviations = new ArrayList<>();
    if (group.size() < MIN_LAYER_COUNT || stack.countMatrices(group.get(0)) == 0) {
      return deviations;
    }
    Map<String, Shape> expectedShapes = new HashMap<>();
    Map<String, Integer> deviationCounts = new HashMap<>();
    Map<Integer, List<String>> suffixesByLayer = new TreeMap<>();
    for (String suffix : stack.getLayer(group.get(0)).keySet()) {
      Map<Shape, List<Integer>> layersByShape = new LinkedHashMap<>();
      group.forEach(index ->
          layersByShape
              .computeIfAbsent(stack.getLayer(index).get(suffix), shape -> new ArrayList<>())
              .add(index));
      if (layersByShape.size() > 1) {
        Shape expected =
            Collections.max(
                    layersByShape.entrySet(), Comparator.comparingInt(it -> it.getValue().size()))
                .getKey();
        expectedShapes.put(suffix, expected);
        layersByShape.remove(expected);
        layersByShape.values().stream()
            .flatMap(List::stream)
            .forEach(index -> {
              deviationCounts.merge(suffix, 1, Integer::sum);
              suffixesByLayer.computeIfAbsent(index, key -> new ArrayList<>()).add(suffix);
            });
      }
    }
    suffixesByLayer.forEach((index, suffixes) -> {
      Map<String, Shape> layer = stack.getLayer(index);
      long deviatingMatrixCount =
          suffixes.stream().filter(it -> Objects.requireNonNull(layer.get(it)).rank() >= 2).count();
      // A single matrix may take the model's input, give its output, or take a skip connection.
      boolean hasFixedWidth = stack.countMatrices(index) >= (stack.isFirstOrLast(index) ? 3 : 2);
      for (String suffix : suffixes) {
        Shape actual = Objects.requireNonNull(layer.get(suffix));
        Shape expected = Objects.requireNonNull(expectedShapes.get(suffix));
        int deviationCount = deviationCounts.getOrDefault(suffix, 0);
        // An empty tensor is reported as missing weights.
        if (actual.numel() == 0 || expected.numel() == 0 || 2 * deviationCount >= group.size()) {
          continue;
        }
        boolean isFlattened =
            actual.rank() == 1
                && expected.rank() >= 2
                && !IndexedName.getParent(suffix).isEmpty()
                && stack.countMatrices(group.get(index.equals(group.get(0)) ? 1 : 0)) >= 3;
        boolean isOnlyDeviation =
            deviationCount == 1
                && (actual.rank() >= 2 ? deviatingMatrixCount : suffixes.size()) == 1;
        if (isFlattened
            || (hasFixedWidth && isOnlyDeviation && !differsOnlyInKernelSize(actual, expected))) {
          deviations.add(
              new LayerStack.Deviation(
                  index,
                  suffix,
                  FindingKind.SHAPE_MISMATCH,
                  Formatting.format(
                      "Its shape is %s, but %s*%s has the shape %s at %d other indices",
                      actual, stack.prefix(), suffix, expected, group.size() - deviationCount)));
        }
      }
    });
    return deviations;
  }

  private static boolean differsOnlyInKernelSize(Shape actual, Shape expected) {
    return actual.rank() > 2
        && actual.rank() == expected.rank()
        && actual.dim(0) == expected.dim(0)
        && actual.dim(1) == expected.dim(1);
  }
}
