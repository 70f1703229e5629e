package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.index.ShardIndex;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests the checks that compare tensors with each other, with the config and with the index. */
class ModelChecksTest {
  private static final int WIDTH = 32;
  private static final int LAYER_COUNT = 4;
  private static final String EMBEDDING = "model.embed_tokens.weight";
  private static final String HEAD = "lm_head.weight";

  private record TestTensor(DType dtype, Shape shape, double[] values) {}

  @TempDir Path directory;
  private final Map<String, TestTensor> tensors = new LinkedHashMap<>();

  private static String formatName(int layer, String module) {
    return "model.layers." + layer + "." + module + ".weight";
  }

  private double[] putTensor(String name, long... dims) {
    Shape shape = Shape.of(dims);
    double[] values = SafetensorsBuilder.generateGaussian(name.hashCode(), (int) shape.numel());
    tensors.put(name, new TestTensor(DType.FLOAT32, shape, values));
    return values;
  }

  private void setToZero(String name) {
    Arrays.fill(tensors.get(name).values, 0);
  }

  private void putMlp(int layer, String module, int innerWidth) {
    putTensor(formatName(layer, module + ".up"), innerWidth, WIDTH);
    putTensor(formatName(layer, module + ".down"), WIDTH, innerWidth);
  }

  private void putExperts() {
    for (int i = 0; i < LAYER_COUNT * 4; i++) {
      putMlp(i / 4, "moe.experts." + i % 4, 16);
    }
  }

  private void writeConfig(String fields) throws IOException {
    Files.writeString(directory.resolve("config.json"), "{" + fields.replace('\'', '"') + "}");
  }

  private Path saveModel(String fileName) throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    tensors.forEach((name, it) -> builder.withTensor(name, it.dtype, it.shape, it.values));
    return builder.save(directory.resolve(fileName));
  }

  /** Returns the kind and tensor name of each error and warning. */
  private static List<String> collectFindings(Path path, String... options) {
    String[] allOptions =
        Stream.concat(Stream.of("view=findings"), Stream.of(options)).toArray(String[]::new);
    return Rows.formatRows(
        Rows.of(path, allOptions).stream()
            .filter(row -> !row.getString("severity").equals("note"))
            .toList(),
        "kind",
        "name");
  }

  private List<String> auditModel(String... options) throws IOException {
    return collectFindings(saveModel("model.safetensors"), options);
  }

  @BeforeEach
  void createModel() {
    putTensor(EMBEDDING, 128, WIDTH);
    putTensor(HEAD, 128, WIDTH);
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
      for (String module : List.of("attn.q", "attn.k", "attn.o")) {
        putTensor(formatName(layer, module), WIDTH, WIDTH);
      }
      putMlp(layer, "mlp", 64);
      putTensor(formatName(layer, "norm"), WIDTH);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 2, 3})
  void reportsDeviationInAnyLayer(int layer) throws IOException {
    String name = formatName(layer, "attn.o");
    assertThat(auditModel()).isEmpty();
    setToZero(name);
    assertThat(auditModel()).containsExactly("zero_matrix " + name);
    for (long[] dims : new long[][] {{256}, {WIDTH, WIDTH / 2}}) {
      putTensor(name, dims);
      assertThat(auditModel()).containsExactly("shape_mismatch " + name);
    }
    assertThat(auditModel("exclude=.*attn.o.*")).isEmpty();
    tensors.remove(name);
    assertThat(auditModel()).containsExactly("missing_tensor " + name);
  }

  @Test
  void acceptsZeroInitializedMatrices() throws IOException {
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
      setToZero(formatName(layer, "attn.o"));
      putTensor(formatName(layer, "attn.q.lora_B"), WIDTH, 4);
      for (int index = 0; index < 4; index++) {
        putTensor(formatName(layer, "branches." + index + ".conv"), 8, 8);
      }
      setToZero(formatName(layer, "branches.1.conv"));
      putTensor("head." + 2 * layer + ".weight", 8, 8);
    }
    setToZero("head.6.weight");
    for (int index = 0; index < 3; index++) {
      putTensor("offsets." + index + ".weight", 2, 3);
    }
    setToZero("offsets.0.weight");
    setToZero(formatName(1, "attn.q.lora_B"));
    putTensor(formatName(0, "attn.o"), WIDTH, WIDTH);
    assertThat(auditModel()).isEmpty();
  }

  private void setAllToZero(String regex) {
    tensors.keySet().stream().filter(name -> name.matches(regex)).forEach(this::setToZero);
  }

  private void writeLlamaConfig(int intermediateSize) throws IOException {
    writeConfig(
        "'architectures': ['LlamaForCausalLM'], 'model_type': 'llama', 'vocab_size': 128,"
            + "'num_hidden_layers': 4, 'tie_word_embeddings': false, 'intermediate_size': "
            + intermediateSize);
  }

  @ParameterizedTest
  @ValueSource(strings = {EMBEDDING, HEAD, "model.norm.weight", "model.layers.2.norm.weight"})
  void reportsZeroEmbeddingHeadOrNorm(String name) throws IOException {
    putTensor("model.norm.weight", WIDTH);
    tensors.forEach(
        (key, it) -> Arrays.setAll(it.values, i -> it.values[i] + (key.contains("norm") ? 10 : 0)));
    setToZero(name);
    assertThat(auditModel()).containsExactly("zero_matrix " + name);
  }

  @Test
  void acceptsZeroInitializedHeadAndNorms() throws IOException {
    setAllToZero("lm_head.*|.*norm.*");
    assertThat(auditModel()).isEmpty();
  }

  @Test
  void reportsMajorityOfZeroLayers() throws IOException {
    setAllToZero(".*layers.[012].(attn|mlp).*");
    assertThat(auditModel()).hasSize(15).allMatch(it -> it.startsWith("zero_matrix"));
  }

  @Test
  void acceptsIdentityLayersOnlyIfAllOutputsAreZero() throws IOException {
    setAllToZero(".*layers.2.(attn.o|mlp.down).*");
    assertThat(auditModel()).isEmpty();
    createModel();
    setAllToZero(".*layers.[13].attn.o.*");
    assertThat(auditModel()).hasSize(2);
  }

  private void setRowsToZero(String name, int start, int end) {
    Arrays.fill(tensors.get(name).values, start * WIDTH, end * WIDTH, 0);
  }

  @ParameterizedTest
  @CsvSource({"32, 64", "0, 16", "40, 48"})
  void reportsRowsOfLostShard(int start, int end) throws IOException {
    String name = formatName(2, "mlp.up");
    setRowsToZero(name, start, end);
    assertThat(auditModel()).containsExactly("zero_matrix " + name);
    double[] consumer = tensors.get(formatName(2, "mlp.down")).values;
    Arrays.setAll(consumer, i -> i % 64 >= start && i % 64 < end ? 0 : consumer[i]);
    assertThat(auditModel()).as("pruned neurons").isEmpty();
  }

  @ParameterizedTest
  @CsvSource({"0, 32", "32, 64", "16, 48"})
  void reportsColumnsOfLostShard(int start, int end) throws IOException {
    String name = formatName(2, "mlp.down");
    double[] values = tensors.get(name).values;
    Arrays.setAll(values, i -> i % 64 >= start && i % 64 < end ? 0 : values[i]);
    assertThat(auditModel()).containsExactly("zero_matrix " + name);
  }

  @Test
  void reportsLostVocabularyShardDespiteTokenLabelsAndPaddingRow() throws IOException {
    putTensor(EMBEDDING, 4096, WIDTH);
    setRowsToZero(EMBEDDING, 0, 1);
    setRowsToZero(EMBEDDING, 2048, 4096);
    Files.writeString(
        directory.resolve("tokenizer.json"), "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 2048}}}");
    assertThat(auditModel()).containsExactly("zero_matrix " + EMBEDDING);
  }

  @ParameterizedTest
  @CsvSource({"130, 32", "128, 16"})
  void reportsEmbeddingThatArchitectureCannotLoad(int vocabularySize, int hiddenSize)
      throws IOException {
    String fields =
        "'architectures': ['LlamaModel'], 'vocab_size': %d, 'hidden_size': %d"
            .formatted(vocabularySize, hiddenSize);
    writeConfig(fields);
    assertThat(auditModel()).containsExactly("config_mismatch " + EMBEDDING);
    writeConfig(fields + ", 'model_type': 'llama'");
    assertThat(auditModel()).containsExactly("shape_mismatch " + EMBEDDING);
  }

  @Test
  void reportsShardThatOneLayerLostInAllBlocks() throws IOException {
    setRowsToZero(formatName(1, "attn.q"), 16, 32);
    setRowsToZero(formatName(1, "mlp.up"), 32, 64);
    assertThat(auditModel()).containsExactly("zero_matrix " + formatName(1, "attn.q"));
  }

  @ParameterizedTest
  @CsvSource(
      quoteCharacter = '`',
      value = {
        "model.encoder.layers, 'encoder_layers': %d",
        "decoder.block, 'num_decoder_layers': %d",
        "language_model.model.layers, 'text_config': {'num_hidden_layers': %d}",
        "model.layers.0.moe.experts, 'num_local_experts': %d"
      })
  void reportsStackThatIsSmallerThanDeclared(String prefix, String field) throws IOException {
    tensors.clear();
    putTensor(prefix + ".0.fc.weight", 8, 8);
    putTensor(prefix + ".1.fc.weight", 8, 8);
    writeConfig("'architectures': ['Model'], " + field.formatted(2));
    assertThat(auditModel()).isEmpty();
    writeConfig("'architectures': ['Model'], " + field.formatted(3));
    assertThat(auditModel()).containsExactly("missing_weights null");
  }

  @Test
  void reportsQueryProjectionThatContradictsHeadCount() throws IOException {
    tensors.clear();
    putTensor(formatName(0, "self_attn.q_proj"), WIDTH, WIDTH);
    String fields = "'architectures': ['LlamaModel'], 'model_type': 'llama', 'head_dim': 8,";
    writeConfig(fields + "'num_attention_heads': 4");
    assertThat(auditModel()).isEmpty();
    writeConfig(fields + "'num_attention_heads': 8");
    assertThat(auditModel()).containsExactly("shape_mismatch " + formatName(0, "self_attn.q_proj"));
  }

  @Test
  void acceptsPaddedRowsUnlessTheySpanBlocksOrExceedVocabularyPadding() throws IOException {
    setRowsToZero(EMBEDDING, 96, 128);
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
      setRowsToZero(formatName(layer, "mlp.up"), 48, 64);
    }
    assertThat(auditModel()).isEmpty();
    setRowsToZero(formatName(0, "attn.q"), 24, 32);
    putTensor(EMBEDDING, 4096, WIDTH);
    setRowsToZero(EMBEDDING, 2048, 4096);
    assertThat(auditModel())
        .containsExactly("zero_matrix " + EMBEDDING, "uninitialized " + formatName(0, "attn.q"));
  }

  @ParameterizedTest
  @CsvSource({
    "unknown, 2,",
    "model.norm, 2, missing_weights null",
    "gate_proj, 2, missing_weights null",
    "post_attention, 2, missing_weights null",
    "unknown, 4, shape_mismatch model.layers.0.self_attn.k_proj.weight"
  })
  void reportsDefectThatAllLayersShare(String removedName, int keyValueHeadCount, String expected)
      throws IOException {
    tensors.keySet().removeIf(name -> name.contains("layers"));
    putTensor("model.norm.weight", WIDTH);
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
      for (String module :
          List.of(
              "self_attn.q",
              "self_attn.k",
              "self_attn.v",
              "self_attn.o",
              "mlp.gate",
              "mlp.up",
              "mlp.down")) {
        putTensor(
            formatName(layer, module + "_proj"),
            module.matches(".*[kv]") ? WIDTH / 2 : WIDTH,
            WIDTH);
      }
      putTensor(formatName(layer, "input_layernorm"), WIDTH);
      putTensor(formatName(layer, "post_attention_layernorm"), WIDTH);
    }
    tensors.keySet().removeIf(name -> name.contains(removedName));
    writeConfig(
        "'architectures': ['LlamaForCausalLM'], 'model_type': 'llama', 'num_hidden_layers': 4,"
            + "'num_attention_heads': 4, 'num_key_value_heads': "
            + keyValueHeadCount);
    assertThat(auditModel()).isEqualTo(Stream.ofNullable(expected).toList());
  }

  @Test
  void reportsZeroMatrixInControlNetExceptItsZeroConvolutions() throws IOException {
    for (int layer = 0; layer < 3; layer++) {
      putTensor("controlnet.blocks." + layer + ".q.weight", 8, 8);
      putTensor("controlnet.controlnet_down_blocks." + layer + ".weight", 8, 8);
    }
    setAllToZero("controlnet.*blocks.1.*");
    assertThat(auditModel()).containsExactly("zero_matrix controlnet.blocks.1.q.weight");
  }

  @Test
  void reportsInfinityThatIsNoSentinel() throws IOException {
    putTensor("observer.min_val")[0] = Double.POSITIVE_INFINITY;
    putTensor("observer.max_val")[0] = Double.POSITIVE_INFINITY;
    Arrays.fill(putTensor("full_mask", 4, 4), Double.NEGATIVE_INFINITY);
    Arrays.setAll(putTensor("positive_mask", 4, 4), i -> i == 3 ? Double.POSITIVE_INFINITY : 0);
    putTensor("mask_decoder.fc.weight", 4, 4)[0] = 1e30;
    assertThat(auditModel())
        .containsExactly(
            "nonfinite full_mask",
            "nonfinite observer.max_val",
            "nonfinite positive_mask",
            "uninitialized mask_decoder.fc.weight");
  }

  @Test
  void reportsConstantOrLargeMatrix() throws IOException {
    String name = formatName(2, "attn.q");
    double[] values = tensors.get(name).values;
    Arrays.setAll(values, i -> values[i] * 1e8);
    assertThat(auditModel()).containsExactly("missing_weights " + name);
    Arrays.fill(values, 1);
    assertThat(auditModel()).containsExactly("uninitialized " + name);
  }

  @ParameterizedTest
  @ValueSource(strings = {"embed_tokens", "lm_head", "layers.1.", "layers.3.", "layers.2.mlp"})
  void reportsWeightsThatArchitectureRequires(String substring) throws IOException {
    writeLlamaConfig(64);
    assertThat(auditModel("exclude=.*" + substring + ".*")).isEmpty();
    tensors.keySet().removeIf(name -> name.contains(substring));
    assertThat(auditModel()).containsExactly("missing_weights null");
    assertThat(collectFindings(saveModel("model-00001-of-00002.safetensors"))).isEmpty();
  }

  @Test
  void reportsShapesThatArchitectureCannotLoad() throws IOException {
    writeLlamaConfig(128);
    putTensor(HEAD, 64, WIDTH);
    assertThat(auditModel()).containsExactly("shape_mismatch " + HEAD);
    putTensor(EMBEDDING, 128 * WIDTH);
    assertThat(auditModel()).containsExactly("shape_mismatch " + EMBEDDING);
    createModel();
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
      putTensor(formatName(layer, "mlp.up_proj"), 64, WIDTH);
    }
    assertThat(auditModel()).containsExactly("shape_mismatch " + formatName(0, "mlp.up_proj"));
  }

  @Test
  void reportsConfigWithoutWeightsInRegistry() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("other.safetensors"));
    Path config = Files.createDirectory(directory.resolve("empty")).resolve("config.json");
    Files.writeString(config, "{\"pooling\": true}");
    assertThat(Rows.formatRows(Rows.of(directory, "view=summary"), "verdict"))
        .containsExactly("clean");
    Files.writeString(config, "{\"architectures\": [\"BertModel\"]}");
    assertThat(Rows.formatRows(Rows.of(directory, "view=summary"), "verdict"))
        .containsExactly("incomplete", "clean");
  }

  @Test
  void acceptsInfinityButNotNanInExtremumOrMask() throws IOException {
    double[] bestLoss = putTensor("best_loss");
    double[] mask = putTensor("model.causal_mask", 4, 4);
    bestLoss[0] = Double.POSITIVE_INFINITY;
    Arrays.setAll(mask, i -> i % 4 > i / 4 ? Double.NEGATIVE_INFINITY : 0);
    assertThat(auditModel()).isEmpty();
    bestLoss[0] = Double.NaN;
    mask[0] = 0.5;
    assertThat(auditModel())
        .containsExactlyInAnyOrder("nonfinite best_loss", "nonfinite model.causal_mask");
  }

  @Test
  void reportsZeroMatrixInMaskDecoderAndNegativeVariance() throws IOException {
    for (int layer = 0; layer < 3; layer++) {
      putTensor("mask_decoder.layers." + layer + ".q.weight", 8, 8);
    }
    setToZero("mask_decoder.layers.1.q.weight");
    putTensor("bn.running_var", WIDTH)[0] = -1;
    assertThat(auditModel())
        .containsExactly(
            "zero_matrix mask_decoder.layers.1.q.weight", "uninitialized bn.running_var");
  }

  @Test
  void reportsTruncatedConfig() throws IOException {
    writeConfig("'vocab_size': ");
    assertThat(auditModel()).containsExactly("damaged_sidecar null");
  }

  @Test
  void reportsAdapterWithMissingFactorOrWrongRank() throws IOException {
    String factorA = "base_model.model.q.lora_A.weight";
    String fileName = "adapter_model.safetensors";
    Files.writeString(
        directory.resolve("adapter_config.json"), "{\"peft_type\": \"LORA\", \"r\": 4}");
    tensors.clear();
    putTensor(factorA, 4, WIDTH);
    assertThat(collectFindings(saveModel(fileName))).containsExactly("missing_weights " + factorA);
    putTensor("base_model.model.q.lora_B.weight", WIDTH, 4);
    assertThat(collectFindings(saveModel(fileName))).isEmpty();
    putTensor(factorA, 2, WIDTH);
    putTensor("base_model.model.q.lora_B.weight", WIDTH, 2);
    assertThat(collectFindings(saveModel(fileName))).containsExactly("shape_mismatch " + factorA);
    Files.delete(directory.resolve("adapter_config.json"));
    assertThat(collectFindings(saveModel(fileName))).containsExactly("damaged_sidecar null");
  }

  @Test
  void acceptsPrunedLayerAndExtraTensorInFirstLayer() throws IOException {
    putMlp(2, "mlp", 48);
    putTensor(formatName(0, "attn.relative_attention_bias"), 8, 4);
    assertThat(auditModel()).isEmpty();
  }

  @Test
  void acceptsHybridLayers() throws IOException {
    tensors.remove(formatName(0, "norm"));
    tensors.keySet().removeIf(name -> name.contains("layers.1.attn."));
    assertThat(auditModel()).isEmpty();
    putTensor(formatName(1, "mixer.in_proj"), 96, WIDTH);
    assertThat(auditModel()).isEmpty();
  }

  @Test
  void acceptsPartialCheckpoints() throws IOException {
    writeConfig("'num_hidden_layers': 4");
    assertThat(auditModel("exclude=.*layers.2.attn.o.*")).isEmpty();
    tensors.keySet().removeIf(name -> name.contains("layers.3.") || name.contains("1.attn.o"));
    assertThat(collectFindings(saveModel("model-00001-of-00002.safetensors"))).isEmpty();
    assertThat(collectFindings(saveModel("model-rank-1.safetensors"))).isEmpty();
  }

  @Test
  void reportsDuplicateAndMissingExperts() throws IOException {
    putExperts();
    assertThat(auditModel()).isEmpty();
    String duplicate = formatName(1, "moe.experts.3.up");
    tensors.put(duplicate, tensors.get(formatName(1, "moe.experts.0.up")));
    assertThat(auditModel()).containsExactly("duplicate_experts " + duplicate);
    putExperts();
    tensors.keySet().removeIf(name -> name.contains("layers.0.moe.experts.2."));
    assertThat(auditModel())
        .containsExactly(
            "missing_tensor " + formatName(0, "moe.experts.2.down"),
            "missing_tensor " + formatName(0, "moe.experts.2.up"));
  }

  @Test
  void reportsTiedHeadWithOtherValues() throws IOException {
    writeConfig("'tie_word_embeddings': true, 'num_hidden_layers': 4");
    assertThat(auditModel()).containsExactly("config_mismatch " + HEAD);
    assertThat(collectFindings(saveModel("best.safetensors")))
        .containsExactly("config_mismatch " + HEAD);
    tensors.put(HEAD, tensors.get(EMBEDDING));
    assertThat(auditModel()).isEmpty();
    tensors.put(
        HEAD, new TestTensor(DType.BFLOAT16, tensors.get(HEAD).shape, tensors.get(HEAD).values));
    assertThat(auditModel()).isEmpty();
  }

  @Test
  void acceptsPaddedVocabulary() throws IOException {
    writeConfig("'vocab_size': 100");
    assertThat(auditModel()).isEmpty();
    putTensor(EMBEDDING, 102, WIDTH);
    assertThat(auditModel()).containsExactly("config_mismatch " + EMBEDDING);
  }

  @Test
  void reportsContradictedQuantizationConfig() throws IOException {
    writeConfig("'quantization_config': {'quant_method': 'gptq', 'bits': 8, 'group_size': 32}");
    assertThat(auditModel()).containsExactly("quantization_mismatch " + EMBEDDING);
    tensors.put("proj.qweight", new TestTensor(DType.INT32, Shape.of(4, WIDTH), new double[0]));
    tensors.put("proj.qzeros", new TestTensor(DType.INT32, Shape.of(1, 4), new double[0]));
    putTensor("proj.scales", 1, WIDTH);
    assertThat(auditModel()).containsExactly("quantization_mismatch " + EMBEDDING);
    writeConfig("'quantization_config': {'quant_method': 'gptq', 'bits': 4, 'group_size': 32}");
    assertThat(auditModel()).isEmpty();
  }

  @Test
  void reportsStaleIndex() throws IOException {
    Path index = directory.resolve("model.safetensors.index.json");
    Files.write(index, new ShardIndex(Map.of("a", "model-00001-of-00003.safetensors"), 0).encode());
    assertThat(collectFindings(directory)).containsExactly("unreadable null");
    String first = "model-00001-of-00002.safetensors";
    String second = "model-00002-of-00002.safetensors";
    SafetensorsBuilder.ofNames("a").save(directory.resolve(first));
    SafetensorsBuilder.ofNames("b").save(directory.resolve(second));
    assertThat(collectFindings(directory)).contains("stale_index null");
    Files.write(index, new ShardIndex(Map.of("b", first, "a", second), 0).encode());
    assertThat(collectFindings(directory)).contains("stale_index null");
  }

  @Test
  void reportsZeroRunOnlyInsideDenseRows() throws IOException {
    Arrays.fill(putTensor(HEAD, 128, WIDTH), 10 * WIDTH + 7, 80 * WIDTH + 7, 0);
    assertThat(auditModel()).containsExactly("zero_run " + HEAD);

    double[] values = putTensor(HEAD, 128, WIDTH);
    Arrays.fill(values, 10 * WIDTH - 1, 80 * WIDTH, 0);
    assertThat(auditModel()).as("zero rows").isEmpty();
    Arrays.setAll(values, i -> i % WIDTH >= 24 ? 0 : values[i]);
    assertThat(auditModel()).as("zero rows and columns").isEmpty();
    double[] triangular = putTensor(HEAD, 256, 256);
    Arrays.setAll(triangular, i -> i % 256 > i / 256 ? 0 : triangular[i]);
    assertThat(auditModel()).as("triangular").isEmpty();
    Arrays.fill(putTensor(HEAD, 16, 512), 256, 1024, 0);
    assertThat(auditModel()).as("position table with a padding row").isEmpty();
  }
}
