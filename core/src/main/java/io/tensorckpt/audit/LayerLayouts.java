package io.tensorckpt.audit;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/**
 * The modules of a layer in common architectures. They reveal a module that every layer omits,
 * which a comparison of the layers with each other cannot.
 */
final class LayerLayouts {
  private static final String SPLIT_ATTENTION =
      "self_attn.q_proj self_attn.k_proj self_attn.v_proj ";
  private static final String GATED_LAYER =
      SPLIT_ATTENTION + "self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj";
  private static final String NORMS = " input_layernorm post_attention_layernorm";
  private static final String ENCODER_OUTPUTS =
      " attention.output.dense intermediate.dense output.dense";
  private static final String FUSED_MLP = " mlp.dense_h_to_4h mlp.dense_4h_to_h";

  /** By a regular expression for {@code model_type}. */
  private static final Map<String, String> MODULES_BY_MODEL_TYPE =
      Map.ofEntries(
          Map.entry("llama|mistral|qwen2|gemma2?|granite", GATED_LAYER + NORMS),
          Map.entry(
              "qwen3|gemma3_text", GATED_LAYER + NORMS + " self_attn.q_norm self_attn.k_norm"),
          Map.entry("olmo[23]?|cohere2?", GATED_LAYER),
          Map.entry("phi", SPLIT_ATTENTION + "self_attn.dense mlp.fc1 mlp.fc2 input_layernorm"),
          Map.entry(
              "phi3", "self_attn.qkv_proj self_attn.o_proj mlp.gate_up_proj mlp.down_proj" + NORMS),
          Map.entry("opt", SPLIT_ATTENTION + "self_attn.out_proj fc1 fc2"),
          Map.entry("starcoder2", SPLIT_ATTENTION + "self_attn.o_proj mlp.c_fc mlp.c_proj" + NORMS),
          Map.entry("gpt2", "attn.c_attn attn.c_proj mlp.c_fc mlp.c_proj ln_1 ln_2"),
          Map.entry(
              "gptj",
              "attn.q_proj attn.k_proj attn.v_proj attn.out_proj mlp.fc_in mlp.fc_out ln_1"),
          Map.entry("gpt_neox", "attention.query_key_value attention.dense" + FUSED_MLP + NORMS),
          Map.entry(
              "bloom|falcon", "self_attention.query_key_value self_attention.dense" + FUSED_MLP),
          Map.entry(
              "bert|(xlm-)?roberta",
              "attention.self.query attention.self.key attention.self.value" + ENCODER_OUTPUTS),
          Map.entry(
              "vit",
              "attention.attention.query attention.attention.key attention.attention.value"
                  + ENCODER_OUTPUTS));

  private LayerLayouts() {}

  /**
   * Returns the full names of the modules that the layers under {@code prefix} omit. Returns none
   * if a layer has a matrix in an unknown module, because the layout is then another one.
   */
  static List<String> findMissingModules(
      String modelType, String prefix, List<TensorDescriptor> tensors) {
    Set<String> expectedModules = new TreeSet<>();
    MODULES_BY_MODEL_TYPE.forEach((types, modules) -> {
      if (modelType.matches(types)) {
        expectedModules.addAll(Arrays.asList(modules.split(" ", -1)));
      }
    });
    Map<Integer, Set<String>> modulesByLayer = new TreeMap<>();
    for (TensorDescriptor tensor : tensors) {
      IndexedName name = new IndexedName(tensor.name());
      if (name.getIndexCount() == 0 || !name.getPrefix(0).equals(prefix)) {
        continue;
      }
      String suffix = name.getSuffix(0);
      String module =
          expectedModules.stream()
              .filter(it -> suffix.startsWith("." + it + "."))
              .findFirst()
              .orElse(null);
      if (module == null && tensor.shape().rank() == 2) {
        return List.of();
      } else if (module != null && !suffix.endsWith(".bias")) {
        modulesByLayer.computeIfAbsent(name.getIndex(0), index -> new HashSet<>()).add(module);
      }
    }
    List<String> missing = new ArrayList<>();
    modulesByLayer.forEach((index, modules) ->
        expectedModules.stream()
            .filter(it -> !modules.contains(it))
            .forEach(it -> missing.add(prefix + index + "." + it)));
    return List.copyOf(missing);
  }
}
