package io.tensorckpt.write;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;

/** The number of labels of a transformers classifier, in its weights and in its config. */
final class ClassifierLabels {
  static final String COUNT_KEY = "num_labels";
  static final Set<String> KEYS = Set.of(COUNT_KEY, "id2label", "label2id");

  private static final int DEFAULT_COUNT = 2;
  private static final Set<String> HEAD_NAMES =
      Set.of(
          "score.weight",
          "classifier.weight",
          "classifier.out_proj.weight",
          "classification_head.out_proj.weight");

  private ClassifierLabels() {}

  /**
   * Returns the label count of {@code written}, if {@code source} has another one or no classifier.
   */
  static OptionalLong findChangedCount(
      List<TensorDescriptor> source, List<TensorDescriptor> written) {
    OptionalLong count = findCount(written);
    return source.isEmpty() || count.equals(findCount(source)) ? OptionalLong.empty() : count;
  }

  static long getConfiguredCount(JsonValue config) {
    int nameCount = config.get("id2label").fields().size();
    return config.get(COUNT_KEY).integer(nameCount == 0 ? DEFAULT_COUNT : nameCount);
  }

  private static OptionalLong findCount(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .filter(tensor -> HEAD_NAMES.contains(tensor.name()) && tensor.shape().rank() == 2)
        .mapToLong(tensor -> tensor.shape().dim(0))
        .findFirst();
  }
}
