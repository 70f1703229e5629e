package io.tensorckpt.transform.merge;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/** A supported {@code peft_type}, with the marker of its tensors and the keys of its config. */
enum PeftType {
  LORA(LoraModule.MARKER, PeftType.LORA_KEYS),
  LOHA(LohaModule.MARKER, PeftType.LYCORIS_KEYS),
  LOKR(LokrModule.MARKER, PeftType.LYCORIS_KEYS),
  IA3(Ia3Module.MARKER, "feedforward_modules fan_in_fan_out init_ia3_weights"),
  TRAINABLE_TOKENS(TokenModule.MARKER, "token_indices init_weights");

  private static final String INITIALIZATION_KEY = "init_lora_weights";

  /** The variants whose output is not that of {@code W + scale * B * A}. */
  private static final List<String> UNSUPPORTED_KEYS =
      List.of(
          "layer_replication",
          "alora_invocation_tokens",
          "use_qalora",
          "use_bdlora",
          "arrow_config",
          "kasa_config",
          "enable_lora",
          // Axolotl trains such an adapter against the merged weight after NVFP4 rounding.
          "nvfp4_merge_aware");

  /** The keys of all types: those that select the saved tensors, and bookkeeping. */
  private static final String COMMON_KEYS =
      "peft_type task_type modules_to_save target_modules exclude_modules layers_to_transform"
          + " layers_pattern inference_mode auto_mapping peft_version base_model_name_or_path revision";

  private static final String LORA_KEYS =
      // Read by AdapterConfig.
      "r lora_alpha rank_pattern alpha_pattern use_rslora use_dora fan_in_fan_out lora_bias"
          + " ensure_weight_tying init_lora_weights target_parameters trainable_token_indices"
          // These select the saved tensors, which are applied whatever selected them.
          + " bias modules_to_tie target_modules_to_tie"
          // These affect only initialization or training.
          + " lora_dropout loftq_config eva_config corda_config astra_config lora_ga_config"
          + " velora_config monteclora_config qalora_group_size megatron_config megatron_core"
          + " runtime_config merge_weights"
          // Bookkeeping of Unsloth and ms-swift.
          + " unsloth_fixed unsloth_version unsloth_training_method unsloth_load_in_4bit"
          + " lora_dtype lorap_lr_ratio lorap_emb_lr";

  private static final String LYCORIS_KEYS =
      "r alpha rank_pattern alpha_pattern rank_dropout rank_dropout_scale module_dropout"
          + " use_effective_conv2d decompose_both decompose_factor init_weights";

  private static final Pattern BASE_PRESERVING_INITIALIZATION =
      Pattern.compile("(?i)|true|false|gaussian|eva|orthogonal|mica|nora");

  private static final Pattern BASE_MODIFYING_INITIALIZATION =
      Pattern.compile("(?i)pissa|olora|corda|astra|loftq|lora_ga");

  final String marker;
  private final String keys;

  PeftType(String marker, String keys) {
    this.marker = marker;
    this.keys = keys;
  }

  /**
   * Throws unless the type and all other {@code settings} of the config {@code path} are supported.
   */
  static void requireSupported(String path, JsonValue settings, ConfigFiles configs) {
    String type = settings.get("peft_type").text();
    String initialization = settings.get(INITIALIZATION_KEY).text();
    if (Arrays.stream(values()).noneMatch(it -> it.name().equals(type))) {
      throw InvalidDataException.unsupported(
          "%s: peft_type '%.40s' is unsupported; expected one of %s",
          path, type, Arrays.toString(values()));
    } else if (BASE_MODIFYING_INITIALIZATION.matcher(initialization).lookingAt()) {
      throw InvalidDataException.unsupported(
          "%s: an adapter with init_lora_weights '%.40s' needs a modified base",
          path, initialization);
    } else if (!BASE_PRESERVING_INITIALIZATION.matcher(initialization).matches()
        && !configs.isIgnored(INITIALIZATION_KEY)) {
      throw InvalidDataException.unsupported(
          "%s: init_lora_weights '%.40s' is unknown. If it does not modify the base, set ignoreConfigKeys=init_lora_weights",
          path, initialization);
    }
    for (String key : UNSUPPORTED_KEYS) {
      if (settings.get(key).isSet()) {
        throw InvalidDataException.unsupported("%s: %s is unsupported", path, key);
      }
    }
    configs.requireKnownKeys(
        settings, Set.of((COMMON_KEYS + " " + valueOf(type).keys).split(" ", -1)), path);
  }
}
