package io.tensorckpt.engine;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.names.TransformersNames;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Selects the tensors of a base model that PEFT can adapt as linear layers, and names their
 * modules.
 */
final class LinearLayers {
  private static final String WEIGHT_SUFFIX = ".weight";

  private static final Pattern LOOKUP_TABLE =
      Pattern.compile(
          "(?i).*(emb|(^|\\.)(wte|wpe|shared)\\.weight|relative_attention_bias|(norm\\w*|tokens?|codebook)\\.weight).*");

  /** In a mixture of experts, transformers stores this as a bare parameter. */
  private static final Pattern ROUTER = Pattern.compile(".*\\.(gate|router)\\.weight");

  private static final Pattern GPT_LAYER =
      Pattern.compile(".*\\.(c_attn|c_proj|c_fc|q_attn)\\.weight");

  /** The prefixes under which a class with a task head holds its base model. */
  private static final Pattern BASE_MODEL_PREFIX =
      Pattern.compile("(?!module\\.|_orig_mod\\.)\\w+\\.");

  private final Map<String, TensorDescriptor> tensorsByName = new HashMap<>();
  private final JsonValue config;
  private final TransformersNames names;
  private final boolean hasExperts;
  private final boolean hasConv1d;
  private final Set<Double> embeddingNorms = new HashSet<>();

  /**
   * @param diffs the records of the tuned model against {@code base}
   */
  LinearLayers(Checkpoint base, JsonValue config, List<TensorDiff> diffs) {
    this.config = config;
    names = new TransformersNames(config);
    base.tensors().forEach(tensor -> tensorsByName.put(tensor.name(), tensor));
    // An option such as base.include may drop the tensors that identify the architecture.
    List<TensorDescriptor> allTensors =
        Stream.concat(base.tensors().stream(), base.untransformedTensors().stream()).toList();
    hasExperts = allTensors.stream().anyMatch(it -> it.name().contains("expert"));
    // The fused projection has more outputs than inputs.
    hasConv1d =
        allTensors.stream()
            .filter(it -> it.name().endsWith(".c_attn.weight") && it.shape().rank() == 2)
            .anyMatch(it -> it.shape().dim(0) < it.shape().dim(1));
    for (TensorDiff diff : diffs) {
      if (diff.metrics() != null && Embeddings.isInputEmbedding(diff.getName())) {
        embeddingNorms.add(diff.metrics().baseL2Norm());
      }
    }
  }

  /** Returns whether the model's class generates text from left to right. */
  boolean isCausalLanguageModel() {
    return config.get("architectures").items().stream()
        .anyMatch(it -> it.text().endsWith("ForCausalLM") || it.text().endsWith("LMHeadModel"));
  }

  /** Returns whether a layer's weight is stored as {@code [inputs, outputs]}. */
  boolean isTransposed(String name) {
    return hasConv1d && GPT_LAYER.matcher(name).matches();
  }

  /** Returns the module's name in memory, or empty unless {@code diff} covers one linear layer. */
  Optional<String> findModule(TensorDiff diff) {
    TensorMetadata tensor = diff.getBaseTensor();
    TensorDiff.Metrics metrics = diff.metrics();
    if (tensor == null || metrics == null || !isLinear(tensor, metrics)) {
      return Optional.empty();
    }
    return names
        .findMemoryName(tensor.name())
        .map(name -> findMissingPrefix(tensor.name(), diff.getName()) + name)
        .filter(name -> name.endsWith(WEIGHT_SUFFIX))
        .map(name -> name.substring(0, name.length() - WEIGHT_SUFFIX.length()));
  }

  private boolean isLinear(TensorMetadata tensor, TensorDiff.Metrics metrics) {
    String name = tensor.name();
    TensorDescriptor stored = tensorsByName.get(name);
    if (stored == null
        || !stored.shape().equals(tensor.shape())
        || tensor.shape().rank() != 2
        || !tensor.isWeight()) {
      return false;
    } else if (Embeddings.isHead(name)) {
      return !Embeddings.findTieSetting(config).orElse(true)
          || !embeddingNorms.contains(metrics.baseL2Norm());
    }
    // MultiheadAttention uses the weight of out_proj without calling that module.
    boolean isUncalled =
        tensorsByName.containsKey(name.replaceFirst("out_proj\\.weight$", "in_proj_weight"))
            && name.endsWith("out_proj.weight");
    return !isUncalled
        && !LOOKUP_TABLE.matcher(name).matches()
        && !(hasExperts && ROUTER.matcher(name).matches());
  }

  /** A base that was saved without its head omits a prefix that the module has in memory. */
  private String findMissingPrefix(String baseName, String tunedName) {
    String prefix =
        tunedName.endsWith(baseName)
            ? tunedName.substring(0, tunedName.length() - baseName.length())
            : "";
    if (BASE_MODEL_PREFIX.matcher(prefix).matches()) {
      return prefix;
    } else if (isCausalLanguageModel() && baseName.startsWith("h.")) {
      return "transformer.";
    }
    return isCausalLanguageModel() && baseName.matches("(decoder\\.)?layers\\..*") ? "model." : "";
  }
}
