package io.tensorckpt.transform.merge;

import static io.tensorckpt.transform.merge.AdapterFiles.KEY_PREFIX;
import static io.tensorckpt.transform.merge.AdapterFiles.createRankOneFactors;
import static io.tensorckpt.transform.merge.AdapterFiles.saveAdapter;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class AdapterSumTest {
  @TempDir Path directory;

  private static SafetensorsBuilder addFactors(
      SafetensorsBuilder weights, String module, int rank, Random random, long... kernel) {
    Shape shapeOfA = kernel.length == 0 ? Shape.of(rank, 5) : Shape.of(rank, 5, kernel[0]);
    Shape shapeOfB = kernel.length == 0 ? Shape.of(3, rank) : Shape.of(3, rank, 1);
    return weights
        .withTensor(
            KEY_PREFIX + module + ".lora_A.weight",
            DType.BFLOAT16,
            shapeOfA,
            random.doubles(shapeOfA.numel()).toArray())
        .withTensor(
            KEY_PREFIX + module + ".lora_B.weight",
            DType.BFLOAT16,
            shapeOfB,
            random.doubles(shapeOfB.numel()).toArray());
  }

  /** Merges the adapter into zeros, and returns all elements. */
  private double[] computeDelta(Path adapter) throws IOException {
    Path zeros =
        new SafetensorsBuilder()
            .withTensor("conv.weight", DType.FLOAT32, Shape.of(3, 5, 2))
            .withTensor("k.weight", DType.FLOAT32, Shape.of(3, 5))
            .withTensor("q.weight", DType.FLOAT32, Shape.of(3, 5))
            .withTensor("v.weight", DType.FLOAT32, Shape.of(3, 5))
            .save(directory.resolve("zeros/model.safetensors"));
    Path output = directory.resolve("merged-" + adapter.getFileName());
    Rows.convert(zeros, output, "adapter=" + adapter);
    return TestCheckpoints.loadTensors(output).values().stream()
        .flatMapToDouble(tensor -> Arrays.stream(TestCheckpoints.decodeValues(tensor)))
        .toArray();
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2})
  void deltaOfTheSumIsTheSumOfTheDeltas(int seed) throws IOException {
    Random random = new Random(seed);
    SafetensorsBuilder firstFactors =
        addFactors(addFactors(new SafetensorsBuilder(), "q", 2, random), "k", 2, random);
    SafetensorsBuilder secondFactors =
        addFactors(addFactors(new SafetensorsBuilder(), "q", 3, random), "v", 1 + seed, random);
    Path first =
        saveAdapter(
            directory.resolve("a"),
            addFactors(firstFactors, "conv", 2, random, 2),
            ", 'r': 2, 'use_rslora': true, 'alpha_pattern': {'k': 7}");
    Path second =
        saveAdapter(
            directory.resolve("b"),
            addFactors(secondFactors, "conv", 3, random, 2),
            ", 'r': 3, 'rank_pattern': {'v': " + (1 + seed) + "}");
    double[] weights = seed == 0 ? new double[] {0.5, 0.5} : new double[] {0.7, -seed};
    Path sum = directory.resolve("sum");
    if (seed == 0) {
      Rows.convert(first, sum, "plus=" + second);
    } else {
      Rows.convert(first, sum, "plus=" + second, "weights=" + weights[0] + "," + weights[1]);
    }
    double[] expected = computeDelta(first);
    double[] secondDelta = computeDelta(second);
    for (int i = 0; i < expected.length; i++) {
      expected[i] = weights[0] * expected[i] + weights[1] * secondDelta[i];
    }
    assertThat(computeDelta(sum)).containsExactly(expected, within(1e-5));
    assertThat(sum.resolve("adapter_config.json"))
        .content()
        .containsIgnoringWhitespaces("\"r\":5", "\"^k\":2", "\"v\"")
        .doesNotContain("rslora");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        ", 'use_dora': true | DoRA",
        ", 'peft_type': 'VERA' | VERA",
        ", 'modules_to_save': ['score'] | modules_to_save",
        ", 'use_future_variant': true | use_future_variant"
      })
  void rejectsInexactSum(String settings, String expectedMessage) throws IOException {
    Path first = saveAdapter(directory.resolve("a"), createRankOneFactors("q"), "");
    Path second = saveAdapter(directory.resolve("b"), createRankOneFactors("q"), settings);
    assertThatThrownBy(() -> Rows.convert(first, directory.resolve("sum"), "plus=" + second))
        .hasMessageContaining(expectedMessage);
  }

  @Test
  void savedModulesAllowOnlyWeightsThatAddUpToOne() throws IOException {
    String settings = ", 'modules_to_save': ['score']";
    Path first =
        saveAdapter(
            directory.resolve("a"),
            createRankOneFactors("q").withTensor(KEY_PREFIX + "score.bias", 2),
            settings);
    Path second =
        saveAdapter(
            directory.resolve("b"),
            createRankOneFactors("q").withTensor(KEY_PREFIX + "score.bias", 6),
            settings);
    Rows.convert(first, directory.resolve("mean"), "plus=" + second);
    assertThat(
            TestCheckpoints.decodeValues(
                TestCheckpoints.loadTensors(directory.resolve("mean"))
                    .get(KEY_PREFIX + "score.bias")))
        .containsExactly(4);
    assertThatThrownBy(
            () -> Rows.convert(first, directory.resolve("sum"), "plus=" + second, "weights=1,1"))
        .hasMessageContaining("add up to 1");
  }

  @Test
  void rejectsFactorsWithoutConfig() throws IOException {
    Path file =
        SafetensorsBuilder.ofNames("lora_unet_q.lora_down.weight", "lora_unet_q.lora_up.weight")
            .save(directory.resolve("style.safetensors"));
    assertThatThrownBy(() -> Rows.convert(file, directory.resolve("sum"), "plus=" + file))
        .hasMessageContaining("adapter_config.json is missing");
  }

  @Test
  void rejectsCopiedConfigForUntaggedFactorsOfHigherRank() {
    List<TensorDescriptor> source =
        List.of(
            SafetensorsBuilder.createDescriptor("q.lora_A.weight", DType.FLOAT32, Shape.of(1, 2)));
    List<TensorDescriptor> written =
        List.of(
            SafetensorsBuilder.createDescriptor("q.lora_A.weight", DType.FLOAT32, Shape.of(2, 2)));
    assertThatThrownBy(() -> SummedAdapterConfig.revise(new byte[0], source, written))
        .hasMessageContaining("describes rank 1");
  }
}
