package io.tensorckpt.transform.merge;

import static io.tensorckpt.transform.merge.AdapterFiles.KEY_PREFIX;
import static io.tensorckpt.transform.merge.AdapterFiles.createRankOneFactors;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class AdapterTest {
  @TempDir Path directory;

  private Path saveAdapter(SafetensorsBuilder weights, String settings) throws IOException {
    return AdapterFiles.saveAdapter(directory.resolve("adapter"), weights, settings);
  }

  private Path saveBase(String... names) throws IOException {
    return AdapterFiles.saveBase(directory.resolve("base"), names);
  }

  private Map<String, Tensor> mergeAdapter(Path base, Path adapter) throws IOException {
    Rows.convert(base, directory.resolve("out"), "adapter=" + adapter);
    return TestCheckpoints.loadTensors(directory.resolve("out"));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})
  void matchesNaiveMerge(int seed) throws IOException {
    Random random = new Random(seed);
    boolean isTransposed = seed % 2 == 1;
    boolean isDora = seed % 4 > 1;
    DType dtype = seed < 8 ? DType.FLOAT32 : DType.FLOAT64;
    int outputs = 1 + random.nextInt(70);
    int inputs = 71 + random.nextInt(3000);
    int rank = 1 + random.nextInt(9);
    double[] w = random.doubles((long) outputs * inputs).toArray();
    double[] a = random.doubles((long) rank * inputs, -1, 1).toArray();
    double[] b = random.doubles((long) outputs * rank, -1, 1).toArray();
    double[] magnitudes = random.doubles(outputs, 10, 20).toArray();
    double scale = seed > 3 ? 3 / Math.sqrt(rank) : 2.0 / rank;
    double[] expected = w.clone();
    for (int o = 0; o < outputs; o++) {
      int first = isTransposed ? o : o * inputs;
      int step = isTransposed ? outputs : 1;
      double squares = 0;
      for (int i = 0; i < inputs; i++) {
        for (int k = 0; k < rank; k++) {
          expected[first + i * step] += scale * b[o * rank + k] * a[k * inputs + i];
        }
        squares += Math.pow(expected[first + i * step], 2);
      }
      for (int i = 0; isDora && i < inputs; i++) {
        expected[first + i * step] *= magnitudes[o] / Math.sqrt(squares);
      }
    }
    SafetensorsBuilder factors =
        new SafetensorsBuilder()
            .withTensor(KEY_PREFIX + "h.0.q.lora_A.weight", dtype, Shape.of(rank, inputs), a)
            .withTensor(KEY_PREFIX + "h.0.q.lora_B.weight", dtype, Shape.of(outputs, rank), b);
    Path adapter =
        saveAdapter(
            isDora
                ? factors.withTensor(
                    KEY_PREFIX + "h.0.q.lora_magnitude_vector",
                    dtype,
                    Shape.of(outputs),
                    magnitudes)
                : factors,
            seed > 3 ? ", 'use_rslora': true, 'alpha_pattern': {'k': 9, 'q': 3}" : "");
    Path base =
        new SafetensorsBuilder()
            .withTensor(
                "h.0.q.weight",
                dtype,
                isTransposed ? Shape.of(inputs, outputs) : Shape.of(outputs, inputs),
                w)
            .save(directory.resolve("base/model.safetensors"));
    assertThat(TestCheckpoints.decodeValues(mergeAdapter(base, adapter).get("h.0.q.weight")))
        .containsExactly(expected, within(dtype == DType.FLOAT64 ? 1e-13 : 1e-5));
  }

  @ParameterizedTest
  @CsvSource({
    "model.layers.0.q, layers.0.q",
    "h.0.q, transformer.h.0.q",
    "model.language_model.layers.0.q, language_model.model.layers.0.q"
  })
  void resolvesPrefixAndKeepsDtype(String module, String target) throws IOException {
    Path base = saveBase(target + ".weight", "layers.1.q.weight");
    Path adapter = saveAdapter(createRankOneFactors(module), "");
    Tensor weight = mergeAdapter(base, adapter).get(target + ".weight");
    assertThat(weight.dtype()).isEqualTo(DType.BFLOAT16);
    assertThat(TestCheckpoints.decodeValues(weight)).containsExactly(3, 5, 7, 13);
    assertThat(
            Rows.formatRows(
                Rows.of(adapter, "view=diff", "base=" + base), "status", "max_abs_diff"))
        .containsExactly("changed 12.0", "equal 0.0");
    assertThat(Rows.of(adapter, "view=diff", "base=" + base).get(0).getString("note"))
        .contains("merged");
    assertThat(Rows.formatRows(Rows.of(base, "view=diff", "base=" + adapter), "status"))
        .containsExactly("changed", "equal");
  }

  @Test
  void acceptsBookkeepingKeysAndIgnoredKeys() throws IOException {
    String settings =
        ", 'unsloth_training_method': 'qlora', 'unsloth_load_in_4bit': true, 'merge_weights': true, 'enable_lora': null, 'future_key': 1";
    Rows.convert(
        saveBase("q.weight"),
        directory.resolve("out"),
        "adapter=" + saveAdapter(createRankOneFactors("q"), settings),
        "ignoreConfigKeys=future_key");
    assertThat(
            TestCheckpoints.decodeValues(
                TestCheckpoints.loadTensors(directory.resolve("out")).get("q.weight")))
        .containsExactly(3, 5, 7, 13);
  }

  @Test
  void decodesQuantizedBaseFirst() throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("q.weight", DType.INT8, Shape.of(2, 2), 2, 2, 2, 2)
            .withTensor("q.weight_scale", 0.5)
            .save(directory.resolve("base/model.safetensors"));
    assertThat(
            TestCheckpoints.decodeValues(
                mergeAdapter(base, saveAdapter(createRankOneFactors("q"), "")).get("q.weight")))
        .containsExactly(3, 5, 7, 13);
  }

  @Test
  void revisesConfigForSavedHeadAndResizedVocabulary() throws IOException {
    Path base = saveBase("q.weight", "embed_tokens.weight");
    Files.writeString(
        base.resolve("config.json"), "{\"tie_word_embeddings\": true, \"vocab_size\": 2}");
    SafetensorsBuilder weights =
        createRankOneFactors("q")
            .withTensor(KEY_PREFIX + "lm_head.weight", DType.FLOAT32, Shape.of(10, 2))
            .withTensor(KEY_PREFIX + "embed_tokens.weight", DType.FLOAT32, Shape.of(10, 2));
    assertThat(mergeAdapter(base, saveAdapter(weights, ", 'modules_to_save': ['lm_head']")))
        .containsKey("lm_head.weight");
    assertThat(directory.resolve("out/config.json"))
        .hasContent("{\"tie_word_embeddings\": false, \"vocab_size\": 10}");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "layers.7.q | \"\" | layers.7.q.lora_A",
        "q | \"\" | would fit the base under",
        "left.q | , 'peft_type': 'VERA' | VERA",
        "left.q | , 'init_lora_weights': 'pissa_niter_4' | modified base",
        "left.q | , 'layer_replication': [[0, 1]] | layer_replication",
        "left.q | , 'trainable_token_indices': [0] | .trainable_tokens_",
        "left.q | , 'future_key': true | ignoreConfigKeys=future_key",
        "left.q | , 'init_lora_weights': 'future_init' | future_init",
        "left.q | , 'r': 8 | have rank 1",
        "left.q | , 'use_dora': true | magnitude_vector",
        "left.q | , 'lora_alpha': 'NaN' | not a number",
        "left.q | , | invalid JSON"
      })
  void rejectsUnmergeableAdapterWithCause(String module, String settings, String expectedMessage)
      throws IOException {
    Path base = saveBase("left.q.weight", "right.q.weight", "layers.0.q.weight");
    Path adapter = saveAdapter(createRankOneFactors(module), settings);
    assertThatThrownBy(() -> mergeAdapter(base, adapter)).hasMessageContaining(expectedMessage);
    assertThat(directory.resolve("out")).doesNotExist();
  }

  @Test
  void addsScaledLoraBiasToBaseBias() throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("q.weight", DType.FLOAT32, Shape.of(2, 2), 1, 1, 1, 1)
            .withTensor("q.bias", DType.FLOAT32, Shape.of(2), 10, 20)
            .save(directory.resolve("base/model.safetensors"));
    SafetensorsBuilder factors =
        AdapterFiles.createRankOneFactors("q")
            .withTensor(KEY_PREFIX + "q.lora_B.bias", DType.FLOAT32, Shape.of(2), 1, -3);

    Map<String, Tensor> merged = mergeAdapter(base, saveAdapter(factors, ", 'lora_bias': true"));

    assertThat(TestCheckpoints.decodeValues(merged.get("q.weight"))).containsExactly(3, 5, 7, 13);
    assertThat(TestCheckpoints.decodeValues(merged.get("q.bias"))).containsExactly(12, 14);
  }
}
