package io.tensorckpt.format.megatron;

import io.tensorckpt.format.pickle.PickleAttributes;
import io.tensorckpt.format.pickle.PickleNode;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.util.Arrays;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * The settings of a Megatron run that concern its architecture or its parallelism.
 *
 * @param values the text of each setting that is not None, by its key in {@code args} or in {@code
 *     run_config.yaml}
 */
public record MegatronSettings(Map<String, String> values) implements Serializable {
  public static final MegatronSettings NONE = new MegatronSettings(Map.of());

  /** The keys that the mapping and the merging of ranks read. */
  private static final Set<String> MAPPED_KEYS =
      Set.of(
          """
          num_layers hidden_size ffn_hidden_size num_attention_heads num_query_groups kv_channels
          group_query_attention add_qkv_bias qk_layernorm layernorm_epsilon norm_epsilon rotary_base
          use_rope_scaling rope_scaling rope_scaling_factor max_position_embeddings seq_length
          scale_factor low_freq_factor high_freq_factor old_context_len moe_router_load_balancing_type
          untie_embeddings_and_output_weights share_embeddings_and_output_weights
          vocab_size vocab_extra_ids make_vocab_size_divisible_by
          num_experts num_moe_experts moe_ffn_hidden_size moe_layer_freq moe_router_topk
          moe_router_pre_softmax tensor_model_parallel_size pipeline_model_parallel_size
          expert_model_parallel_size expert_tensor_parallel_size\
          """
              .split("\\s+"));

  /** Returns the settings in a saved state's {@code args}; empty if it has none. */
  public static MegatronSettings parseState(Object state) throws IOException {
    return state instanceof PickleNode saved && saved.find("args") instanceof PickleNode args
        ? new MegatronSettings(
            new TreeMap<>(PickleAttributes.format(args, MegatronSettings::isRelevant)))
        : NONE;
  }

  static boolean isMapped(String key) {
    return MAPPED_KEYS.contains(key);
  }

  static boolean isRelevant(String key) {
    return isMapped(key) || UnmappedSettings.isArchitectureKey(key);
  }

  /** Returns whether the settings describe a transformer. */
  public boolean isPresent() {
    return values.containsKey("num_attention_heads");
  }

  /** Returns the text of {@code key}, or "" if it is absent. */
  String getText(String key) {
    return values.getOrDefault(key, "");
  }

  /** Returns whether {@code key} is truthy in Python. */
  public boolean isSet(String key) {
    return !Set.of("", "false", "0", "0.0", "[]").contains(getText(key));
  }

  /** Returns the first of {@code keys} that is present, or else the first. */
  String selectKey(String... keys) {
    return Arrays.stream(keys).filter(values::containsKey).findFirst().orElse(keys[0]);
  }

  /** Returns the finite, positive value of {@code key}, or throws. */
  double getNumber(String key) {
    double value;
    try {
      value = Double.parseDouble(getText(key));
    } catch (NumberFormatException notNumeric) {
      value = Double.NaN;
    }
    if (!(value > 0 && Double.isFinite(value))) {
      throw createInvalidValueException(key, "a positive number");
    }
    return value;
  }

  /** Like {@link #getNumber(String)}, but returns {@code defaultValue} if {@code key} is unset. */
  double getNumber(String key, double defaultValue) {
    return isSet(key) ? getNumber(key) : defaultValue;
  }

  /** Returns whether Megatron's RotaryEmbedding applies Llama 3's scaling. */
  boolean hasCoreRopeScaling() {
    return isSet("use_rope_scaling") || isSet("rope_scaling");
  }

  /** Returns the positive integer value of {@code key}, or throws. */
  int getCount(String key) {
    if (!getText(key).matches("[1-9]\\d{0,8}")) {
      throw createInvalidValueException(key, "a positive integer");
    }
    return Integer.parseInt(getText(key));
  }

  /** Like {@link #getCount(String)}, but returns {@code defaultValue} if {@code key} is unset. */
  public int getCount(String key, int defaultValue) {
    return isSet(key) ? getCount(key) : defaultValue;
  }

  /** Returns the number of experts in a layer, or 0 for a dense model. */
  public int getExpertCount() {
    return getCount(selectKey("num_experts", "num_moe_experts"), 0);
  }

  InvalidDataException createInvalidValueException(String key, String expected) {
    return new InvalidDataException(
        "the Megatron setting %s is %.60s: expected %s",
        key, values.getOrDefault(key, "missing"), expected);
  }

  /** Returns the embedding's row count for a vocabulary of {@code tokenCount} tokens. */
  long padVocabularySize(long tokenCount) {
    long multiple =
        (long) getCount("make_vocab_size_divisible_by", 1)
            * getCount("tensor_model_parallel_size", 1);
    return (tokenCount + multiple - 1) / multiple * multiple;
  }
}
