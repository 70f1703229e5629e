package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.report.Report;
import io.tensorckpt.report.Section;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.SummaryView;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.IntToDoubleFunction;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class PairVerdictTest {
  private static final int WIDTH = 16;
  private static final String TARGET = "model.layers.2.o.weight";

  private record Weight(Shape shape, double[] values) {
    static Weight generate(long seed, long... dims) {
      Shape shape = Shape.of(dims);
      return new Weight(shape, SafetensorsBuilder.generateGaussian(seed, (int) shape.numel()));
    }

    Weight mapIndices(IntToDoubleFunction function) {
      return new Weight(shape, IntStream.range(0, values.length).mapToDouble(function).toArray());
    }

    Weight addNoise() {
      double[] noise = SafetensorsBuilder.generateGaussian(Arrays.hashCode(values), values.length);
      return mapIndices(i -> values[i] + 0.05 * noise[i]);
    }

    Weight transpose() {
      int rows = (int) shape.dim(0);
      int columns = (int) shape.dim(1);
      return new Weight(
          Shape.of(columns, rows), mapIndices(i -> values[i % rows * columns + i / rows]).values);
    }
  }

  @TempDir Path directory;
  private Map<String, Weight> weights = new TreeMap<>();
  private Path base;

  @BeforeEach
  void saveBase() throws IOException {
    weights.put("model.embed_tokens.weight", Weight.generate(1000, 40, WIDTH));
    weights.put("lm_head.weight", Weight.generate(2000, 40, WIDTH));
    for (int layer = 0; layer < 12; layer++) {
      String prefix = "model.layers." + layer;
      weights.put(prefix + ".q.weight", Weight.generate(100 + layer, WIDTH, WIDTH));
      weights.put(prefix + ".o.weight", Weight.generate(200 + layer, WIDTH, WIDTH));
      weights.put(prefix + ".up.weight", Weight.generate(300 + layer, 2 * WIDTH, WIDTH));
      weights.put(prefix + ".norm.weight", Weight.generate(0, WIDTH).mapIndices(i -> 1));
    }
    base = saveModel("base");
  }

  private Path saveModel(String name) throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    weights.forEach((key, it) -> builder.withTensor(key, DType.FLOAT32, it.shape, it.values));
    return builder.save(directory.resolve(name + "/model.safetensors")).getParent();
  }

  private void renameWeights(UnaryOperator<String> rename) {
    Map<String, Weight> renamed = new TreeMap<>();
    weights.forEach((name, weight) -> renamed.put(rename.apply(name), weight));
    weights = renamed;
  }

  private void renameForPort() {
    renameWeights(name -> name.replace("model.layers.", "blocks.").replace(".weight", ".kernel"));
  }

  private void swapWeights(String first, String second) {
    weights.put(first, weights.put(second, weights.get(first)));
  }

  private void transposeLayers() {
    weights.replaceAll(
        (name, it) -> name.contains("layers") && it.shape.rank() == 2 ? it.transpose() : it);
  }

  private static void writeConfig(Path file, String json) throws IOException {
    Files.writeString(file, json.replace('\'', '"'));
  }

  private Summary summarize(Path loaded) {
    List<Summary> summaries =
        Rows.of(loaded, "view=summary", "base=" + base).stream()
            .map(SummaryView::parseRow)
            .toList();
    assertThat(summaries).hasSize(1);
    return summaries.get(0);
  }

  private void assertVerdict(Verdict verdict, boolean passed, String text) throws IOException {
    assertSummary(summarize(saveModel("loaded")), verdict, passed, text);
  }

  private static void assertSummary(Summary summary, Verdict verdict, boolean passed, String text) {
    assertThat(summary.message()).contains(text);
    assertThat(summary.verdict()).as(summary.message()).isEqualTo(verdict);
    assertThat(summary.passed()).isEqualTo(passed);
  }

  @Test
  void weightDecayAloneIsTrainingOnlyBesideOtherUpdates() throws IOException {
    Weight target = weights.get(TARGET);
    weights.put(TARGET, target.mapIndices(i -> 0.99 * target.values[i]));
    assertVerdict(Verdict.MODIFIED, false, "scaled");
    weights.replaceAll((name, it) -> name.equals(TARGET) ? it : it.addNoise());
    assertVerdict(Verdict.FINE_TUNED, false, "Fine-tuned.");
  }

  @Test
  void copyIsIdentical() throws IOException {
    Summary summary = summarize(saveModel("loaded"));
    assertSummary(summary, Verdict.IDENTICAL, true, "The same model.");
    assertThat(summary.checkedFraction()).isEqualTo(1);
    assertThat(summary.relativeL2()).isZero();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          {'rope_theta': 1e4, 'use_cache': true} | {'rope_theta': 10000, 'use_cache': false} |
          {'rope_theta': 1e4, 'rope_scaling': null} | {'rope_parameters': {'rope_theta': 1e4, 'rope_type': 'default'}} |
          {'rope_scaling': {'type': 'linear', 'factor': 2}} | {'rope_parameters': {'rope_type': 'linear', 'factor': 2.0}} |
          {'hidden_act': 'swish', 'eos_token_id': 1} | {'hidden_act': 'silu', 'eos_token_id': [1], 'mlp_bias': false} |
          {'n_head': 2, 'eos_token_id': 1} | {'n_head': 2, 'eos_token_id': 2} | eos_token_id is 2, not 1
          {'use_sliding_window': false, 'sliding_window': 8} | {'use_sliding_window': false, 'sliding_window': null} |
          {'rope_theta': 1e4} | {'text_config': {'rope_parameters': {'rope_theta': 500}}} | rope_theta is 500, not 1e4
          {'n_head': 2, 'rope_scaling': {'type': 'yarn'}} | {'n_head': 2} | rope_type is default, not yarn
          {'sliding_window': 8} | {'sliding_window': null} | sliding_window is null, not 8
          {'n_head': 2, 'id2label': {'0': 'a', '1': 'b'}} | {'n_head': 2, 'id2label': {'0': 'b', '1': 'a'}} | id2label is b, a, not a, b
          {'n_head': 2, 'id2label': {'0': 'a', '1': 'b'}} | {'n_head': 2, 'id2label': {'0': 'c', '1': 'a'}} |
          {'n_head': 2} | {'n_head': 2, 'is_causal': false} | is_causal is false, not true
          {'num_attention_heads': 4, 'num_key_value_heads': 2} | {'num_attention_heads': 4} | num_key_value_heads is 4, not 2
          {'model_type': 'llama'} | {'model_type': 'llama', 'rope_theta': 500} | rope_theta is 500, not 10000
          {'vision_config': {'new_key': 1}} | {'vision_config': {'new_key': 2}} | vision_config.new_key is 2
          {'tie_word_embeddings': false} | {'tie_word_embeddings': true} | tie_word_embeddings is true
          {'n_head': 2} | {'n_head | one config is unreadable
          """)
  void comparesConfigs(String baseConfig, String config, String expectedDifference)
      throws IOException {
    writeConfig(base.resolve("config.json"), baseConfig);
    writeConfig(saveModel("loaded").resolve("config.json"), config);
    if (expectedDifference == null) {
      assertVerdict(Verdict.IDENTICAL, true, "The same model.");
    } else {
      assertVerdict(Verdict.MODIFIED, false, expectedDifference);
      Report fromRows =
          Rows.createReportFromRows(directory.resolve("loaded"), "view=diff", "base=" + base);
      assertSummary(fromRows.summaries().get(0), Verdict.MODIFIED, false, expectedDifference);
    }
  }

  @Test
  void omittedKeyWithUnknownDefaultIsReportedAsUnchecked() throws IOException {
    writeConfig(base.resolve("config.json"), "{'n_head': 2, 'new_key': 1}");
    writeConfig(saveModel("loaded").resolve("config.json"), "{'n_head': 2}");
    assertVerdict(Verdict.IDENTICAL, true, "Not checked: new_key, which one config omits.");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '`',
      textBlock =
          """
          1_Pooling/config.json | {'pooling_mode_mean_tokens': true} | {'pooling_mode': 'mean'} | true | The same model.
          1_Pooling/config.json | {'pooling_mode_cls_token': true} | {'pooling_mode': 'mean'} | false | pooling_mode is mean, not cls
          vocab.json | {'a': 0, 'b': 1} | {'a': 1, 'b': 0} | false | the vocabulary differs in vocab.json
          vocab.txt | a | b | false | the vocabulary differs in vocab.txt
          tokenizer.json | {'model': {'vocab': [['a', 0], ['b', 0]]}} | {'model': {'vocab': [['b', 0], ['a', 0]]}} | false | the vocabulary differs
          tokenizer.json | {'model': {'vocab': {'a': 0}}} | {'added_tokens': [{'id': 0, 'content': 'a'}]} | true | Not checked: the changes in tokenizer.json
          tokenizer.json | {'model': {'merges': ['a b', 'b c']}} | {'model': {'merges': [['a', 'b'], ['b', 'c']]}} | true | Not checked: the changes
          tokenizer.json | {'model': {'merges': ['a b', 'b c']}} | {'model': {'merges': ['b c', 'a b']}} | false | the vocabulary
          tokenizer.json | {'model': {'merges': ['a b', 'b c']}} | {'model': {'merges': ['a b']}} | false | the vocabulary
          tokenizer.json | {'model': {'vocab': [['a', -0.1]]}} | {'model': {'vocab': [['a', -0.10000000149]]}} | true | Not checked: the changes
          tokenizer.json | {'model': {'vocab': [['a', -0.1]]}} | {'model': {'vocab': [['a', -7]]}} | false | the vocabulary
          tokenizer.json | {'model': {'vocab': {'a': 0}}} | {'model': {'voc | false | the tokenizer is unreadable
          """)
  void comparesTokenizersAndPooling(
      String fileName, String baseContent, String content, boolean passed, String expectedText)
      throws IOException {
    for (Path model : List.of(base, saveModel("loaded"))) {
      Files.createDirectories(model.resolve(fileName).getParent());
      writeConfig(model.resolve(fileName), model.equals(base) ? baseContent : content);
    }
    assertVerdict(passed ? Verdict.IDENTICAL : Verdict.MODIFIED, passed, expectedText);
  }

  @Test
  void changedOrUnsharedSettingsFileIsReportedAsUnchecked() throws IOException {
    writeConfig(base.resolve("chat_template.jinja"), "{{ messages }}");
    writeConfig(base.resolve("modules.json"), "[{'type': 'Normalize'}]");
    writeConfig(saveModel("loaded").resolve("modules.json"), "[]");
    assertVerdict(
        Verdict.IDENTICAL,
        true,
        "Not checked: chat_template.jinja, which only one side has; the changes in modules.json.");
  }

  @Test
  void fineTuningMayChangeTokens() throws IOException {
    weights.replaceAll((name, it) -> it.addNoise());
    writeConfig(base.resolve("config.json"), "{'n_head': 2, 'eos_token_id': 1}");
    writeConfig(saveModel("loaded").resolve("config.json"), "{'n_head': 2, 'eos_token_id': 2}");
    assertVerdict(Verdict.FINE_TUNED, false, "Tokens: eos_token_id is 2, not 1.");
  }

  @Test
  void trainingStateOnOneSideIsNamedButPasses() throws IOException {
    SafetensorsBuilder state = SafetensorsBuilder.ofNames("state.0.exp_avg");
    state.save(base.resolve("optimizer.safetensors"));
    assertVerdict(Verdict.IDENTICAL, true, "only one side has: optimizer.safetensors.");
    state.save(base.resolve("other/optimizer.safetensors"));
    assertThat(
            Rows.formatRows(
                Rows.of(saveModel("loaded"), "view=summary", "base=" + base), "verdict"))
        .containsExactly("identical", "incomparable");
  }

  @Test
  void copyInAnotherFormatIsComparedWithTheSameModel() throws IOException {
    Path original = TestCheckpoints.FIXTURES.resolve("pytorch/module.pt");
    Path both = Files.createDirectory(directory.resolve("both"));
    Path single = directory.resolve("single");
    Files.copy(original, both.resolve("pytorch_model.bin"));
    Rows.convert(original, single);
    Files.copy(single.resolve("model.safetensors"), both.resolve("model.safetensors"));
    assertThat(Rows.formatRows(Rows.of(single, "view=summary", "base=" + both), "verdict"))
        .containsExactly("identical", "identical");
  }

  @Test
  void buffersAndHeadsNeedMoreThanTheirNames() throws IOException {
    weights.put("model.position_ids", Weight.generate(1, 1, WIDTH));
    assertVerdict(Verdict.EQUIVALENT, true, "1 tensor added (model.position_ids)");
    weights.put("model.inv_freq", Weight.generate(2, WIDTH, WIDTH));
    assertVerdict(Verdict.MODIFIED, false, "1 tensor added (model.inv_freq)");
    weights.remove("model.inv_freq");
    weights.replaceAll((name, it) -> it.addNoise());
    weights.put("model.layers.3.multihead.weight", Weight.generate(3, 2, WIDTH));
    assertVerdict(Verdict.MODIFIED, false, "1 tensor added (model.layers.3.multihead.weight)");
  }

  @Test
  void unusedT5WeightMayBeOmittedOnlyIfConfigNamesT5() throws IOException {
    String name = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";
    weights.put(name, Weight.generate(1, 32, 8));
    base = saveModel("base");
    weights.remove(name);
    assertVerdict(Verdict.MODIFIED, false, "1 tensor removed");
    writeConfig(
        base.resolve("config.json"), "{'model_type': 't5', 'auto_map': {'AutoModel': 'a.B'}}");
    assertVerdict(Verdict.MODIFIED, false, "1 tensor removed");
    writeConfig(base.resolve("config.json"), "{'model_type': 't5'}");
    assertVerdict(Verdict.EQUIVALENT, true, "Without a counterpart: 1 tensor removed");
    weights.replaceAll((key, it) -> it.addNoise());
    assertVerdict(Verdict.FINE_TUNED, false, "Without a counterpart: 1 tensor removed");
  }

  @Test
  void missingConfigIsReportedAsUnchecked() throws IOException {
    writeConfig(base.resolve("config.json"), "{'rope_theta': 5}");
    assertVerdict(Verdict.IDENTICAL, true, "Not checked: the config, which only the base has.");
  }

  @Test
  void comparesGgufHeaderWithConfig() throws IOException {
    Path original = TestCheckpoints.FIXTURES.resolve("converted/qwen2");
    Files.copy(
        original.resolve("model.safetensors"),
        Files.createDirectory(directory.resolve("original")).resolve("model.safetensors"));
    base = directory.resolve("original");
    writeConfig(base.resolve("config.json"), "{'num_attention_heads': 77}");
    assertSummary(summarize(original.resolve("model.gguf")), Verdict.MODIFIED, false, "not 77");
  }

  @Test
  void comparesAdapterConfigs() throws IOException {
    for (String name : List.of("first", "second")) {
      SafetensorsBuilder.ofNames("base_model.model.q.lora_A.weight")
          .save(directory.resolve(name + "/adapter_model.safetensors"));
    }
    base = directory.resolve("first");
    writeConfig(base.resolve("adapter_config.json"), "{'lora_alpha': 4, 'lora_dropout': 0}");
    writeConfig(
        directory.resolve("second/adapter_config.json"),
        "{'lora_alpha': 8, 'lora_dropout': 0.1, 'use_rslora': true, 'rank_pattern': {}}");
    assertSummary(
        summarize(directory.resolve("second")),
        Verdict.MODIFIED,
        false,
        "config, lora_alpha is 8, not 4; use_rslora is true, not false.");
  }

  @Test
  void comparesQuantizationSettingsOfUndecodedWeights() throws IOException {
    for (String bits : List.of("4", "8")) {
      Path file =
          new SafetensorsBuilder()
              .withTensor("l.qweight", DType.INT32, Shape.of(8, 32), 1)
              .withTensor("l.scales", DType.FLOAT16, Shape.of(2, 32), 1)
              .save(directory.resolve(bits + "/model.safetensors"));
      writeConfig(
          file.resolveSibling("config.json"),
          "{'quantization_config': {'quant_method': 'other', 'bits': " + bits + "}}");
    }
    assertSummary(summarize(directory.resolve("8")), Verdict.INCOMPARABLE, false, "undecoded");
    base = directory.resolve("4");
    assertSummary(summarize(directory.resolve("8")), Verdict.MODIFIED, false, "bits is 8, not 4");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void consistentPortIsEquivalent(boolean isTransposed) throws IOException {
    if (isTransposed) {
      transposeLayers();
    }
    renameForPort();
    assertVerdict(Verdict.EQUIVALENT, true, "a renaming");
    Report report =
        Rows.createReport(directory.resolve("loaded"), "view=diff", "base=" + base, "align=auto");
    assertThat(report.sections())
        .filteredOn(Section.Table.class::isInstance)
        .anyMatch(it -> it.toString().contains("blocks.*.q.kernel -> model.layers.*.q.weight"));
  }

  @Test
  void numberedNamesAreEquivalent() throws IOException {
    List<String> names = List.copyOf(weights.keySet());
    renameWeights(name -> "params." + names.indexOf(name));
    assertVerdict(Verdict.EQUIVALENT, true, "a renaming");
  }

  @ParameterizedTest
  @ValueSource(strings = {"model.layers.1.o.weight", "model.layers.2.q.weight"})
  void portWithSwappedTensorsIsModified(String other) throws IOException {
    swapWeights(TARGET, other);
    renameForPort();
    assertVerdict(Verdict.MODIFIED, false, "blocks.2.o.kernel -> " + other);
  }

  @Test
  void portWithModulesSwappedInEveryLayerIsModified() throws IOException {
    for (int layer = 0; layer < 12; layer++) {
      swapWeights("model.layers." + layer + ".q.weight", "model.layers." + layer + ".o.weight");
    }
    renameForPort();
    assertVerdict(Verdict.MODIFIED, false, "blocks.*.o.kernel -> model.layers.*.q.weight");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void portWithOneMatrixInAnotherLayoutIsModified(boolean isTransposed) throws IOException {
    if (isTransposed) {
      transposeLayers();
    }
    weights.put(TARGET, weights.get(TARGET).transpose());
    renameForPort();
    assertVerdict(Verdict.MODIFIED, false, "unlike the other matrices (blocks.2.o.kernel)");
  }

  @Test
  void transposedLayersAreEquivalent() throws IOException {
    transposeLayers();
    assertVerdict(Verdict.EQUIVALENT, false, "a transposed layout");
  }

  @Test
  void prefixMustApplyToAllLayers() throws IOException {
    renameWeights(name -> name.startsWith("model.") ? "backbone." + name : name);
    assertVerdict(Verdict.EQUIVALENT, true, "the prefix 'backbone.'");
    renameWeights(name -> name.contains(".up.") ? name : name.replace("backbone.", ""));
    assertVerdict(Verdict.MODIFIED, false, "applies to only a part");
  }

  @Test
  void trainingMayAddHeadAndResizeVocabulary() throws IOException {
    weights.replaceAll((name, it) -> name.contains("layers.0.") ? it : it.addNoise());
    assertVerdict(Verdict.FINE_TUNED, false, "Frozen: model.layers.{0}");
    weights.remove("lm_head.weight");
    weights.put("classifier.weight", Weight.generate(1, 2, WIDTH));
    weights.put("model.embed_tokens.weight", Weight.generate(1000, 42, WIDTH));
    assertVerdict(Verdict.FINE_TUNED, false, "1 tensor added (classifier.weight)");
    assertThat(summarize(directory.resolve("loaded")).checkedFraction()).isBetween(0.9, 0.99);
  }

  @ParameterizedTest
  @CsvSource({
    "replaced, 1 tensor replaced",
    "scaled, 1 tensor scaled",
    "transposed, 1 tensor transposed",
    "pruned, 1 tensor pruned",
    "edited, single elements",
    "removed, 1 tensor removed"
  })
  void editOfOneMatrixIsModified(String edit, String expectedText) throws IOException {
    double[] values = weights.get(TARGET).values;
    weights.computeIfPresent(
        TARGET,
        (name, weight) ->
            switch (edit) {
              case "replaced" -> Weight.generate(-1, WIDTH, WIDTH);
              case "scaled" -> weight.mapIndices(i -> values[i] / 2);
              case "transposed" -> weight.transpose();
              case "pruned" -> weight.mapIndices(i -> Math.abs(values[i]) < 0.01 ? 0 : values[i]);
              case "edited" -> weight.mapIndices(i -> i == 7 ? values[i] + 0.01 : values[i]);
              default -> null;
            });
    assertVerdict(Verdict.MODIFIED, false, expectedText);
  }

  @Test
  void addedTensorIsNoEvidenceOfTraining() throws IOException {
    weights.put("/model/Constant_2_output_0", Weight.generate(1, 1, WIDTH));
    weights.put("model.rotary.inv_freq", Weight.generate(2, WIDTH));
    assertVerdict(Verdict.EQUIVALENT, false, "2 tensors added");
    weights.put("extra.weight", Weight.generate(3, 2, WIDTH));
    assertVerdict(Verdict.MODIFIED, false, "1 tensor added (extra.weight)");
  }

  @Test
  void slicesGiveNoVerdictOnChanges() throws IOException {
    weights.replaceAll((name, it) -> it.addNoise());
    Report report =
        Rows.createReportFromRows(saveModel("loaded"), "view=diff", "base=" + base, "axis=0");
    assertSummary(report.summaries().get(0), Verdict.INCOMPARABLE, false, "slices");
  }

  @Test
  void float8CastIsEquivalent() throws IOException {
    Path cast = directory.resolve("cast.safetensors");
    SafetensorsBuilder builder = new SafetensorsBuilder();
    weights.forEach((key, it) -> builder.withTensor(key, DType.FLOAT8_E4M3FN, it.shape, it.values));
    assertSummary(summarize(builder.save(cast)), Verdict.EQUIVALENT, false, "within rounding");
  }

  @Test
  void namesAdapterThatCannotBeMerged() throws IOException {
    Path adapter =
        SafetensorsBuilder.ofNames("lora_te_q.lora_down.weight", "lora_te_q.lora_up.weight")
            .save(directory.resolve("style.safetensors"));
    assertSummary(summarize(adapter), Verdict.INCOMPARABLE, false, "adapter");
  }

  @Test
  void truncatedFileIsBroken() throws IOException {
    Path file = saveModel("loaded").resolve("model.safetensors");
    Summary summary = summarize(SafetensorsBuilder.truncateLastByte(file));
    assertSummary(summary, Verdict.BROKEN, false, "model.safetensors");
    assertThat(summary.errorCount()).isEqualTo(1);
  }
}
