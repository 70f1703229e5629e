package io.tensorckpt.diff;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.UnaryOperator;

/** The tensors of both sides that are not matched yet, each under a key that the rules rewrite. */
final class MatchState {
  Map<String, TensorDescriptor> loaded = new LinkedHashMap<>();
  Map<String, TensorDescriptor> base = new LinkedHashMap<>();

  /** By the loaded tensor's name. */
  final Map<String, Match> matches = new LinkedHashMap<>();

  MatchState(List<TensorDescriptor> loadedTensors, List<TensorDescriptor> baseTensors) {
    baseTensors.forEach(tensor -> base.put(tensor.name(), tensor));
    for (TensorDescriptor tensor : loadedTensors) {
      TensorDescriptor counterpart = base.remove(tensor.name());
      if (counterpart == null) {
        loaded.put(tensor.name(), tensor);
      } else {
        addMatch(tensor, counterpart, "");
      }
    }
  }

  boolean isComplete() {
    return loaded.isEmpty() || base.isEmpty();
  }

  void addMatch(TensorDescriptor tensor, TensorDescriptor counterpart, String rule) {
    matches.put(tensor.name(), new Match(tensor, counterpart, rule));
  }

  void pairKeys(String loadedKey, String baseKey, String rule) {
    addMatch(
        Objects.requireNonNull(loaded.remove(loadedKey)),
        Objects.requireNonNull(base.remove(baseKey)),
        rule);
  }

  boolean haveCompatibleShapes(String loadedKey, String baseKey) {
    TensorDescriptor tensor = loaded.get(loadedKey);
    TensorDescriptor counterpart = base.get(baseKey);
    return tensor != null
        && counterpart != null
        && (tensor.shape().equals(counterpart.shape())
            || tensor.shape().differsOnlyInRowCount(counterpart.shape()));
  }

  /** Applies {@code change} to each key, unless the result already exists. */
  static Map<String, TensorDescriptor> mapKeys(
      Map<String, TensorDescriptor> tensors, UnaryOperator<String> change) {
    Map<String, TensorDescriptor> changed = new LinkedHashMap<>();
    tensors.forEach((key, tensor) -> {
      String newKey = change.apply(key);
      changed.put(
          tensors.containsKey(newKey) || changed.containsKey(newKey) ? key : newKey, tensor);
    });
    return changed;
  }
}
