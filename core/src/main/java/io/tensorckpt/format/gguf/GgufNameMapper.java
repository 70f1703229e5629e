package io.tensorckpt.format.gguf;

import static java.util.Map.entry;

import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.MinusOneSource;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/**
 * Inverts llama.cpp's conversion of a transformers model. A tensor without a counterpart, such as
 * {@code rope_freqs}, is unchanged.
 *
 * @param headCount the unparsed head count, so that an invalid value fails only a query with {@code
 *     names=hf}
 */
record GgufNameMapper(String architecture, String headCount, String keyHeadCount)
    implements HuggingFaceNameMapper {
  private static final List<String> ARCHITECTURES =
      List.of(
          "llama", "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gemma", "gemma2", "gemma3", "phi3");
  private static final Pattern NAME =
      Pattern.compile("(?:blk\\.(\\d+)\\.)?(\\w+)(\\.weight|\\.bias|\\.scale)");
  private static final long MAX_EXPERTS = 1 << 14;

  /** The placeholder for the expert index in the name of a stack of experts. */
  private static final String EXPERT_PLACEHOLDER = "#";

  private static final Map<String, String> MODEL_MODULES =
      Map.of("token_embd", "model.embed_tokens", "output_norm", "model.norm", "output", "lm_head");
  private static final Map<String, String> LAYER_MODULES =
      Map.ofEntries(
          entry("attn_norm", "input_layernorm"),
          entry("attn_q", "self_attn.q_proj"),
          entry("attn_k", "self_attn.k_proj"),
          entry("attn_v", "self_attn.v_proj"),
          entry("attn_qkv", "self_attn.qkv_proj"),
          entry("attn_q_norm", "self_attn.q_norm"),
          entry("attn_k_norm", "self_attn.k_norm"),
          entry("attn_output", "self_attn.o_proj"),
          entry("ffn_norm", "post_attention_layernorm"),
          entry("post_attention_norm", "post_attention_layernorm"),
          entry("post_ffw_norm", "post_feedforward_layernorm"),
          entry("ffn_gate", "mlp.gate_proj"),
          entry("ffn_up", "mlp.up_proj"),
          entry("ffn_down", "mlp.down_proj"),
          entry("ffn_gate_inp", "mlp.gate"),
          entry("ffn_gate_exps", "mlp.experts.#.gate_proj"),
          entry("ffn_up_exps", "mlp.experts.#.up_proj"),
          entry("ffn_down_exps", "mlp.experts.#.down_proj"),
          entry("ffn_gate_up_exps", "mlp.experts.#.gate_up_proj"),
          entry("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
          entry("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
          entry("ffn_up_shexp", "mlp.shared_expert.up_proj"),
          entry("ffn_down_shexp", "mlp.shared_expert.down_proj"));
  private static final Map<String, Map<String, String>> ARCHITECTURE_OVERRIDES =
      Map.of(
          "llama",
              Map.of(
                  "ffn_gate_inp",
                  "block_sparse_moe.gate",
                  "ffn_gate_exps",
                  "block_sparse_moe.experts.#.w1",
                  "ffn_down_exps",
                  "block_sparse_moe.experts.#.w2",
                  "ffn_up_exps",
                  "block_sparse_moe.experts.#.w3"),
          "gemma2", Map.of("ffn_norm", "pre_feedforward_layernorm"),
          "gemma3", Map.of("ffn_norm", "pre_feedforward_layernorm"),
          "phi3", Map.of("ffn_up", "mlp.gate_up_proj"));

  static boolean supportsArchitecture(String architecture) {
    return ARCHITECTURES.contains(architecture);
  }

  static GgufNameMapper of(GgufMetadata metadata) {
    String headCount = metadata.getString("llama.attention.head_count");
    String keyHeadCount = metadata.getString("llama.attention.head_count_kv");
    return new GgufNameMapper(
        metadata.getString("general.architecture"),
        headCount,
        keyHeadCount.isEmpty() ? headCount : keyHeadCount);
  }

  @Override
  public List<TensorDescriptor> restore(List<TensorDescriptor> tensors) {
    return tensors.stream().flatMap(this::restore).toList();
  }

  private Stream<TensorDescriptor> restore(TensorDescriptor tensor) {
    if (architecture.isEmpty()) {
      throw new InvalidDataException(
          "names=hf requires general.architecture, which this file does not set; for a split model, load the first part");
    } else if (!supportsArchitecture(architecture)) {
      throw InvalidDataException.unsupported(
          "names=hf is unsupported for the GGUF architecture '%.60s': expected one of %s. The option remap renames any model's tensors",
          architecture, ARCHITECTURES);
    }
    Matcher name = NAME.matcher(tensor.name());
    if (!name.matches()) {
      return Stream.of(tensor);
    }
    String layer = name.group(1);
    String storedModule = name.group(2);
    String module =
        layer == null
            ? MODEL_MODULES.get(storedModule)
            : ARCHITECTURE_OVERRIDES
                .getOrDefault(architecture, Map.of())
                .getOrDefault(storedModule, LAYER_MODULES.get(storedModule));
    if (module == null) {
      return Stream.of(tensor);
    }
    String originalName =
        (layer == null ? "" : "model.layers." + layer + ".") + module + name.group(3);
    return module.contains(EXPERT_PLACEHOLDER)
        ? splitExperts(tensor, originalName)
        : Stream.of(restoreLayout(tensor, storedModule).withName(originalName));
  }

  private TensorDescriptor restoreLayout(TensorDescriptor tensor, String module) {
    if (architecture.equals("llama") && tensor.numel() > 1 && module.matches("attn_[qk]")) {
      return deinterleaveHeads(tensor, module.equals("attn_q") ? headCount : keyHeadCount);
    } else if (architecture.startsWith("gemma")
        && module.endsWith("norm")
        && tensor.dtype().isFloating()) {
      return tensor.withData(
          DType.FLOAT32,
          tensor.shape(),
          new MinusOneSource(ConvertedSource.of(tensor, DType.FLOAT32), null));
    } else if (module.equals("ffn_gate_inp_shexp") && tensor.shape().rank() == 1) {
      return tensor.withData(tensor.dtype(), Shape.of(1, tensor.numel()), tensor.data());
    }
    return tensor;
  }

  private static Stream<TensorDescriptor> splitExperts(TensorDescriptor stack, String name) {
    if (stack.shape().rank() == 0 || stack.shape().dim(0) > MAX_EXPERTS || stack.numel() == 0) {
      return Stream.of(stack);
    }
    return LongStream.range(0, stack.shape().dim(0))
        .mapToObj(expert ->
            stack
                .selectRow(expert)
                .withName(name.replace(EXPERT_PLACEHOLDER, Long.toString(expert))));
  }

  /**
   * The converter interleaves the two halves of each head's rows for llama.cpp's rotary embedding.
   */
  private static TensorDescriptor deinterleaveHeads(TensorDescriptor tensor, String headCountText) {
    long count = headCountText.matches("\\d{1,9}") ? Long.parseLong(headCountText) : 0;
    long rows = tensor.shape().dim(0);
    if (count == 0
        || rows % (2 * count) != 0
        || tensor.numel() / rows % tensor.dtype().unitElements() != 0) {
      throw new InvalidDataException(
          "names=hf cannot split '%s' of shape %s into heads: the file's head count is '%.40s'",
          tensor.name(), tensor.shape(), headCountText);
    }
    long headRows = rows / count;
    ByteSource data =
        StridedSource.of(
            tensor.data(),
            Math.toIntExact(tensor.data().length() / rows),
            0,
            Shape.of(count, 2, headRows / 2),
            new long[] {headRows, 1, 2});
    return tensor.withData(tensor.dtype(), tensor.shape(), data);
  }
}
