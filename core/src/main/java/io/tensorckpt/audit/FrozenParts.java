package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.tensor.IndexRanges;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Finds the layers, and the modules across all layers, in which no tensor changed. */
final class FrozenParts {
  private static final Pattern LAYER_NAME =
      Pattern.compile("(?s)(.*?(?:^|\\.|[a-z]))(\\d{1,9})\\.(.*)");

  /** By the prefix of a stack of layers, and then by layer index. */
  private final Map<String, TreeMap<Integer, Boolean>> isLayerFrozen = new TreeMap<>();

  private final Map<String, Boolean> isModuleFrozen = new TreeMap<>(NaturalOrder::compare);

  void add(String name, boolean isUnchanged) {
    String module = name.replaceFirst("\\.(weight|bias|gamma|beta|running_mean|running_var)$", "");
    Matcher layer = LAYER_NAME.matcher(module);
    if (layer.matches()) {
      isLayerFrozen
          .computeIfAbsent(layer.group(1), prefix -> new TreeMap<>())
          .merge(Integer.valueOf(layer.group(2)), isUnchanged, Boolean::logicalAnd);
      module = layer.group(1) + "*." + layer.group(3).replaceAll("(?<=\\.)\\d+(?=\\.)", "*");
    }
    isModuleFrozen.merge(module, isUnchanged, Boolean::logicalAnd);
  }

  String describe() {
    List<String> parts = new ArrayList<>();
    List<String> frozenStacks = new ArrayList<>();
    isLayerFrozen.forEach((prefix, layers) -> {
      if (!layers.containsValue(false)) {
        frozenStacks.add(prefix + "*");
      }
      long[] indices =
          layers.entrySet().stream()
              .filter(Map.Entry::getValue)
              .mapToLong(Map.Entry::getKey)
              .toArray();
      if (indices.length > 0) {
        parts.add(prefix + "{" + IndexRanges.formatRanges(indices) + "}");
      }
    });
    isModuleFrozen.forEach((module, isFrozen) -> {
      if (isFrozen && frozenStacks.stream().noneMatch(module::startsWith)) {
        parts.add(module);
      }
    });
    return parts.isEmpty()
        ? " No part stayed frozen."
        : " Frozen: "
            + NamePatterns.joinFirst(
                parts.stream().map(part -> Formatting.abbreviateMiddle(part, 80)).toList(), ", ")
            + ".";
  }
}
