package io.tensorckpt.format.megatron;

import com.fasterxml.jackson.core.JsonGenerator;
import io.tensorckpt.format.Json;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.BitSet;
import java.util.stream.IntStream;

/** The Hugging Face family and the dimensions that a run's settings imply. */
final class Architecture {
  enum Family {
    LLAMA("llama", "Llama"),
    QWEN2("qwen2", "Qwen2"),
    QWEN3("qwen3", "Qwen3"),
    QWEN3_MOE("qwen3_moe", "Qwen3Moe"),
    MIXTRAL("mixtral", "Mixtral");

    final String modelType;
    private final String classPrefix;

    Family(String modelType, String classPrefix) {
      this.modelType = modelType;
      this.classPrefix = classPrefix;
    }
  }

  /** Bounds the layer count times the expert count, and so the number of descriptors. */
  private static final long MAX_MLP_COUNT = 1 << 18;

  final Family family;
  final int layerCount;
  final int hiddenSize;
  final int headCount;
  final int groupCount;
  final int headSize;
  final int denseSize;
  final int expertCount;
  final int expertSize;
  final boolean isTied;
  private final BitSet expertLayers = new BitSet();
  private final MegatronSettings settings;

  Architecture(MegatronSettings settings) {
    this.settings = settings;
    layerCount = settings.getCount("num_layers");
    hiddenSize = settings.getCount("hidden_size");
    headCount = settings.getCount("num_attention_heads");
    // Without grouped queries, args keeps the default num_query_groups=1.
    groupCount =
        settings.getText("group_query_attention").equals("false")
            ? headCount
            : settings.getCount("num_query_groups", headCount);
    headSize = settings.getCount("kv_channels", hiddenSize / headCount);
    denseSize = settings.getCount("ffn_hidden_size");
    expertCount = settings.getExpertCount();
    expertSize = settings.getCount("moe_ffn_hidden_size", denseSize);
    isTied =
        settings.isSet("share_embeddings_and_output_weights")
            || settings.getText("untie_embeddings_and_output_weights").equals("false");
    if (headCount % groupCount != 0) {
      throw settings.createInvalidValueException("num_query_groups", "a divisor of " + headCount);
    } else if ((long) layerCount * Math.max(1, expertCount) > MAX_MLP_COUNT) {
      throw InvalidDataException.limitExceeded(
          "%d layers of %d experts are too many: the limit is %d in all",
          layerCount, expertCount, MAX_MLP_COUNT);
    }
    if (expertCount > 0) {
      findExpertLayers();
      family = settings.isSet("qk_layernorm") ? Family.QWEN3_MOE : Family.MIXTRAL;
    } else if (settings.isSet("qk_layernorm")) {
      family = Family.QWEN3;
    } else {
      family = settings.isSet("add_qkv_bias") ? Family.QWEN2 : Family.LLAMA;
    }
  }

  /** {@code moe_layer_freq} is a period, or a list with 1 for each layer that has experts. */
  private void findExpertLayers() {
    String frequency = settings.getText("moe_layer_freq");
    if (!frequency.startsWith("[")) {
      int period = settings.getCount("moe_layer_freq", 1);
      IntStream.range(0, layerCount).filter(it -> it % period == 0).forEach(expertLayers::set);
      return;
    }
    String flags = frequency.replaceAll("[\\[\\], ]", "");
    if (flags.length() != layerCount || !flags.matches("[01]*")) {
      throw settings.createInvalidValueException("moe_layer_freq", "0 or 1 for each layer");
    }
    IntStream.range(0, layerCount).filter(it -> flags.charAt(it) == '1').forEach(expertLayers::set);
  }

  boolean hasExperts(int layer) {
    return expertLayers.get(layer);
  }

  /**
   * Returns how many of an embedding's {@code rowCount} rows are not padding. A tokenizer can
   * override {@code vocab_size}, so all rows count unless padding it gives {@code rowCount}.
   */
  long computeVocabularySize(long rowCount) {
    long size = (long) settings.getCount("vocab_size", 0) + settings.getCount("vocab_extra_ids", 0);
    return settings.isSet("vocab_size") && settings.padVocabularySize(size) == rowCount
        ? size
        : rowCount;
  }

  /** Returns the content of {@code config.json}, with keys that transformers 4 and 5 both read. */
  byte[] formatConfig(long vocabularySize, DType dtype) {
    try {
      return Json.write(json -> {
        json.writeFieldName("architectures");
        json.writeArray(new String[] {family.classPrefix + "ForCausalLM"}, 0, 1);
        json.writeStringField("model_type", family.modelType);
        json.writeStringField("dtype", dtype.toString());
        json.writeNumberField("vocab_size", vocabularySize);
        json.writeBooleanField("tie_word_embeddings", isTied);
        // Megatron does not store these, and a family's defaults are for one tokenizer.
        json.writeNullField("bos_token_id");
        json.writeNullField("eos_token_id");
        writeLayerFields(json);
        writePositionFields(json);
        if (expertCount > 0) {
          writeExpertFields(json);
        }
      });
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void writeLayerFields(JsonGenerator json) throws IOException {
    json.writeNumberField("num_hidden_layers", layerCount);
    json.writeNumberField("hidden_size", hiddenSize);
    json.writeNumberField("intermediate_size", family == Family.MIXTRAL ? expertSize : denseSize);
    json.writeStringField("hidden_act", "silu");
    json.writeNumberField(
        "rms_norm_eps",
        settings.getNumber(settings.selectKey("layernorm_epsilon", "norm_epsilon")));
    json.writeNumberField("num_attention_heads", headCount);
    json.writeNumberField("num_key_value_heads", groupCount);
    json.writeNumberField("head_dim", headSize);
    if (family != Family.QWEN2 && family != Family.MIXTRAL) {
      json.writeBooleanField("attention_bias", false);
    }
    if (family == Family.LLAMA) {
      json.writeBooleanField("mlp_bias", false);
    } else if (family == Family.MIXTRAL) {
      json.writeNullField("sliding_window");
    } else {
      json.writeBooleanField("use_sliding_window", false);
    }
  }

  private void writePositionFields(JsonGenerator json) throws IOException {
    json.writeNumberField(
        "max_position_embeddings",
        settings.getCount(settings.selectKey("max_position_embeddings", "seq_length")));
    json.writeNumberField("rope_theta", settings.getNumber("rotary_base"));
    // RotaryEmbedding has a setting for the factor alone. Megatron-Bridge's Llama 3.1 provider may
    // scale the frequencies itself, with settings for the constants too.
    if (settings.hasCoreRopeScaling() || settings.isSet("scale_factor")) {
      String factorKey = settings.hasCoreRopeScaling() ? "rope_scaling_factor" : "scale_factor";
      json.writeObjectFieldStart("rope_scaling");
      json.writeStringField("rope_type", "llama3");
      json.writeNumberField("factor", settings.getNumber(factorKey, 8));
      json.writeNumberField("low_freq_factor", settings.getNumber("low_freq_factor", 1));
      json.writeNumberField("high_freq_factor", settings.getNumber("high_freq_factor", 4));
      json.writeNumberField(
          "original_max_position_embeddings", settings.getCount("old_context_len", 8192));
      json.writeEndObject();
    }
  }

  private void writeExpertFields(JsonGenerator json) throws IOException {
    json.writeNumberField("num_local_experts", expertCount);
    json.writeNumberField("num_experts_per_tok", settings.getCount("moe_router_topk"));
    if (family == Family.QWEN3_MOE) {
      json.writeNumberField("num_experts", expertCount);
      json.writeNumberField("moe_intermediate_size", expertSize);
      json.writeBooleanField("norm_topk_prob", !settings.isSet("moe_router_pre_softmax"));
      json.writeNumberField("decoder_sparse_step", 1);
      int[] denseLayers = IntStream.range(0, layerCount).filter(it -> !hasExperts(it)).toArray();
      json.writeFieldName("mlp_only_layers");
      json.writeArray(denseLayers, 0, denseLayers.length);
    }
  }
}
