package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.AdapterDetector;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/** Finds layers whose matrices are all zero, and recognizes inserted identity layers. */
final class ZeroLayerCheck implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_MATRIX_COUNT = 3;

  /** The modules that write to the residual stream. A square matrix's shape does not show this. */
  private static final Pattern OUTPUT_PROJECTION =
      Pattern.compile(
          "[./](o|wo|w2|fc2|linear2|down|proj|(o|c|out|down|output)_proj|proj_out|to_out\\.0"
              + "|attn_output|ffn_down|dense_4h_to_h|(output|attention|attn)\\.dense)[./]\\w+$");

  private static final class Layer implements Serializable {
    private static final long serialVersionUID = 1;
    final List<String> zeroNames = new ArrayList<>(0);
    boolean hasNonZeroMatrix;
    boolean hasNonZeroOutput;

    boolean hasZeroInput() {
      return !zeroNames.stream().allMatch(OUTPUT_PROJECTION.asPredicate());
    }

    boolean isIdentity() {
      return !zeroNames.isEmpty() && !hasNonZeroOutput && !hasZeroInput();
    }
  }

  private final Map<String, Map<Integer, Layer>> layersByPrefix = new HashMap<>();

  /**
   * Returns whether the sorted {@code indices} are at a constant interval. Any two indices are, so
   * two must also span the stack that ends at {@code maxIndex}, or be its last layers.
   */
  static boolean isEvenlySpaced(List<Integer> indices, int maxIndex) {
    if (indices.size() < 2) {
      return false;
    }
    int interval = indices.get(1) - indices.get(0);
    return indices.size() == 2
        ? maxIndex - indices.get(1) < interval && (indices.get(0) <= interval || interval == 1)
        : IntStream.range(1, indices.size())
            .allMatch(i -> indices.get(i) - indices.get(i - 1) == interval);
  }

  void add(IndexedName name, String text, boolean isZero) {
    if (name.getIndexCount() == 0
        || !(text.endsWith("weight") || text.endsWith("kernel"))
        || (isZero
            && (IntegrityChecks.mayBeZero(text) || AdapterDetector.isAdapterParameter(text)))) {
      return;
    }
    Layer layer = getLayer(name.getPrefix(0), name.getIndex(0));
    if (isZero) {
      layer.zeroNames.add(text);
    } else {
      layer.hasNonZeroMatrix = true;
      layer.hasNonZeroOutput = layer.hasNonZeroOutput || OUTPUT_PROJECTION.matcher(text).find();
    }
  }

  void merge(ZeroLayerCheck other) {
    other.layersByPrefix.forEach((prefix, layers) ->
        layers.forEach((index, source) -> {
          Layer target = getLayer(prefix, index);
          target.zeroNames.addAll(source.zeroNames);
          target.hasNonZeroMatrix |= source.hasNonZeroMatrix;
          target.hasNonZeroOutput |= source.hasNonZeroOutput;
        }));
  }

  /**
   * Returns the zero matrices of the layers in which only the outputs are zero. A layer with one
   * output may have lost it by chance, so such layers must be evenly spaced.
   */
  Set<String> findIdentityProjections() {
    Set<String> names = new HashSet<>();
    for (Map<Integer, Layer> layers : layersByPrefix.values()) {
      List<Map.Entry<Integer, Layer>> identities =
          layers.entrySet().stream().filter(it -> it.getValue().isIdentity()).toList();
      int maxIndex = layers.keySet().stream().max(Integer::compare).orElse(0);
      boolean isRegular =
          isEvenlySpaced(identities.stream().map(Map.Entry::getKey).sorted().toList(), maxIndex);
      identities.stream()
          .map(it -> it.getValue().zeroNames)
          .filter(it -> isRegular || it.size() > 1)
          .forEach(names::addAll);
    }
    return names;
  }

  void finish(String checkpoint, Consumer<Finding> findings) {
    layersByPrefix.forEach((prefix, layers) ->
        layers.forEach((index, layer) -> {
          if (!layer.hasNonZeroMatrix
              && layer.zeroNames.size() >= MIN_MATRIX_COUNT
              && layer.hasZeroInput()) {
            String detail = "It is all zero, as is every matrix of " + prefix + index;
            for (String name : layer.zeroNames) {
              findings.accept(new Finding(checkpoint, name, null, FindingKind.ZERO_MATRIX, detail));
            }
          }
        }));
  }

  private Layer getLayer(String prefix, int index) {
    return layersByPrefix
        .computeIfAbsent(prefix, key -> new HashMap<>())
        .computeIfAbsent(index, key -> new Layer());
  }
}
