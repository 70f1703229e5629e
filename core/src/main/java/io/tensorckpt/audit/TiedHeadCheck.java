package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/** Finds a stored output head that differs from the embedding to which the config ties it. */
final class TiedHeadCheck implements Serializable {
  private static final long serialVersionUID = 1;

  /** Allows for the order of summation. */
  private static final double EXACT_TOLERANCE = 1e-6;

  /** Allows for the rounding error of a cast or of quantization. */
  private static final double ROUNDED_TOLERANCE = 0.1;

  private final List<TensorStats> tiedTensors = new ArrayList<>(0);

  void add(TensorStats stats) {
    if (stats.isTiedByConfig()) {
      tiedTensors.add(stats);
    }
  }

  void merge(TiedHeadCheck other) {
    tiedTensors.addAll(other.tiedTensors);
  }

  void finish(Consumer<Finding> findings) {
    tiedTensors.stream()
        .filter(TiedHeadCheck::isEmbedding)
        .findFirst()
        .ifPresent(embedding ->
            tiedTensors.stream()
                .filter(head -> !isEmbedding(head) && valuesDiffer(head, embedding))
                .forEach(head ->
                    findings.accept(
                        TensorChecks.createFinding(
                            head,
                            FindingKind.CONFIG_MISMATCH,
                            Formatting.format(
                                "config.json sets tie_word_embeddings, but %s differs from %s, so a loader may discard it",
                                head.getName(), embedding.getName())))));
  }

  private static boolean isEmbedding(TensorStats stats) {
    return Embeddings.isInputEmbedding(Objects.requireNonNull(stats.tensor()).storedName());
  }

  private static boolean valuesDiffer(TensorStats head, TensorStats embedding) {
    boolean isExact =
        Objects.requireNonNull(head.tensor()).dtype()
                == Objects.requireNonNull(embedding.tensor()).dtype()
            && !head.isDequantized()
            && !embedding.isDequantized();
    return !Objects.requireNonNull(head.getDistribution())
        .isCloseTo(
            Objects.requireNonNull(embedding.getDistribution()),
            isExact ? EXACT_TOLERANCE : ROUNDED_TOLERANCE);
  }
}
