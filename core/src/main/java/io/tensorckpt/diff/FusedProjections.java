package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Pairs tensors that one side keeps fused or stacked, and the other stores separately. */
final class FusedProjections {
  static final String RULE = "fused against split projections";

  private static final Pattern STACK =
      Pattern.compile("(.*experts)\\.((?:gate_up|gate|up|down)_proj)(?:\\.weight)?");
  private static final Pattern FUSED =
      Pattern.compile("(.*?)(qkv|gate_up)_proj(\\.weight|\\.bias)");
  private static final long MAX_EXPERTS = 1 << 14;

  /** A range of rows of the tensor whose key is {@code owner}. */
  private record Part(String owner, TensorDescriptor rows) {}

  private FusedProjections() {}

  /**
   * Slices and concatenates the base's tensors into the loaded side's layout, so each loaded tensor
   * gives one row.
   */
  static void pairFused(MatchState state, PrefixRule prefix) {
    Map<String, TensorDescriptor> loadedByBaseKey = MatchState.mapKeys(state.loaded, prefix::apply);
    if (Stream.of(state.loaded, state.base)
        .flatMap(side -> side.keySet().stream())
        .noneMatch(key ->
            key.contains("_proj")
                && (STACK.matcher(key).matches() || FUSED.matcher(key).matches()))) {
      return;
    }
    Map<String, Part> baseParts = new HashMap<>();
    state.base.forEach((key, tensor) ->
        splitIntoParts(key, tensor, loadedByBaseKey)
            .forEach((part, rows) -> baseParts.put(part, new Part(key, rows))));
    for (Map.Entry<String, TensorDescriptor> entry : List.copyOf(state.loaded.entrySet())) {
      TensorDescriptor tensor = entry.getValue();
      Map<String, TensorDescriptor> parts =
          splitIntoParts(prefix.apply(entry.getKey()), tensor, state.base);
      List<TensorDescriptor> baseTensors = new ArrayList<>();
      parts.forEach((key, rows) -> {
        Part basePart = baseParts.get(key);
        if (basePart != null && basePart.rows.shape().equals(rows.shape())) {
          baseTensors.add(basePart.rows);
        }
      });
      if (baseTensors.size() == parts.size()
          && baseTensors.stream().map(TensorDescriptor::dtype).distinct().count() == 1
          && isSplittable(baseTensors.get(0))) {
        TensorDescriptor first = baseTensors.get(0);
        ByteSource joined =
            ConcatenatedSource.of(baseTensors.stream().map(TensorDescriptor::data).toList());
        state.addMatch(tensor, first.withData(first.dtype(), tensor.shape(), joined), RULE);
        state.loaded.remove(entry.getKey());
        parts.keySet().forEach(baseParts::remove);
      }
    }
    state
        .base
        .keySet()
        .retainAll(baseParts.values().stream().map(Part::owner).collect(Collectors.toSet()));
  }

  private static boolean isSplittable(TensorDescriptor tensor) {
    return tensor.undecoded() == null
        && tensor.numel() > 0
        && tensor.shape().rank() > 0
        && tensor.dtype() != DType.STRING
        && tensor.shape().dim(tensor.shape().rank() - 1) % tensor.dtype().unitElements() == 0;
  }

  /**
   * Returns the smallest named parts, in their stored order. The sizes of q, k and v come from the
   * other side.
   */
  private static Map<String, TensorDescriptor> splitIntoParts(
      String key, TensorDescriptor tensor, Map<String, TensorDescriptor> otherSide) {
    Map<String, TensorDescriptor> unsplit = Map.of(key, tensor);
    if (!isSplittable(tensor)
        || (tensor.shape().rank() == 1 && tensor.dtype().unitElements() > 1)) {
      return unsplit;
    }
    Map<String, TensorDescriptor> parts = new LinkedHashMap<>();
    Matcher stack = STACK.matcher(key);
    Matcher fused = FUSED.matcher(key);
    long rows = tensor.shape().dim(0);
    if (stack.matches() && tensor.shape().rank() == 3 && rows <= MAX_EXPERTS) {
      for (long expert = 0; expert < rows; expert++) {
        String name = stack.group(1) + "." + expert + "." + stack.group(2) + ".weight";
        parts.putAll(splitIntoParts(name, tensor.selectRow(expert), otherSide));
      }
      return Collections.unmodifiableMap(parts);
    } else if (!fused.matches()) {
      return unsplit;
    }
    boolean isQkv = fused.group(2).equals("qkv");
    long from = 0;
    for (String name : isQkv ? List.of("q", "k", "v") : List.of("gate", "up")) {
      String part = fused.group(1) + name + "_proj" + fused.group(3);
      TensorDescriptor separate = otherSide.get(part);
      long separateRowCount =
          separate == null || separate.shape().rank() == 0 ? 0 : separate.shape().dim(0);
      long count = isQkv ? separateRowCount : rows / 2;
      if (count == 0 || from + count > rows) {
        return unsplit;
      }
      parts.put(part, tensor.sliceRows(from, count));
      from += count;
    }
    return from == rows ? Collections.unmodifiableMap(parts) : unsplit;
  }
}
