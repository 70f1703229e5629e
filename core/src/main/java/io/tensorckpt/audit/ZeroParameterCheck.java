package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Finds an all-zero input embedding, language model head or norm weight. */
final class ZeroParameterCheck implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_NONZERO_NORM_COUNT = 2;
  private static final Pattern NORM =
      Pattern.compile("(?i)(norm|(^|[./_])ln)(_?\\d|_f)?[./](weight|scale|gamma)$");
  private static final Pattern FINAL_NORM =
      Pattern.compile("^(\\w+\\.){0,2}(norm|norm_f|ln_f|output_norm|final_\\w*norm)\\.weight$");

  private record Parameter(String name, Shape shape, TensorStats.Distribution values)
      implements Serializable {
    boolean isZero() {
      return values.getMaxMagnitude() == 0;
    }

    /** A norm that multiplies by {@code 1 + weight}, as Gemma's does, has a mean near 0. */
    boolean isScale() {
      return values.mean() > values.std();
    }
  }

  private final List<Parameter> embeddings = new ArrayList<>(0);
  private final List<Parameter> heads = new ArrayList<>(0);
  private final Map<String, List<Parameter>> normsByPattern = new HashMap<>();

  void add(TensorMetadata tensor, TensorStats.Distribution values) {
    String text = tensor.name();
    if (tensor.numel() < ZeroMatrixCheck.MIN_ELEMENT_COUNT) {
      return;
    }
    Parameter parameter = new Parameter(text, tensor.shape(), values);
    if (tensor.shape().rank() == 1 && NORM.matcher(text).find()) {
      IndexedName name = new IndexedName(text);
      String pattern =
          name.getIndexCount() == 0 ? text : name.getPrefix(0) + "*" + name.getSuffix(0);
      normsByPattern.computeIfAbsent(pattern, key -> new ArrayList<>()).add(parameter);
    } else if (tensor.shape().rank() == 2 && Embeddings.isInputEmbedding(tensor.storedName())) {
      embeddings.add(parameter);
    } else if (tensor.shape().rank() == 2 && Embeddings.isHead(tensor.storedName())) {
      heads.add(parameter);
    }
  }

  void merge(ZeroParameterCheck other) {
    embeddings.addAll(other.embeddings);
    heads.addAll(other.heads);
    ModelChecks.mergeLists(normsByPattern, other.normsByPattern);
  }

  void finish(String checkpoint, Consumer<Finding> findings) {
    BiConsumer<Parameter, String> reporter =
        (parameter, reason) -> {
          if (parameter.isZero() && !IntegrityChecks.mayBeZero(parameter.name)) {
            findings.accept(
                new Finding(
                    checkpoint,
                    parameter.name,
                    null,
                    FindingKind.ZERO_MATRIX,
                    "It is all zero, " + reason));
          }
        };
    embeddings.forEach(it -> reporter.accept(it, "so all tokens have the same embedding"));
    List<Parameter> norms = normsByPattern.values().stream().flatMap(List::stream).toList();
    // No gradient passes a zero head, so a zero-initialized one implies constant norm weights.
    if (norms.stream().anyMatch(it -> it.values.min() != it.values.max())) {
      Set<Shape> shapes = embeddings.stream().map(Parameter::shape).collect(Collectors.toSet());
      heads.stream()
          .filter(head -> shapes.contains(head.shape))
          .forEach(head -> reporter.accept(head, "although the layers were trained"));
    }
    if (!embeddings.isEmpty()
        && norms.stream().filter(Parameter::isZero).count() == 1
        && hasScaleMajority(norms)) {
      norms.stream()
          .filter(norm -> FINAL_NORM.matcher(norm.name).matches())
          .forEach(norm -> reporter.accept(norm, "unlike the other norm weights"));
    }
    normsByPattern.forEach((pattern, siblings) -> {
      if (hasScaleMajority(siblings) && !hasInsertedLayers(siblings)) {
        siblings.forEach(it -> reporter.accept(it, "unlike the other norm weights " + pattern));
      }
    });
  }

  private static boolean hasScaleMajority(List<Parameter> norms) {
    long scaleCount = norms.stream().filter(Parameter::isScale).count();
    return scaleCount >= MIN_NONZERO_NORM_COUNT && 2 * scaleCount >= norms.size();
  }

  private static boolean hasInsertedLayers(List<Parameter> siblings) {
    List<Integer> zeroIndices =
        siblings.stream()
            .filter(Parameter::isZero)
            .map(ZeroParameterCheck::getLayerIndex)
            .sorted()
            .toList();
    return ZeroLayerCheck.isEvenlySpaced(
        zeroIndices, siblings.stream().mapToInt(ZeroParameterCheck::getLayerIndex).max().orElse(0));
  }

  private static int getLayerIndex(Parameter norm) {
    IndexedName name = new IndexedName(norm.name);
    return name.getIndexCount() == 0 ? 0 : name.getIndex(0);
  }
}
