package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Finds what the architecture in {@code config.json} certainly cannot load: transformers fails on
 * another shape, and fills a missing weight with random values.
 */
final class ArchitectureCheck {
  /** An error, with the stored tensor that it concerns, or null if a weight is missing. */
  record Defect(@Nullable TensorDescriptor tensor, FindingKind kind, String detail) {}

  /** The model types whose layers all have the same modules. */
  private static final Pattern UNIFORM_MODEL_TYPE =
      Pattern.compile(
          "llama|mistral|mixtral|qwen[23]|gemma2?|gemma3_text|phi3?|olmo[23]?|granite|cohere2?"
              + "|gpt2|gptj|gpt_neox|opt|bloom|falcon|starcoder2|(distil)?bert|(xlm-)?roberta|vit");

  private static final Pattern EMBEDDING_NAME = Pattern.compile("(?i)emb|wte");
  private static final Pattern POSITION_NAME = Pattern.compile("(?i)rotary|pos");
  private static final Pattern UP_PROJECTION =
      Pattern.compile("(model\\.)?layers\\.\\d+\\.mlp\\.up_proj\\.weight");

  private static final Pattern INPUT_NORM =
      Pattern.compile("\\.(input_layernorm|ln_1|layernorm_before)\\.weight$");
  private static final Pattern QUERY_PROJECTION =
      Pattern.compile("(model\\.)?layers\\.\\d+\\.self_attn\\.q_proj\\.weight");
  private static final Pattern KEY_PROJECTION =
      Pattern.compile("(model\\.)?layers\\.\\d+\\.self_attn\\.k_proj\\.weight");

  private final JsonValue config;
  private final List<TensorDescriptor> tensors;
  private final List<Defect> defects = new ArrayList<>();

  private ArchitectureCheck(JsonValue config, List<TensorDescriptor> tensors) {
    this.config = config;
    this.tensors = tensors;
  }

  /**
   * @param tensors those of a whole model; not empty
   */
  static List<Defect> check(JsonValue config, List<TensorDescriptor> tensors) {
    ArchitectureCheck check = new ArchitectureCheck(config, tensors);
    if (!config.get("architectures").items().isEmpty()) {
      Collection<LayerStack> stacks = LayerStack.findAll(tensors);
      check.checkLayers(stacks);
      if (!check.hasCustomCode()) {
        DeclaredStackSizes.findTruncatedStacks(config, stacks).forEach(check::addMissing);
      }
      check.checkEmbeddings();
      check.checkFinalNorm();
      if (check.isUniform()) {
        check.checkEmbeddingShape();
        check.checkIntermediateSize();
        check.checkAttentionHeads();
      }
    }
    return check.defects;
  }

  /**
   * Returns 0 unless the dotted {@code key} is one integer. Some configs give a size for each
   * stage.
   */
  static long getSize(JsonValue config, String key) {
    JsonValue value = config;
    for (String segment : key.split("\\.", -1)) {
      value = value.get(segment);
    }
    String text = value.text();
    return text.matches("\\d{1,18}") ? Long.parseLong(text) : 0;
  }

  private boolean isUniform() {
    return UNIFORM_MODEL_TYPE.matcher(config.get("model_type").text()).matches()
        && !hasCustomCode();
  }

  private boolean hasCustomCode() {
    return !config.get("auto_map").isMissing();
  }

  private boolean isLanguageModel() {
    return config.get("architectures").items().stream()
        .anyMatch(it -> it.text().matches(".*(ForCausalLM|ForMaskedLM|LMHeadModel)"));
  }

  private void checkLayers(Collection<LayerStack> allStacks) {
    long layerCount = ConfigChecks.countLayers(tensors);
    long expectedCount = Math.max(getSize(config, "num_hidden_layers"), getSize(config, "n_layer"));
    if (layerCount == 0) {
      return;
    }
    List<LayerStack> stacks =
        allStacks.stream()
            .filter(stack -> new IndexedName(stack.prefix()).getIndexCount() == 0)
            .toList();
    // The count may describe a stack of another name, or count sublayers, as LongCat's does.
    if (layerCount < expectedCount
        && getSize(config, "num_layers") != layerCount
        && stacks.stream().allMatch(stack -> stack.layers().size() < expectedCount)) {
      addMissing(ConfigChecks.describeLayerCounts(expectedCount, layerCount));
    } else if (isUniform()) {
      stacks.stream().filter(it -> it.layers().size() == expectedCount).forEach(this::checkModules);
    }
  }

  private void checkModules(LayerStack stack) {
    int defectCount = defects.size();
    checkBlocks(stack);
    String modelType = config.get("model_type").text();
    List<String> missing = LayerLayouts.findMissingModules(modelType, stack.prefix(), tensors);
    if (defects.size() == defectCount && !missing.isEmpty()) {
      addMissing(
          "the weights omit "
              + NamePatterns.formatNames(missing)
              + ", which a "
              + modelType
              + " model has");
    }
  }

  /** A stack whose layers normalize their inputs ends with a norm outside the layers. */
  private void checkFinalNorm() {
    Map<Boolean, List<String>> vectorsByLayerMembership =
        tensors.stream()
            .filter(it -> it.shape().rank() == 1)
            .map(TensorDescriptor::name)
            .collect(Collectors.partitioningBy(NamePatterns::hasIndex));
    // A draft model has one layer, and uses the final norm of its target.
    if (vectorsByLayerMembership.getOrDefault(true, List.of()).stream()
                .filter(INPUT_NORM.asPredicate())
                .count()
            > 1
        && vectorsByLayerMembership.getOrDefault(false, List.of()).stream()
            .allMatch(it -> it.endsWith(".bias") || EMBEDDING_NAME.matcher(it).find())
        && (isUniform() || (isLanguageModel() && !hasCustomCode()))) {
      addMissing("the layers normalize their inputs, but the weights have no final norm");
    }
  }

  /** A block is a direct submodule of a layer, such as its attention. */
  private void checkBlocks(LayerStack stack) {
    int referenceIndex = stack.groupByTensorNames().get(0).get(0);
    Set<String> expectedBlocks = listBlocks(stack, referenceIndex);
    for (int index : stack.layers().keySet()) {
      Set<String> blocks = listBlocks(stack, index);
      if (blocks.size() < expectedBlocks.size() && expectedBlocks.containsAll(blocks)) {
        List<String> missing =
            expectedBlocks.stream().filter(it -> !blocks.contains(it)).sorted().toList();
        addMissing(
            Formatting.format(
                "%s%d has no matrix of %s, which every layer of a %s model has",
                stack.prefix(),
                index,
                String.join(", ", missing),
                config.get("model_type").text()));
      }
    }
  }

  private static Set<String> listBlocks(LayerStack stack, int index) {
    return stack.getLayer(index).entrySet().stream()
        .filter(entry -> entry.getValue().rank() >= 2)
        .map(entry -> entry.getKey().split("\\.", 4))
        .filter(components -> components.length == 4)
        .map(components -> components[1])
        .collect(Collectors.toSet());
  }

  private void checkEmbeddings() {
    long vocabularySize = getSize(config, "vocab_size");
    boolean isLanguageModel = isLanguageModel();
    if (isLanguageModel && vocabularySize > 0 && isEmbeddingMissing(vocabularySize)) {
      addMissing(
          Formatting.format(
              "config.json has vocab_size %d, but the weights have no input embedding",
              vocabularySize));
    }
    for (TensorDescriptor tensor : tensors) {
      if (!Embeddings.isInputEmbedding(tensor.name()) || !isUnquantized(tensor)) {
        continue;
      }
      if (tensor.shape().rank() == 1 && tensor.numel() > 0) {
        addMismatch(tensor, "Its shape is " + tensor.shape() + ", but an embedding is a matrix");
      } else if (tensor.shape().rank() == 2 && isLanguageModel) {
        checkHead(tensor, vocabularySize);
        return;
      }
    }
  }

  /** An embedding of an unknown name is recognized by its size, and a tied one may be the head. */
  private boolean isEmbeddingMissing(long vocabularySize) {
    boolean isUntied = config.get(Embeddings.TIE_KEY).text().equals("false");
    return tensors.stream()
        .noneMatch(it ->
            Embeddings.isHead(it.name())
                ? !isUntied
                : (EMBEDDING_NAME.matcher(it.name()).find()
                        && !POSITION_NAME.matcher(it.name()).find())
                    || (it.shape().rank() == 2
                        && it.shape().dim(0) >= vocabularySize
                        && !NamePatterns.hasIndex(it.name())));
  }

  private void checkHead(TensorDescriptor embedding, long vocabularySize) {
    long rowCount = embedding.shape().dim(0);
    // Embedding models store only the backbone, without its prefix, beside the original config.
    if (IndexedName.getParent(embedding.name()).contains(".")
        && ConfigChecks.isUntiedHeadMissing(config, rowCount, tensors)) {
      addMissing(ConfigChecks.MISSING_HEAD_DETAIL);
    }
    // A draft model declares a smaller output vocabulary under another key.
    if (config.fields().keySet().stream().filter(key -> key.contains("vocab")).count() > 1) {
      return;
    }
    for (TensorDescriptor head : tensors) {
      if (head.name().equals(Embeddings.HEAD)
          && isUnquantized(head)
          && head.shape().rank() == 2
          && head.shape().dim(0) < Math.min(rowCount, vocabularySize)) {
        addMismatch(
            head,
            Formatting.format(
                "It has %d rows, but the embedding has %d and config.json has vocab_size %d",
                head.shape().dim(0), rowCount, vocabularySize));
      }
    }
  }

  private void checkEmbeddingShape() {
    List<TensorDescriptor> embeddings = ConfigChecks.listInputEmbeddings(tensors);
    if (embeddings.size() == 1 && isUnquantized(embeddings.get(0))) {
      ConfigChecks.findShapeMismatches(config, embeddings.get(0))
          .forEach(detail -> addMismatch(embeddings.get(0), detail));
    }
  }

  private void checkIntermediateSize() {
    long size = getSize(config, "intermediate_size");
    checkRowCount(UP_PROJECTION, size, "intermediate_size " + size);
  }

  private void checkAttentionHeads() {
    long headCount = getSize(config, "num_attention_heads");
    long keyValueHeadCount = getSize(config, "num_key_value_heads");
    long headSize = getSize(config, "head_dim");
    checkRowCount(
        QUERY_PROJECTION,
        headCount * headSize,
        "num_attention_heads " + headCount + " and head_dim " + headSize);
    // Gemma and Qwen3 have a default head_dim that is independent of hidden_size.
    if (headSize == 0 && headCount > 0) {
      headSize =
          tensors.stream()
              .filter(
                  it -> it.name().endsWith(".self_attn.q_proj.weight") && it.shape().rank() == 2)
              .findFirst()
              .map(it -> it.shape().dim(0) / headCount)
              .orElse(0L);
    }
    checkRowCount(
        KEY_PROJECTION,
        keyValueHeadCount * headSize,
        "num_key_value_heads " + keyValueHeadCount + " and heads of size " + headSize);
  }

  /**
   * @param expectedCount 0 if it is unknown
   */
  private void checkRowCount(Pattern name, long expectedCount, String settings) {
    Map<Boolean, List<TensorDescriptor>> projectionsByMatch =
        tensors.stream()
            .filter(it -> name.matcher(it.name()).matches())
            .filter(it -> isUnquantized(it) && it.shape().rank() == 2)
            .collect(Collectors.groupingBy(it -> it.shape().dim(0) == expectedCount));
    List<TensorDescriptor> mismatches = projectionsByMatch.get(false);
    // If some layers match, the others may be pruned.
    if (expectedCount > 0 && mismatches != null && !projectionsByMatch.containsKey(true)) {
      addMismatch(
          mismatches.get(0),
          Formatting.format(
              "It has %d rows, but config.json has %s",
              mismatches.get(0).shape().dim(0), settings));
    }
  }

  /** Packed codes have another shape than the weight that they encode. */
  private boolean isUnquantized(TensorDescriptor tensor) {
    return tensor.dtype().isFloating() && config.get("quantization_config").isMissing();
  }

  private void addMissing(String detail) {
    defects.add(new Defect(null, FindingKind.MISSING_WEIGHTS, detail));
  }

  private void addMismatch(TensorDescriptor tensor, String detail) {
    defects.add(new Defect(tensor, FindingKind.SHAPE_MISMATCH, detail));
  }
}
