package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.DerivedConfig;
import io.tensorckpt.transform.quant.QuantizationConfig;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The settings of a checkpoint that can affect its output, each under one spelling.
 *
 * @param directory where its tokenizer and other sidecars are
 * @param values by dotted key; empty if the checkpoint has no config
 * @param defaults the values that a loader uses for omitted keys, where they are known
 * @param error why the config is unreadable; null if it is readable or absent
 * @param megatronValues the settings to compare with another Megatron checkpoint's, which include
 *     those that no config expresses; empty for other formats
 */
public record ModelSettings(
    String directory,
    Map<String, String> values,
    Map<String, String> defaults,
    @Nullable String error,
    Map<String, String> megatronValues) {
  static final String MODEL_TYPE = "model_type";
  static final String LABELS = "id2label";
  static final String LABEL_SEPARATOR = ", ";
  static final String QUANTIZATION_PREFIX = "quantization_config.";

  private static final String HEAD_COUNT = "num_attention_heads";
  private static final String KEY_VALUE_HEAD_COUNT = "num_key_value_heads";
  private static final String ADAPTER_CONFIG = "adapter_config.json";
  private static final String GGUF_ARCHITECTURE = "general.architecture";

  /** The model types whose {@code head_dim} defaults to the hidden size over the head count. */
  private static final Set<String> DERIVED_HEAD_SIZE_TYPES = Set.of("llama", "qwen2", "mixtral");

  private static final Map<String, String> ADAPTER_DEFAULTS =
      Map.of(
          "use_rslora", "false",
          "use_dora", "false",
          "lora_bias", "false",
          "alpha_pattern", "null",
          "rank_pattern", "null",
          "layer_replication", "null",
          "alora_invocation_tokens", "null");

  private static final Map<String, String> MODEL_DEFAULTS =
      Map.of(
          ConfigNormalizer.ROPE_TYPE,
          ConfigNormalizer.UNSCALED_ROPE,
          "is_causal",
          "true",
          "use_bidirectional_attention",
          "false");
  private static final Map<String, String> LLAMA_DEFAULTS =
      Map.of(
          "rope_theta", "10000",
          "rms_norm_eps", "1e-06",
          "hidden_act", "silu",
          "tie_word_embeddings", "false");

  /** The GGUF keys, without the architecture, that hold the same value as a config's key. */
  private static final Map<String, String> CONFIG_KEYS_BY_GGUF_KEY =
      Map.of(
          "rope.freq_base", "rope_theta",
          "attention.layer_norm_rms_epsilon", "rms_norm_eps",
          "attention.head_count", HEAD_COUNT,
          "attention.head_count_kv", KEY_VALUE_HEAD_COUNT,
          "expert_used_count", "num_experts_per_tok");

  private ModelSettings(
      String directory,
      Map<String, String> values,
      Map<String, String> defaults,
      @Nullable String error) {
    this(directory, values, defaults, error, Map.of());
  }

  /** Reads a GGUF file's header, an adapter's config, or else {@code config.json}. */
  public static ModelSettings read(Checkpoint checkpoint, ConfigFiles configs, Limits limits) {
    try {
      if (checkpoint.format().equals("gguf")) {
        return readGguf(checkpoint, configs, limits);
      } else if (checkpoint.role() == Role.ADAPTER) {
        JsonValue config = configs.readFile(checkpoint.directory(), ADAPTER_CONFIG);
        return new ModelSettings(
            checkpoint.directory(), ConfigNormalizer.normalize(config), ADAPTER_DEFAULTS, null);
      }
      return readModelConfig(checkpoint, configs);
    } catch (FileReadException | InvalidDataException e) {
      return new ModelSettings(
          checkpoint.directory(), Map.of(), Map.of(), String.valueOf(e.getMessage()));
    }
  }

  private static ModelSettings readModelConfig(Checkpoint checkpoint, ConfigFiles configs) {
    JsonValue config = DerivedConfig.deriveOrRead(checkpoint, configs);
    Map<String, String> values = ConfigNormalizer.normalize(config);
    if (checkpoint.tensors().stream().anyMatch(tensor -> tensor.undecoded() != null)) {
      for (String fileName : QuantizationConfig.SEPARATE_FILES) {
        ConfigNormalizer.normalize(configs.readFile(checkpoint.directory(), fileName))
            .forEach((key, value) -> values.putIfAbsent(QUANTIZATION_PREFIX + key, value));
      }
    }
    Map<String, String> labelsById = new TreeMap<>(NaturalOrder::compare);
    config
        .get(LABELS)
        .fields()
        .forEach((id, label) -> labelsById.put(id, String.valueOf(label.value())));
    if (!values.isEmpty()) {
      values.put(LABELS, String.join(LABEL_SEPARATOR, labelsById.values()));
    }
    boolean isLlama = Objects.equals(values.get(MODEL_TYPE), "llama");
    Map<String, String> defaults = new HashMap<>(isLlama ? LLAMA_DEFAULTS : Map.of());
    defaults.putAll(MODEL_DEFAULTS);
    if (values.containsKey(HEAD_COUNT)) {
      defaults.put(KEY_VALUE_HEAD_COUNT, values.get(HEAD_COUNT));
    }
    String headCount = values.getOrDefault(HEAD_COUNT, "");
    String hiddenSize = values.getOrDefault("hidden_size", "");
    if (DERIVED_HEAD_SIZE_TYPES.contains(values.getOrDefault(MODEL_TYPE, ""))
        && headCount.matches("[1-9]\\d{0,8}")
        && hiddenSize.matches("\\d{1,9}")) {
      defaults.put(
          "head_dim", Integer.toString(Integer.parseInt(hiddenSize) / Integer.parseInt(headCount)));
    }
    return new ModelSettings(
        checkpoint.directory(), values, defaults, null, readMegatronValues(checkpoint));
  }

  private static Map<String, String> readMegatronValues(Checkpoint checkpoint) {
    if (!(checkpoint.hubNames() instanceof MegatronModel model)) {
      return Map.of();
    }
    Map<String, String> values =
        ConfigNormalizer.normalize(DerivedConfig.derive(checkpoint, key -> true));
    values.putAll(model.findUnmappedSettings());
    return values;
  }

  /** Returns {@link #megatronValues}, with a default for each key that only {@code other} has. */
  ModelSettings selectMegatronValues(ModelSettings other) {
    Map<String, String> unsetValues = new HashMap<>();
    other.megatronValues.keySet().forEach(key -> unsetValues.put(key, "default"));
    return new ModelSettings(directory, megatronValues, unsetValues, null);
  }

  private static ModelSettings readGguf(Checkpoint checkpoint, ConfigFiles configs, Limits limits) {
    Map<String, String> entries =
        new FormatDetector(limits, true)
            .scan(List.of(checkpoint.files().get(0)), configs.access()).stream()
                .flatMap(file -> file.metadata().entries().stream())
                .collect(Collectors.toMap(it -> it.key(), it -> it.value(), (first, last) -> last));
    String architecture = entries.getOrDefault(GGUF_ARCHITECTURE, "");
    Map<String, String> values = new HashMap<>();
    entries.forEach((key, value) -> {
      if (key.startsWith(architecture + ".") && !key.endsWith(".context_length")) {
        String suffix = key.substring(architecture.length() + 1);
        values.put(CONFIG_KEYS_BY_GGUF_KEY.getOrDefault(suffix, "gguf." + suffix), value);
      }
    });
    if (!values.isEmpty()) {
      values.put(GGUF_ARCHITECTURE, architecture);
    }
    return new ModelSettings(
        checkpoint.directory(), values, Map.of("gguf.rope.scaling.type", "none", LABELS, ""), null);
  }

  boolean isPresent() {
    return !values.isEmpty();
  }

  /** Returns the value of {@code key} or its default, or null if neither is known. */
  @Nullable String findValue(String key) {
    return values.getOrDefault(key, defaults.get(key));
  }
}
