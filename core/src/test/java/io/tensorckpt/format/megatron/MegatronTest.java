package io.tensorckpt.format.megatron;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;
import org.apache.commons.lang3.ArrayUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class MegatronTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("megatron");
  private static final String ITERATION = "iter_0000001";

  @TempDir Path root;

  private Path copyIteration(String fixture, String name) throws IOException {
    Path copy = root.resolve(name);
    FileUtils.copyDirectory(
        FIXTURES.resolve(fixture + "/model/" + ITERATION).toFile(), copy.toFile());
    return copy;
  }

  private static void replaceText(Path file, String target, String replacement) throws IOException {
    String content = Files.readString(file, StandardCharsets.ISO_8859_1);
    assertThat(content).contains(target);
    Files.writeString(file, content.replace(target, replacement), StandardCharsets.ISO_8859_1);
  }

  /**
   * Returns a copy whose settings are in {@code run_config.yaml} alone, as Megatron-Bridge's are.
   */
  private Path copyWithoutArguments(String fixture) throws IOException {
    Path copy = copyIteration(fixture, "bridge");
    replaceText(copy.resolve(".metadata"), "common_state/", "common_stateX");
    return copy;
  }

  private static String summarizeDiff(Path path, Path base, String... options) {
    String[] all = ArrayUtils.addAll(options, "view=summary", "base=" + base, "onError=row");
    return String.join("\n", Rows.formatRows(Rows.of(path, all), "verdict", "message"));
  }

  private static void assertSameTensors(Path actual, Path expected) {
    Map<String, Tensor> tensors = TestCheckpoints.loadTensors(actual);
    Map<String, Tensor> expectedTensors = TestCheckpoints.loadTensors(expected);
    assertThat(tensors.keySet()).isEqualTo(expectedTensors.keySet());
    expectedTensors.forEach((name, tensor) -> {
      assertThat(tensors.get(name).getType()).as(name).isEqualTo(tensor.getType());
      assertThat(tensors.get(name).data()).as(name).isEqualTo(tensor.data());
    });
  }

  @ParameterizedTest
  @ValueSource(strings = {"llama", "qwen3-moe", "qwen2-legacy", "mixtral-legacy"})
  void convertsToTheOriginalModel(String fixture) throws IOException {
    Path model = FIXTURES.resolve(fixture + "/model");
    Path original = FIXTURES.resolve(fixture + "/original");
    Path output = root.resolve("output");
    Rows.convert(model, output, "names=hf");
    assertSameTensors(output, original);
    assertThat(output.toFile().list())
        .containsExactlyInAnyOrder("config.json", "model.safetensors");
    assertThat(summarizeDiff(output, original))
        .startsWith("identical")
        .doesNotContain("Not checked");
    assertThat(summarizeDiff(model, original))
        .startsWith("equivalent")
        .doesNotContain("Not checked", "\n");
    assertThat(summarizeDiff(original, model))
        .startsWith("equivalent")
        .doesNotContain("Not checked", "\n");
  }

  @ParameterizedTest
  @ValueSource(strings = {"llama", "qwen3-moe"})
  void readsSettingsFromRunConfig(String fixture) throws IOException {
    assertThat(
            summarizeDiff(copyWithoutArguments(fixture), FIXTURES.resolve(fixture + "/original")))
        .startsWith("equivalent");
  }

  @Test
  void reportsAnotherRotaryBase() throws IOException {
    Path model = copyWithoutArguments("llama");
    replaceText(model.resolve("run_config.yaml"), "rotary_base: 20000", "rotary_base: 500");
    assertThat(summarizeDiff(model, FIXTURES.resolve("llama/original")))
        .startsWith("modified")
        .contains("rope_theta is 500");
  }

  @ParameterizedTest
  @CsvSource({
    "rotary_interleaved: false, rotary_interleaved: true, rotary_interleaved=true",
    "rotary_percent: 1.0, rotary_percent: 0.5, rotary_percent=0.5",
    "functional.silu, functional.gelu, activation_func=torch.nn.functional.gelu",
    "window_size: null, 'window_size: [8, 0]', 'window_size=[8, 0]'",
    "qk_clip: false, logit_multiplier: 2, logit_multiplier=2",
    "qk_clip: false, scale_factor: 2, scale_factor=2",
    "force_load_balancing: false, force_load_balancing: true, force_load_balancing=true",
    "kv_channels: 2, kv_channels: 4, 'imply shape [2, 64, 8], found [2, 32, 8]'",
    "add_qkv_bias: false, add_qkv_bias: true, linear_qkv.bias",
    "output_weights: false, 'output_weights: true', 'tie output_layer.weight'",
    "'model:', 'model: [', invalid YAML"
  })
  void rejectsSettingsThatItCannotMap(String setting, String replacement, String expected)
      throws IOException {
    Path model = copyWithoutArguments("llama");
    replaceText(model.resolve("run_config.yaml"), setting, replacement);
    assertThatThrownBy(() -> Rows.convert(model, root.resolve("output"), "names=hf"))
        .hasMessageContaining(expected);
    assertThatThrownBy(
            () -> Rows.of(model, "view=diff", "base=" + FIXTURES.resolve("llama/original")))
        .hasMessageContaining(expected);
    assertThat(Rows.formatRows(Rows.of(model, "view=summary"), "verdict")).containsOnly("clean");
  }

  @Test
  void rejectsSinkhornRouting() throws IOException {
    Path model = copyWithoutArguments("qwen3-moe");
    replaceText(model.resolve("run_config.yaml"), "type: aux_loss", "type: sinkhorn");
    assertThatThrownBy(() -> Rows.of(model, "names=hf"))
        .hasMessageContaining("moe_router_load_balancing_type=sinkhorn");
  }

  @Test
  void mapsRopeScalingOfBridgeProvider() throws IOException {
    Path model = copyWithoutArguments("llama");
    Path original = FIXTURES.resolve("llama/original");
    replaceText(
        model.resolve("run_config.yaml"),
        "  rope_scaling: true",
        "  scale_factor: 8\n  old_context_len: 8192");
    assertThat(summarizeDiff(model, original)).startsWith("equivalent");
    replaceText(model.resolve("run_config.yaml"), "scale_factor: 8", "scale_factor: 32");
    assertThat(summarizeDiff(model, original)).contains("rope_scaling.factor is 32");
  }

  @Test
  void comparesUnmappedSettingsOfTwoCheckpoints() throws IOException {
    Path plain = Files.move(copyWithoutArguments("llama"), root.resolve("plain"));
    Path centered = copyWithoutArguments("llama");
    replaceText(centered.resolve("run_config.yaml"), "gamma: false", "gamma: true");
    assertThat(summarizeDiff(centered, plain)).contains("layernorm_zero_centered_gamma is true");

    replaceText(plain.resolve("run_config.yaml"), "gamma: false", "gamma: true");
    assertThat(summarizeDiff(centered, plain)).startsWith("identical").doesNotContain("modified");

    replaceText(centered.resolve("run_config.yaml"), "rotary_base: 20000", "rotary_base: 500");
    assertThat(summarizeDiff(centered, plain)).contains("rope_theta is 500");
  }

  @ParameterizedTest
  @ValueSource(strings = {"llama", "mixtral-legacy"})
  void averagesUnderHuggingFaceNames(String fixture) throws IOException {
    Path output = root.resolve("output");
    Rows.convert(
        copyIteration(fixture, "first"),
        output,
        "names=hf",
        "plus=" + copyIteration(fixture, "second"),
        "cast=bfloat16");
    assertThat(summarizeDiff(output, FIXTURES.resolve(fixture + "/original")))
        .startsWith("identical")
        .doesNotContain("Not checked");
  }

  /** Only the model type maps the adapter's stacked experts to the separate ones. */
  @Test
  void mergesAdapterAsIntoTheOriginalModel() throws IOException {
    Path adapter = root.resolve("adapter");
    String module = "base_model.model.model.layers.0.mlp.experts";
    Path original = FIXTURES.resolve("qwen3-moe/original");
    Shape shape =
        TestCheckpoints.loadTensors(original)
            .get("model.layers.0.mlp.experts.0.down_proj.weight")
            .shape();
    Random random = new Random(0);
    new SafetensorsBuilder()
        .withTensor(
            module + ".lora_A.weight",
            DType.FLOAT32,
            Shape.of(4, shape.dim(1)),
            random.doubles(4 * shape.dim(1)).toArray())
        .withTensor(
            module + ".lora_B.weight",
            DType.FLOAT32,
            Shape.of(shape.dim(0), 4),
            random.doubles(4 * shape.dim(0)).toArray())
        .save(adapter.resolve("adapter_model.safetensors"));
    Files.writeString(
        adapter.resolve("adapter_config.json"),
        "{\"peft_type\": \"LORA\", \"lora_alpha\": 2, \"target_parameters\": [\"down_proj\"]}");

    Rows.convert(original, root.resolve("expected"), "adapter=" + adapter);
    Rows.convert(
        FIXTURES.resolve("qwen3-moe/model"),
        root.resolve("actual"),
        "names=hf",
        "adapter=" + adapter);

    assertSameTensors(root.resolve("actual"), root.resolve("expected"));
    assertThat(root.resolve("actual/config.json")).content().contains("qwen3_moe");
  }

  @Test
  void rejectsMissingRankOfAnotherModelClass() throws IOException {
    Path model = copyIteration("qwen2-legacy", ITERATION);
    for (String rank : List.of("00_000", "00_001", "01_000", "01_001")) {
      editPickle(
          model,
          rank,
          text -> text.replace("decoder.", "encoder.").replace("embedding.", "projector."));
    }
    assertThat(TestCheckpoints.discover(model).checkpoints())
        .filteredOn(it -> it.path().endsWith("model_optim_rng.pt") && it.failure() == null)
        .hasSize(4);
    FileUtils.forceDelete(model.resolve("mp_rank_01_001").toFile());
    assertThatThrownBy(() -> Rows.of(model)).hasMessageContaining("mp_rank_01_001 is missing");
  }

  @Test
  void rejectsMissingRankWithOtherExpertTensorParallelism() throws IOException {
    Path model = copyIteration("mixtral-legacy", ITERATION);
    // With TP 2, EP 2 and one expert tensor rank, only two ranks save.
    FileUtils.forceDelete(model.resolve("mp_rank_00_001").toFile());
    FileUtils.forceDelete(model.resolve("mp_rank_01_000").toFile());
    for (String rank : List.of("00_000", "01_001")) {
      editPickle(
          model, rank, text -> text.replaceFirst("(?s)(expert_tensor_parallel_sizeq.K).", "$1\1"));
    }
    assertThat(TestCheckpoints.discover(model).checkpoints()).allMatch(it -> it.failure() == null);
    FileUtils.forceDelete(model.resolve("mp_rank_01_001").toFile());
    assertThatThrownBy(() -> Rows.of(model)).hasMessageContaining("expected 2, found 1");
  }

  /** {@code edit} must keep the length of each string, so that the pickle stays valid. */
  private static void editPickle(Path model, String rank, UnaryOperator<String> edit)
      throws IOException {
    Path file = model.resolve("mp_rank_" + rank + "/model_optim_rng.pt");
    try (FileSystem archive = FileSystems.newFileSystem(file, Map.of("noCompression", true));
        Stream<Path> entries = Files.walk(archive.getPath("/"))) {
      Path pickle = entries.filter(it -> it.endsWith("data.pkl")).findFirst().orElseThrow();
      String content = Files.readString(pickle, StandardCharsets.ISO_8859_1);
      Files.writeString(pickle, edit.apply(content), StandardCharsets.ISO_8859_1);
    }
  }

  @Test
  void ignoresListedSettings() throws IOException {
    Path model = copyWithoutArguments("llama");
    replaceText(model.resolve("run_config.yaml"), "qk_clip: false", "rope_kernel: fast");
    assertThat(
            summarizeDiff(
                model, FIXTURES.resolve("llama/original"), "ignoreConfigKeys=rope_kernel"))
        .startsWith("equivalent");
  }

  @Test
  void rejectsWeightWithoutCounterpart() throws IOException {
    Path model = copyWithoutArguments("qwen3-moe");
    replaceText(model.resolve("run_config.yaml"), "qk_layernorm: true", "qk_layernorm: false");
    replaceText(model.resolve("run_config.yaml"), "pre_softmax: true", "pre_softmax: false");
    assertThatThrownBy(() -> Rows.of(model, "names=hf"))
        .hasMessageContaining("_layernorm.weight")
        .hasMessageContaining("no counterpart");
  }

  @Test
  void keepsAllRowsIfVocabularySizeContradictsPadding() throws IOException {
    Path model = copyWithoutArguments("llama");
    replaceText(model.resolve("run_config.yaml"), "vocab_size: 13", "vocab_size: 5");
    assertThat(Rows.formatRows(Rows.of(model, "names=hf", "include=lm_head"), "numel"))
        .containsExactly("128");
  }

  /** Returns a copy of the original model, whose 13 rows are too few for its 15 tokens. */
  private Path copyOriginalWithLargerTokenizer() throws IOException {
    Path copy = root.resolve("original");
    FileUtils.copyDirectory(FIXTURES.resolve("llama/original").toFile(), copy.toFile());
    Files.writeString(
        copy.resolve("tokenizer.json"), "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 14}}}");
    return copy;
  }

  @Test
  void rejectsConversionThatCutsRowsOfTokens() throws IOException {
    Path output = root.resolve("output");
    Path model = copyIteration("llama", ITERATION);
    Files.copy(
        copyOriginalWithLargerTokenizer().resolve("tokenizer.json"),
        model.resolve("tokenizer.json"));
    assertThatThrownBy(() -> Rows.convert(model, output, "names=hf"))
        .hasMessageContaining("the tokenizer has 15 tokens");
    Rows.convert(model, output, "names=hf", "ignoreConfigKeys=vocab_size");
    assertThat(TestCheckpoints.loadTensors(output).get("lm_head.weight").shape())
        .isEqualTo(Shape.of(16, 8));
    assertThat(output.resolve("config.json")).content().containsPattern("\"vocab_size\" ?: ?16");
    assertThat(summarizeDiff(output, model, "ignoreConfigKeys=vocab_size"))
        .startsWith("equivalent");
  }

  @Test
  void takesPaddingFromTokenizerIfVocabularySizeIsUnset() throws IOException {
    Path model = copyWithoutArguments("llama");
    replaceText(model.resolve("run_config.yaml"), "vocab_size: 13", "vocab_size: null");
    Path converted = copyOriginalWithLargerTokenizer();
    assertThat(summarizeDiff(converted, model)).contains("resized");
    replaceText(converted.resolve("tokenizer.json"), "14", "12");
    assertThat(summarizeDiff(converted, model)).startsWith("equivalent");
    assertThat(summarizeDiff(model, converted)).startsWith("equivalent");
    Files.delete(converted.resolve("tokenizer.json"));
    assertThat(summarizeDiff(converted, model)).contains("resized");
  }

  @Test
  void smallerTokenizerDoesNotExplainMoreRowsThanPaddingAdds() throws IOException {
    Path model = copyWithoutArguments("llama");
    Path config = model.resolve("run_config.yaml");
    replaceText(config, "vocab_size: 13", "vocab_size: null");
    replaceText(config, "make_vocab_size_divisible_by: 4", "make_vocab_size_divisible_by: 1");
    Path converted = copyOriginalWithLargerTokenizer();
    replaceText(converted.resolve("tokenizer.json"), "14", "12");
    assertThat(summarizeDiff(converted, model)).contains("resized");
  }

  @Test
  void reportsConverterThatCutRowsOfTokens() throws IOException {
    assertThat(summarizeDiff(copyOriginalWithLargerTokenizer(), FIXTURES.resolve("llama/model")))
        .startsWith("modified")
        .contains("the tokenizer has 15 tokens, but Megatron's vocab_size is 13");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "qwen3-moe | exclude=layers.0.mlp.experts.2 | 3 tensors removed",
        "mixtral-legacy | exclude=layers.0.block_sparse_moe.experts.2 | 3 tensors removed",
        "qwen3-moe | remap=(0.mlp.experts).1 => $1.X;(0.mlp.experts).2 => $1.1;X => 2 | 6 tensors moved",
        "mixtral-legacy | remap=(0.block_sparse_moe.experts).1 => $1.X;(0.block_sparse_moe.experts).2 => $1.1;X => 2 | 6 tensors moved"
      })
  void reportsDroppedAndSwappedExperts(String fixture, String fault, String expected)
      throws IOException {
    Path converted = root.resolve("converted");
    Rows.convert(FIXTURES.resolve(fixture + "/original"), converted, fault.replace(';', '\n'));
    assertThat(summarizeDiff(converted, FIXTURES.resolve(fixture + "/model")))
        .startsWith("modified")
        .contains(expected, "experts.2.");
  }

  @Test
  void mergesLegacyRanksUnderMegatronNames() {
    Checkpoint merged =
        TestCheckpoints.discover(
                FIXTURES.resolve(
                    "mixtral-legacy/model/" + ITERATION + "/mp_rank_*/model_optim_rng.pt"))
            .checkpoints()
            .get(0);
    assertThat(merged.directory()).endsWith(ITERATION);
    assertThat(merged.tensors())
        .filteredOn(it ->
            it.name().equals("decoder.layers.0.mlp.experts.local_experts.3.linear_fc1.weight"))
        .extracting(TensorDescriptor::shape)
        .containsExactly(Shape.of(12, 8));
  }

  @Test
  void readsOneRankByItsOwnDirectory() {
    Path rank = FIXTURES.resolve("mixtral-legacy/model/" + ITERATION + "/mp_rank_01_000");
    assertThat(TestCheckpoints.loadTensors(rank).get("model.output_layer.weight").shape())
        .isEqualTo(Shape.of(8, 8));
    assertThatThrownBy(() -> Rows.of(rank, "names=hf")).hasMessageContaining("one rank's file");
  }

  @ParameterizedTest
  @CsvSource({
    "qwen2-legacy, mp_rank_00_000",
    "qwen2-legacy, mp_rank_01_001",
    "mixtral-legacy, mp_rank_01_001",
    "qwen3-moe, __3_0.distcp"
  })
  void rejectsMissingRank(String fixture, String rank) throws IOException {
    Path model = copyIteration(fixture, ITERATION);
    FileUtils.forceDelete(model.resolve(rank).toFile());
    assertThatThrownBy(() -> Rows.of(model))
        .hasMessageContaining(rank)
        .hasMessageContaining("missing");
  }

  @Test
  void rejectsRankOfAnotherModel() throws IOException {
    Path model = copyIteration("mixtral-legacy", ITERATION);
    String file = "mp_rank_01_001/model_optim_rng.pt";
    Files.copy(
        FIXTURES.resolve("qwen2-legacy/model/" + ITERATION + "/" + file),
        model.resolve(file),
        StandardCopyOption.REPLACE_EXISTING);
    assertThatThrownBy(() -> Rows.of(model)).hasMessageContaining("another iteration or model");
  }

  @Test
  void rejectsReplicasThatDiffer() throws IOException {
    Path model = copyIteration("mixtral-legacy", ITERATION);
    Files.copy(
        model.resolve("mp_rank_00_001/model_optim_rng.pt"),
        model.resolve("mp_rank_01_001/model_optim_rng.pt"),
        StandardCopyOption.REPLACE_EXISTING);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(model)).hasMessageContaining("replica");
  }

  @ParameterizedTest
  @ValueSource(strings = {"llama", "qwen2-legacy"})
  void treatsIterationsAsRun(String fixture, @TempDir Path output) throws IOException {
    for (String name : List.of("iter_0000010", "iter_0000020", "iter_0000100")) {
      copyIteration(fixture, name);
    }
    assertThat(
            Rows.formatRows(
                Rows.of(root, "view=diff", "consecutive=true", "names=hf", "include=^model.norm"),
                "base_step",
                "step",
                "status"))
        .containsExactlyInAnyOrder("10 20 equal", "20 100 equal");
    Rows.convert(root, output, "names=hf", "cast=float32");
    assertThat(output.resolve("iter_0000020/config.json")).content().contains("\"float32\"");
  }

  @Test
  void referencesOnlyTheChunksOfOneExpert() {
    Checkpoint stored =
        TestCheckpoints.discover(FIXTURES.resolve("qwen3-moe/model/" + ITERATION + "/.metadata"))
            .checkpoints()
            .get(0);
    assertThat(stored.hubNames().restore(stored.tensors()))
        .filteredOn(it -> it.name().contains(".experts."))
        .hasSize(24)
        .allSatisfy(it -> assertThat(it.data().sources()).hasSize(2));
  }

  @Test
  void parsesTruncatedRunConfigOrNamesIt() throws IOException {
    String text =
        "model:\n  num_layers: &a 2\n  window_size: !!python/tuple [*a, \"0\"]\n  spec: &b {_target_: *b}\n";
    assertThat(RunConfig.parse(text).values())
        .isEqualTo(Map.of("num_layers", "2", "window_size", "[2, 0]", "spec", "(object)"));
    for (int length = 0; length < text.length(); length++) {
      try {
        assertThat(RunConfig.parse(text.substring(0, length)).isPresent()).isFalse();
      } catch (InvalidDataException e) {
        assertThat(e).hasMessageContaining("run_config.yaml");
      }
    }
  }
}
