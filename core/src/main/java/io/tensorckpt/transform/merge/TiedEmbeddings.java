package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Finds a base model's embedding and head, and the names that share one parameter in memory. */
final class TiedEmbeddings {
  private static final Pattern ARCHITECTURE_WITH_HEAD =
      Pattern.compile(
          "LM(Head|Model)|For\\w*LM$|Generation|DoubleHeads|Seq2Seq|Speech\\w*Text|TextToText|MarianMT|EncoderDecoder|ChatModel");

  /** Group 1 is the prefix of a language model that is nested in another model. */
  private static final Pattern NESTED_EMBEDDING =
      Pattern.compile("(.+\\.)(model|transformer)\\.(decoder\\.)?\\w+\\.weight");

  /** The heads that have neither a bias to identify them nor the name {@code lm_head}. */
  private static final Map<String, String> HEADS_BY_MODEL_TYPE =
      Map.of(
          "whisper", "proj_out.weight",
          "moonshine", "proj_out.weight",
          "biogpt", "output_projection.weight",
          "trocr", "output_projection.weight",
          "rwkv", "head.weight",
          "gpt_neox", "embed_out.weight",
          "gpt_neox_japanese", "embed_out.weight");

  private final Map<String, TensorDescriptor> base;
  private final JsonValue config;
  private final Optional<Boolean> tieSetting;
  private final List<TensorDescriptor> embeddings;
  private final @Nullable String headName;
  private final Map<String, String> sourcesByAlias = new LinkedHashMap<>();
  private boolean isAmbiguous;

  /**
   * @param base the base's tensors by name
   * @param config its {@code config.json}, possibly missing
   * @param adapterHeadName the name of the head if the adapter has tensors for one
   * @param isForTextGeneration whether the adapter's task implies a head
   */
  TiedEmbeddings(
      Map<String, TensorDescriptor> base,
      JsonValue config,
      @Nullable String adapterHeadName,
      boolean isForTextGeneration) {
    this.base = base;
    this.config = config;
    tieSetting = Embeddings.findTieSetting(config);
    embeddings = findEmbeddings();
    TensorDescriptor embedding = findMainEmbedding();
    boolean mayBeTied = tieSetting.orElse(true);
    String storedHead = findStoredHead();
    if (storedHead != null || embedding == null) {
      headName = storedHead;
      isAmbiguous =
          storedHead == null
              ? mayBeTied && hasHead(isForTextGeneration)
              : embeddings.isEmpty() && tieSetting.orElse(false);
    } else {
      headName = mayBeTied ? inferHeadName(embedding, adapterHeadName, isForTextGeneration) : null;
    }
    if (embedding == null) {
      return;
    }
    if (headName != null) {
      addAliasIfTied(headName, embedding.name());
      // BERT's decoder shares its bias with the enclosing module.
      if (headName.endsWith(".decoder.weight")) {
        addAliasIfTied(
            headName.replaceFirst("weight$", "bias"),
            headName.replaceFirst("decoder\\.weight$", "bias"));
      }
    }
    if (embedding.name().endsWith("shared.weight")) {
      for (String stack : List.of("encoder.", "decoder.")) {
        String prefix = embedding.name().replaceFirst("shared\\.weight$", stack);
        if (base.keySet().stream().anyMatch(name -> name.startsWith(prefix))) {
          addAliasIfTied(prefix + "embed_tokens.weight", embedding.name());
        }
      }
    }
  }

  /** Returns the name of the head's weight, which the base may omit, or null if there is none. */
  @Nullable String getHeadName() {
    return headName;
  }

  /** Returns, for each tied name, the name of the stored tensor whose parameter it shares. */
  Map<String, String> getSourcesByAlias() {
    return sourcesByAlias;
  }

  /** Returns the name under which the parameter of {@code name} is stored. */
  String getSourceName(String name) {
    return sourcesByAlias.getOrDefault(name, name);
  }

  /** Returns whether a loader could propagate a change of the tensor {@code name} to another. */
  boolean mayBeTied(String name) {
    return sourcesByAlias.containsKey(name)
        || sourcesByAlias.containsValue(name)
        || (tieSetting.orElse(true)
            && (name.equals(headName)
                || embeddings.stream().anyMatch(it -> it.name().equals(name))));
  }

  /** Returns whether the model ties its head to an embedding that cannot be identified. */
  boolean isAmbiguous() {
    return isAmbiguous;
  }

  private void addAliasIfTied(String alias, String sourceName) {
    TensorDescriptor source = base.get(sourceName);
    TensorDescriptor stored = base.get(alias);
    // A PyTorch file lists a tied parameter under each of its names, with the same bytes.
    if (source != null
        && (stored == null
            || (stored.shape().equals(source.shape())
                && tieSetting.orElse(stored.data().equals(source.data()))))) {
      sourcesByAlias.put(alias, sourceName);
    }
  }

  private List<TensorDescriptor> findEmbeddings() {
    List<TensorDescriptor> matrices =
        base.values().stream()
            .filter(it -> it.shape().rank() == 2 && !it.isTrainingState())
            .toList();
    List<TensorDescriptor> named =
        matrices.stream().filter(it -> Embeddings.isInputEmbedding(it.name())).toList();
    String vocabularySize =
        config.get("vocab_size").or(config.get("text_config").get("vocab_size")).text();
    return !named.isEmpty()
        ? named
        : matrices.stream()
            .filter(it -> Long.toString(it.shape().dim(0)).equals(vocabularySize))
            .filter(it -> !Embeddings.isHead(it.name()) && !it.name().matches(".*\\.\\d+\\..*"))
            .toList();
  }

  private @Nullable TensorDescriptor findMainEmbedding() {
    List<TensorDescriptor> candidates = new ArrayList<>(embeddings);
    if (candidates.size() > 1) {
      candidates.removeIf(it -> !it.name().endsWith("shared.weight"));
    }
    return candidates.size() == 1 ? candidates.get(0) : null;
  }

  private @Nullable String findStoredHead() {
    List<String> names =
        base.values().stream()
            .filter(it ->
                it.shape().rank() == 2 && !it.isTrainingState() && Embeddings.isHead(it.name()))
            .filter(it -> it.name().endsWith(Embeddings.HEAD) || hasVocabularyRows(it))
            .map(TensorDescriptor::name)
            .sorted((first, second) -> Integer.compare(first.length(), second.length()))
            .toList();
    return names.isEmpty() ? null : names.get(0);
  }

  private boolean hasVocabularyRows(TensorDescriptor tensor) {
    return embeddings.stream().anyMatch(it -> it.shape().dim(0) == tensor.shape().dim(0));
  }

  private @Nullable String inferHeadName(
      TensorDescriptor embedding, @Nullable String adapterHeadName, boolean isForTextGeneration) {
    // A tied head's bias is stored without its weight.
    for (TensorDescriptor bias : base.values()) {
      if (bias.name().endsWith(".bias") && bias.shape().rank() == 1 && hasVocabularyRows(bias)) {
        String module = bias.name().replaceFirst("bias$", "");
        boolean hasSubmodules =
            base.containsKey(module + "dense.weight")
                || base.containsKey(module + "transform.dense.weight");
        String name = module + (hasSubmodules ? "decoder.weight" : "weight");
        if (Embeddings.isHead(name) && !base.containsKey(name)) {
          return name;
        }
      }
    }
    if (adapterHeadName == null && !hasHead(isForTextGeneration)) {
      return null;
    } else if (adapterHeadName != null && !adapterHeadName.endsWith(Embeddings.HEAD)) {
      return adapterHeadName;
    }
    Matcher nested = NESTED_EMBEDDING.matcher(embedding.name());
    return HEADS_BY_MODEL_TYPE.getOrDefault(
        config.get("model_type").text(),
        (nested.matches() ? nested.group(1) : "") + Embeddings.HEAD);
  }

  private boolean hasHead(boolean isForTextGeneration) {
    List<JsonValue> architectures = config.get("architectures").items();
    return isForTextGeneration
        || (architectures.isEmpty()
            ? !config.isMissing()
            : architectures.stream()
                .anyMatch(it -> ARCHITECTURE_WITH_HEAD.matcher(it.text()).find()));
  }
}
