package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.transform.quant.QuantizationConfig;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Flattens a config into dotted keys, under one spelling and without bookkeeping. An unknown key is
 * kept, because it may affect the output.
 */
final class ConfigNormalizer {
  static final String ROPE_TYPE = "rope_scaling.rope_type";
  static final String UNSCALED_ROPE = "default";

  private static final Pattern BOOKKEEPING_KEY =
      Pattern.compile(
          String.join(
              "|",
              // Provenance and loading.
              "_.*|.*_version|.*name_or_path|.*dtype|architectures|auto_map(ping)?|custom_pipelines",
              "revision|name|model_name|meta|producer|transformers\\.js_config|unsloth.*|use_cache",
              "cache_implementation|attn_implementation|use_flash_att.*|return_dict.*|torchscript",
              "output_(attentions|hidden_states|router_logits|scores|past)|use_bfloat16|tf_legacy_loss",
              "chunk_size_feed_forward|pretraining_tp|.*_[tpe]p_plan|tokenizer_class|processor_class",
              // Training and initialization.
              ".*(dropout|pdrop|layerdrop|drop_path|drop_rate).*|init(ializer)?_.*|.*loss.*",
              "gradient_checkpointing|router_jitter_noise|apply_spec_augment|mask_(time|feature)_.*",
              "damp_.*|dataset|tokenizer|batch_size|true_sequential|observer.*",
              // Tokens, labels and task heads.
              ".*token_(ids?|index)|id2label|label2id|num_labels|problem_type|finetuning_task",
              "task_specific_params|summary_.*|prefix|n_ctx",
              // Generation.
              "(max|min)_(length|new_tokens)|do_sample|early_stopping|num_beam.*|temperature|top_[kp]",
              "typical_p|.*_penalty|.*no_repeat_ngram_size|bad_words_ids|num_return_sequences",
              ".*suppress_tokens|forced_decoder_ids|remove_invalid_values",
              // PEFT's keys that only select or initialize the stored tensors.
              "inference_mode|task_type|(target|exclude)_modules|modules_to_save|fan_in_fan_out",
              "layers_(to_transform|pattern)|(loftq|eva|corda|runtime|megatron)_config|megatron_core"));

  /** Keys whose null value disables a feature. Any other null means the default. */
  private static final Pattern NULLABLE_KEY =
      Pattern.compile("sliding_window|.*softcapping|clip_qkv");

  private static final Set<String> ROPE_SECTIONS = Set.of("rope_scaling", "rope_parameters");
  private static final Set<String> LENGTH_DEPENDENT_ROPE_TYPES = Set.of("dynamic", "longrope");

  private static final Map<String, String> KEY_ALIASES =
      Map.of(
          "num_experts",
          "num_local_experts",
          "rotary_emb_base",
          "rope_theta",
          "global_rope_theta",
          "rope_theta",
          "local_rope_theta",
          "rope_local_base_freq",
          "rotary_pct",
          "partial_rotary_factor");

  private static final Map<String, String> VALUE_ALIASES =
      Map.of(
          "swish", "silu",
          "gelu_new", "gelu_pytorch_tanh",
          "gelu_fast", "gelu_pytorch_tanh",
          "mrope", UNSCALED_ROPE,
          "su", "longrope");

  private final Map<String, String> values = new HashMap<>();

  private ConfigNormalizer() {}

  /** Returns a mutable map, which is empty if {@code config} is missing. */
  static Map<String, String> normalize(JsonValue config) {
    ConfigNormalizer normalizer = new ConfigNormalizer();
    normalizer.addSection("", config);
    normalizer.removeUnusedKeys();
    return normalizer.values;
  }

  /** Adds nested sections last, because a loader prefers their values. */
  private void addSection(String prefix, JsonValue section) {
    section
        .fields()
        .forEach((key, value) -> {
          if (!isSection(key, value)
              && !BOOKKEEPING_KEY.matcher(key).matches()
              && (prefix.isEmpty() || !key.equals(ModelSettings.MODEL_TYPE))
              && (!value.isMissing() || NULLABLE_KEY.matcher(key).matches())) {
            values.put(prefix + KEY_ALIASES.getOrDefault(key, key), formatValue(value));
          }
        });
    section
        .fields()
        .forEach((key, value) -> {
          if (isSection(key, value) && !BOOKKEEPING_KEY.matcher(key).matches()) {
            addNestedSection(prefix, key, value);
          }
        });
  }

  private static boolean isSection(String key, JsonValue value) {
    return value.value() instanceof Map<?, ?> && !key.endsWith("_pattern");
  }

  private void addNestedSection(String prefix, String key, JsonValue section) {
    if (ROPE_SECTIONS.contains(key)) {
      addRopeSection(prefix, section);
    } else if (QuantizationConfig.KEYS.contains(key)) {
      addSection(ModelSettings.QUANTIZATION_PREFIX, section);
    } else {
      addSection(Embeddings.TEXT_CONFIG_KEYS.contains(key) ? prefix : prefix + key + ".", section);
    }
  }

  private void addRopeSection(String prefix, JsonValue section) {
    section
        .fields()
        .forEach((key, value) -> {
          if (value.isMissing()) {
            return;
          }
          switch (key) {
            case "full_attention" -> addRopeSection(prefix, value);
            case "sliding_attention" -> {
              if (value.get("rope_theta").isSet()) {
                values.put(prefix + "rope_local_base_freq", formatValue(value.get("rope_theta")));
              }
              addRopeSection(prefix + key + ".", value.filterKeys(it -> !it.equals("rope_theta")));
            }
            case "rope_theta", "partial_rotary_factor" ->
                values.put(prefix + key, formatValue(value));
            case "type", "rope_type" -> values.put(prefix + ROPE_TYPE, formatValue(value));
            default -> values.put(prefix + "rope_scaling." + key, formatValue(value));
          }
        });
  }

  /** Removes the keys that other settings disable or override. */
  private void removeUnusedKeys() {
    if (values.getOrDefault("use_sliding_window", "").equals("false")) {
      values.remove("sliding_window");
      values.remove("max_window_layers");
      values.computeIfPresent(
          "layer_types",
          (key, types) ->
              types.replace("full_attention", "").matches("[\\[\\], ]*") ? null : types);
    }
    String activation = values.remove("hidden_activation");
    if (activation != null) {
      values.put("hidden_act", activation);
    }
    if (!LENGTH_DEPENDENT_ROPE_TYPES.contains(values.getOrDefault(ROPE_TYPE, UNSCALED_ROPE))) {
      values.remove("max_position_embeddings");
    }
  }

  private static String formatValue(JsonValue value) {
    if (value.value() instanceof String text) {
      return VALUE_ALIASES.getOrDefault(text, text);
    } else if (!value.isSet()) {
      return "null";
    } else if (value.fields().isEmpty()) {
      return value.items().stream()
          .map(ConfigNormalizer::formatElement)
          .collect(Collectors.joining(", ", "[", "]"));
    }
    Map<String, String> fields = new TreeMap<>();
    value.fields().forEach((key, field) -> fields.put(key, formatElement(field)));
    return fields.toString();
  }

  /** Gives equal numbers, such as 1 and 1.0, one spelling. */
  private static String formatElement(JsonValue element) {
    String text = formatValue(element);
    try {
      return Double.toString(Double.parseDouble(text)).replaceFirst("\\.0$", "");
    } catch (NumberFormatException notNumeric) {
      return text;
    }
  }
}
