package io.tensorckpt.format.megatron;

import io.tensorckpt.format.megatron.Architecture.Family;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.List;

/** Builds every weight of the Hugging Face model from row ranges of Megatron's. */
final class WeightMapping {
  static final String EMBEDDING = "embedding.word_embeddings.weight";
  static final String HEAD = "output_layer.weight";
  private static final List<String> PROJECTIONS = List.of("gate_proj", "up_proj", "down_proj");
  private static final List<String> MIXTRAL_PROJECTIONS = List.of("w1", "w3", "w2");

  private final Architecture model;
  private final StoredWeights stored;
  private final List<TensorDescriptor> output = new ArrayList<>();

  private WeightMapping(List<TensorDescriptor> tensors, Architecture model) {
    this.model = model;
    stored = new StoredWeights(tensors, model);
  }

  /** Throws if a weight is missing, has another shape or has no counterpart. */
  static List<TensorDescriptor> mapWeights(List<TensorDescriptor> tensors, Architecture model) {
    WeightMapping mapping = new WeightMapping(tensors, model);
    mapping.addModel();
    mapping.stored.requireAllUsed();
    return mapping.output;
  }

  private void addModel() {
    TensorDescriptor embedding = stored.require(EMBEDDING);
    Shape paddedShape =
        Shape.of(embedding.shape().rank() == 0 ? 1 : embedding.shape().dim(0), model.hiddenSize);
    StoredWeights.requireShape(embedding, paddedShape);
    long vocabularySize = model.computeVocabularySize(paddedShape.dim(0));
    addWeight(
        "model.embed_tokens.weight",
        (model.isTied ? compareWithTiedCopy(embedding) : embedding).sliceRows(0, vocabularySize));
    for (int layer = 0; layer < model.layerCount; layer++) {
      addAttention(layer, "model.layers." + layer + ".");
      addMlp(layer, "model.layers." + layer + ".");
    }
    TensorDescriptor norm = stored.require("decoder.final_layernorm.weight");
    addWeight("model.norm.weight", StoredWeights.requireShape(norm, Shape.of(model.hiddenSize)));
    if (!model.isTied) {
      TensorDescriptor head = StoredWeights.requireShape(stored.require(HEAD), paddedShape);
      addWeight("lm_head.weight", head.sliceRows(0, vocabularySize));
    }
  }

  /** In the legacy format, the last pipeline stage stores a copy of a tied embedding. */
  private TensorDescriptor compareWithTiedCopy(TensorDescriptor embedding) {
    TensorDescriptor copy = stored.find(HEAD).orElse(null);
    if (copy == null) {
      return embedding;
    } else if (StoredWeights.requireShape(copy, embedding.shape()).dtype() != embedding.dtype()) {
      throw new InvalidDataException(
          "%s is tied to the embedding: expected %s, found %s",
          HEAD, embedding.dtype(), copy.dtype());
    }
    return EqualityCheckedSource.fromCopies(
        List.of(embedding, copy), "Megatron's settings tie " + HEAD + " to the embedding");
  }

  private void addAttention(int layer, String prefix) {
    addWeight(
        prefix + "input_layernorm.weight",
        stored.requireInLayer(
            layer,
            Shape.of(model.hiddenSize),
            "input_layernorm.weight",
            "self_attention.linear_qkv.layer_norm_weight"));
    long queryRows = (long) model.headCount * model.headSize;
    long fusedRows = queryRows + 2L * model.groupCount * model.headSize;
    addQueryKeyValue(
        prefix + "self_attn.%s_proj.weight",
        stored.requireInLayer(
            layer, Shape.of(fusedRows, model.hiddenSize), "self_attention.linear_qkv.weight"));
    if (model.family == Family.QWEN2) {
      addQueryKeyValue(
          prefix + "self_attn.%s_proj.bias",
          stored.requireInLayer(layer, Shape.of(fusedRows), "self_attention.linear_qkv.bias"));
    } else if (model.family == Family.QWEN3 || model.family == Family.QWEN3_MOE) {
      for (String part : List.of("q", "k")) {
        addWeight(
            prefix + "self_attn." + part + "_norm.weight",
            stored.requireInLayer(
                layer, Shape.of(model.headSize), "self_attention." + part + "_layernorm.weight"));
      }
    }
    addWeight(
        prefix + "self_attn.o_proj.weight",
        stored.requireInLayer(
            layer, Shape.of(model.hiddenSize, queryRows), "self_attention.linear_proj.weight"));
  }

  /** Each group's rows are its query heads, one key head and one value head. */
  private void addQueryKeyValue(String nameFormat, TensorDescriptor fused) {
    long groupRows = fused.shape().dim(0) / model.groupCount;
    long firstRow = 0;
    for (String part : List.of("q", "k", "v")) {
      long rowCount = part.equals("q") ? groupRows - 2L * model.headSize : model.headSize;
      List<ByteSource> ranges = new ArrayList<>();
      for (int group = 0; group < model.groupCount; group++) {
        ranges.add(fused.sliceRows(group * groupRows + firstRow, rowCount).data());
      }
      long[] dims = fused.shape().dims();
      dims[0] = rowCount * model.groupCount;
      addWeight(
          nameFormat.formatted(part),
          fused.withData(fused.dtype(), Shape.of(dims), ConcatenatedSource.of(ranges)));
      firstRow += rowCount;
    }
  }

  private void addMlp(int layer, String prefix) {
    addWeight(
        prefix + "post_attention_layernorm.weight",
        stored.requireInLayer(
            layer,
            Shape.of(model.hiddenSize),
            "pre_mlp_layernorm.weight",
            "mlp.linear_fc1.layer_norm_weight"));
    long size = model.hasExperts(layer) ? model.expertSize : model.denseSize;
    Shape fusedShape = Shape.of(2 * size, model.hiddenSize);
    Shape downShape = Shape.of(model.hiddenSize, size);
    if (!model.hasExperts(layer)) {
      addProjections(
          prefix + "mlp.",
          stored.requireInLayer(layer, fusedShape, "mlp.linear_fc1.weight"),
          stored.requireInLayer(layer, downShape, "mlp.linear_fc2.weight"));
      return;
    }
    String module = prefix + (model.family == Family.MIXTRAL ? "block_sparse_moe." : "mlp.");
    addWeight(
        module + "gate.weight",
        stored.requireInLayer(
            layer, Shape.of(model.expertCount, model.hiddenSize), "mlp.router.weight"));
    List<TensorDescriptor> fused = stored.requireInExperts(layer, fusedShape, "linear_fc1");
    List<TensorDescriptor> down = stored.requireInExperts(layer, downShape, "linear_fc2");
    for (int expert = 0; expert < model.expertCount; expert++) {
      addProjections(module + "experts." + expert + ".", fused.get(expert), down.get(expert));
    }
  }

  /** The rows of {@code fused} are the gate projection's, and then the up projection's. */
  private void addProjections(String prefix, TensorDescriptor fused, TensorDescriptor down) {
    List<String> names = model.family == Family.MIXTRAL ? MIXTRAL_PROJECTIONS : PROJECTIONS;
    long rowCount = fused.shape().dim(0) / 2;
    addWeight(prefix + names.get(0) + ".weight", fused.sliceRows(0, rowCount));
    addWeight(prefix + names.get(1) + ".weight", fused.sliceRows(rowCount, rowCount));
    addWeight(prefix + names.get(2) + ".weight", down);
  }

  private void addWeight(String name, TensorDescriptor weight) {
    output.add(weight.withName(name));
  }
}
