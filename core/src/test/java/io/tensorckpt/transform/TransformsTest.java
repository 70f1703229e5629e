package io.tensorckpt.transform;

import static io.tensorckpt.tensor.DType.FLOAT32;
import static io.tensorckpt.tensor.DType.FLOAT8_E4M3FN;
import static io.tensorckpt.tensor.DType.INT8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class TransformsTest {
  private static final Map<String, String> DEQUANTIZE = Map.of("dequantize", "true");

  @TempDir Path directory;

  @Test
  void appliesRemapRulesInOrderToEveryMatch() throws IOException {
    String rules = "^module\\. =>\r\n\r\n_ => .\nh\\.(?<n>\\d+) => layer${n}";
    assertThat(
            applyOptions(
                SafetensorsBuilder.ofNames("module.h_12_w", "bias"), Map.of("remap", rules)))
        .map(tensor -> tensor.storedName() + " " + tensor.name())
        .containsExactly("module.h_12_w layer12.w", "bias bias");
  }

  @Test
  void rejectsNameCollision() {
    assertThatThrownBy(
            () -> applyOptions(SafetensorsBuilder.ofNames("a1", "a2"), Map.of("remap", "\\d =>")))
        .hasMessageContainingAll("'a1'", "'a2'", "model.safetensors");
  }

  @Test
  void renumberClosesGapsInEachList() throws IOException {
    SafetensorsBuilder weights =
        SafetensorsBuilder.ofNames("fc.10.w", "fc.2.w", "fc.2.b", "fc.norm", "up.4.7");
    assertThat(applyOptions(weights, Map.of("renumber", "true")))
        .map(TensorDescriptor::name)
        .containsExactly("fc.1.w", "fc.0.w", "fc.0.b", "fc.norm", "up.0.0");
  }

  @Test
  void transposeUsesRemappedNamesAndCastSkipsIntegers() throws IOException {
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor("old", FLOAT32, Shape.of(1, 2, 3), 1, 2, 3, 4, 5, 2049)
            .withTensor("new.bias", 7)
            .withTensor("ids", INT8, Shape.of(1, 2), 8, 9);
    assertThat(
            applyOptions(
                weights, Map.of("remap", "old => new", "transpose", "ew", "cast", "float16")))
        .map(TransformsTest::formatTensor)
        .containsExactly(
            "new float16 [1, 3, 2] [1.0, 4.0, 2.0, 5.0, 3.0, 2048.0]",
            "new.bias float16 [1] [7.0]",
            "ids int8 [1, 2] [8.0, 9.0]");
  }

  @Test
  void transposeUnpacks() throws IOException {
    SafetensorsBuilder weights =
        new SafetensorsBuilder().withTensor("w", DType.FLOAT4_E2M1FN, Shape.of(2, 2), 1, 2, 3, 4);
    assertThat(applyOptions(weights, Map.of("transpose", "w")))
        .map(TransformsTest::formatTensor)
        .containsExactly("w float32 [2, 2] [1.0, 3.0, 2.0, 4.0]");
  }

  @Test
  void appliesHubNamesBeforeRemap() {
    Path llama = TestCheckpoints.FIXTURES.resolve("gguf/llama");
    assertThat(applyOptions(llama, Map.of("names", "hf", "remap", "^model\\.layers => h")))
        .map(tensor -> tensor.storedName() + " " + tensor.name())
        .contains("blk.0.attn_q.weight h.0.self_attn.q_proj.weight");
  }

  @ParameterizedTest
  @CsvSource({
    "w_scale, 5, 7, 5, 7",
    "w_scale, 5, 7, 1, 7",
    "w_scale, 4, 64, 1, 16",
    "w_scale_inv, 192, 576, 128, 128",
    "w_scale_inv, 131, 3, 128, 128"
  })
  void appliesScalePerBlock(String name, int rows, int columns, int height, int width)
      throws IOException {
    int blocksPerRow = (columns + width - 1) / width;
    Shape grid = Shape.of((rows + height - 1) / height, blocksPerRow);
    double[] codes = IntStream.range(0, rows * columns).mapToDouble(i -> i % 13 - 6).toArray();
    double[] scales = IntStream.rangeClosed(1, (int) grid.numel()).asDoubleStream().toArray();
    double[] expected = new double[codes.length];
    Arrays.setAll(
        expected,
        i -> codes[i] * scales[i / columns / height * blocksPerRow + i % columns / width]);
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(name, FLOAT32, grid, scales)
            .withTensor("w", FLOAT8_E4M3FN, Shape.of(rows, columns), codes);
    List<TensorDescriptor> tensors = applyOptions(weights, DEQUANTIZE);
    assertThat(tensors).map(TensorDescriptor::name).containsExactly("w");
    assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensor(tensors.get(0))))
        .isEqualTo(expected);
  }

  @Test
  void subtractsZeroPointsAndKeepsUnrelatedTensors() throws IOException {
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor("q", INT8, Shape.of(2, 2), 1, 2, 3, 4)
            .withTensor("q.q_scale", 0.5, 2)
            .withTensor("q.q_zero_point", DType.INT64, Shape.of(2), 1, -1)
            .withTensor("logit", 1)
            .withTensor("logit_scale", 2)
            .withTensor("odd", INT8, Shape.of(3), 1, 2, 3)
            .withTensor("odd_scale", 1, 2);
    List<TensorDescriptor> tensors = applyOptions(weights, DEQUANTIZE);
    assertThat(formatTensor(tensors.get(0))).isEqualTo("q float32 [2, 2] [0.0, 0.5, 8.0, 10.0]");
    assertThat(tensors)
        .map(TensorDescriptor::name)
        .containsExactly("q", "logit", "logit_scale", "odd", "odd_scale");
  }

  private List<TensorDescriptor> applyOptions(
      SafetensorsBuilder weights, Map<String, String> options) throws IOException {
    return applyOptions(weights.save(directory.resolve("model.safetensors")), options);
  }

  private static List<TensorDescriptor> applyOptions(Path path, Map<String, String> options) {
    Transforms transforms =
        ReadOptions.parse(List.of(), options, Defaults.WITHOUT_SPARK).loaded().transforms();
    Checkpoint checkpoint =
        transforms.apply(
            new Transform.Context(
                TestCheckpoints.discover(path).checkpoints().get(0),
                new ConfigFiles(TestCheckpoints.ACCESS, Set.of()),
                other -> TestCheckpoints.discover(Path.of(other)).checkpoints()));
    if (checkpoint.failure() != null) {
      throw checkpoint.failure();
    }
    return checkpoint.tensors();
  }

  private static String formatTensor(TensorDescriptor tensor) {
    String values =
        Arrays.toString(TestCheckpoints.decodeValues(TestCheckpoints.loadTensor(tensor)));
    return tensor.name() + " " + tensor.dtype() + " " + tensor.shape() + " " + values;
  }
}
