package io.tensorckpt.format.megatron;

import static java.util.Map.entry;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/** Finds the settings under which a Megatron model differs from every Hugging Face family here. */
final class UnmappedSettings {
  /** The value that a key must have if it is present. */
  private static final Map<String, String> REQUIRED_VALUES =
      Map.ofEntries(
          entry("normalization", "RMSNorm"),
          entry("position_embedding_type", "rope"),
          entry("rope_type", "rope"),
          entry("rotary_percent", "1"),
          entry("rotary_seq_len_interpolation_factor", "1"),
          entry("seq_len_interpolation_factor", "1"),
          entry("swiglu", "true"),
          entry("gated_linear_unit", "true"),
          entry("activation_func", "torch.nn.functional.silu"),
          entry("softmax_type", "vanilla"),
          entry("moe_router_score_function", "softmax"),
          entry("moe_router_topk_scaling_factor", "1"),
          entry("mup_embedding_mult", "1"),
          entry("mup_output_mult", "1"));

  /** The keys that must be unset, other than those that {@link #ARCHITECTURE_WORD} finds. */
  private static final Set<String> UNSUPPORTED_KEYS =
      Set.of(
          """
          add_bias_linear layernorm_zero_centered_gamma apply_layernorm_1p
          apply_residual_connection_post_layernorm wide_residual enable_mhc_connections
          attention_output_gate multi_latent_attention experimental_attention_variant qk_l2_norm
          softmax_scale use_mup mrope_section spec
          activation_func_clamp_value activation_func_tanh_clamp_scale
          activation_func_tanh_clamp_scale_linear
          is_hybrid_model hybrid_layer_pattern hybrid_override_pattern mtp_num_layers
          heterogeneous_block_specs heterogeneous_layers_config_path
          heterogeneous_layers_config_encoded_json
          moe_shared_expert_intermediate_size moe_router_enable_expert_bias moe_router_group_topk
          moe_router_topk_limited_devices moe_apply_probs_on_input moe_latent_size
          moe_router_force_load_balancing moe_router_force_biased
          moe_num_hash_layers moe_shortcut_connection\
          """
              .split("\\s+"));

  /** Finds Megatron's own keys, such as {@code rotary_interleaved}, and those that forks add. */
  private static final Pattern ARCHITECTURE_WORD =
      Pattern.compile(
          "(^|_)(rope|rotary|alibi|softcap(ping)?|multiplier|[a-z]*(elu|glu)|sliding)(_|$)"
              + "|^window_size$");

  /** Selects a kernel, or applies only under another unsupported setting. */
  private static final Pattern INEFFECTIVE_KEY =
      Pattern.compile(
          "fus(ed|ion)|^(dsa|csa|yarn|rl|inference)_"
              + "|^(rotary_scaling_factor|use_rotary_position_embeddings)$");

  private static final String BALANCING_KEY = "moe_router_load_balancing_type";

  private UnmappedSettings() {}

  static boolean isArchitectureKey(String key) {
    return REQUIRED_VALUES.containsKey(key)
        || UNSUPPORTED_KEYS.contains(key)
        || (ARCHITECTURE_WORD.matcher(key).find() && !INEFFECTIVE_KEY.matcher(key).find());
  }

  /** Returns the keys whose values no family can express. */
  static List<String> findKeys(MegatronSettings settings) {
    List<String> keys = new ArrayList<>();
    settings
        .values()
        .forEach((key, value) -> {
          String required = REQUIRED_VALUES.get(key);
          if (required == null
              ? settings.isSet(key) && !MegatronSettings.isMapped(key)
              : !value.equals(required) && !value.equals(required + ".0")) {
            keys.add(key);
          }
        });
    if (settings.isSet("rope_scaling") && !settings.getText("rope_scaling").equals("true")) {
      keys.add("rope_scaling");
    }
    if (settings.isSet("scale_factor")
        && (!settings.isSet("old_context_len") || settings.hasCoreRopeScaling())) {
      keys.add("scale_factor");
    }
    boolean hasExperts = settings.getExpertCount() > 0;
    // These balance by changing the routing function, and the other types by a loss.
    if (hasExperts && settings.getText(BALANCING_KEY).matches("sinkhorn|quantile_balancing")) {
      keys.add(BALANCING_KEY);
    }
    boolean hasHeadNorms = settings.isSet("qk_layernorm");
    if (settings.isSet("add_qkv_bias") && (hasExperts || hasHeadNorms)) {
      keys.add("add_qkv_bias");
    }
    // Mixtral has experts in every layer, and always normalizes the selected probabilities.
    if (hasExperts && !hasHeadNorms) {
      if (settings.isSet("moe_router_pre_softmax")) {
        keys.add("moe_router_pre_softmax");
      }
      if (!settings.getText("moe_layer_freq").matches("1?|\\[[1, ]*]")) {
        keys.add("moe_layer_freq");
      }
    }
    return keys;
  }
}
