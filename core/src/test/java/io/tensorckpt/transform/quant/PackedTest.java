package io.tensorckpt.transform.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.function.IntUnaryOperator;
import java.util.function.ToDoubleBiFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Tests each scheme against a reference packer that sets one bit at a time. */
class PackedTest {
  private static final double[] E2M1 = {
    0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6
  };

  @TempDir Path directory;

  /** A matrix of random codes, with a scale and a zero point for each group of a row. */
  private static final class Sample {
    final int rowCount;
    final int columnCount;
    final int groupSize;
    final int groupCount;
    final int[][] codes;
    final int[][] zeroPoints;
    final double[][] scales;

    Sample(int seed, int bits, int group) {
      Random random = new Random(seed);
      this.groupSize = group;
      rowCount = 32 * (1 + random.nextInt(2));
      columnCount = 32 * (1 + random.nextInt(90));
      groupCount = columnCount / group;
      codes = new int[rowCount][];
      zeroPoints = new int[rowCount][];
      scales = new double[rowCount][];
      for (int o = 0; o < rowCount; o++) {
        codes[o] = random.ints(columnCount, 0, 1 << bits).toArray();
        zeroPoints[o] = random.ints(groupCount, 0, 1 << bits).toArray();
        scales[o] = random.ints(groupCount, 1, 9).mapToDouble(n -> n / 4.0).toArray();
      }
    }

    double[] computeExpectedValues() {
      return createMatrix(
          rowCount,
          columnCount,
          (o, i) -> (codes[o][i] - zeroPoints[o][i / groupSize]) * scales[o][i / groupSize]);
    }

    double[] flattenScales() {
      return createMatrix(rowCount, groupCount, (o, g) -> scales[o][g]);
    }
  }

  private static double[] createMatrix(
      int rows, int columns, ToDoubleBiFunction<Integer, Integer> cell) {
    return IntStream.range(0, rows * columns)
        .mapToDouble(n -> cell.applyAsDouble(n / columns, n % columns))
        .toArray();
  }

  private static int packWord(int index, int bits, IntUnaryOperator code) {
    int word = 0;
    for (int bit = 0; bit < 32; bit++) {
      int bitIndex = 32 * index + bit;
      word |= ((code.applyAsInt(bitIndex / bits) >> (bitIndex % bits)) & 1) << bit;
    }
    return word;
  }

  private Path saveModel(SafetensorsBuilder weights, String config) throws IOException {
    Path model = weights.save(directory.resolve("model/model.safetensors")).getParent();
    Files.writeString(model.resolve("config.json"), config.replace('\'', '"'));
    return model;
  }

  private void assertDecodes(
      SafetensorsBuilder weights, String settings, String name, double[] expected)
      throws IOException {
    Path model =
        saveModel(
            weights,
            settings.startsWith("{") ? settings : "{'quantization_config': {" + settings + "}}");
    Rows.convert(model, directory.resolve("out"), "dequantize=true");
    Map<String, Tensor> written = TestCheckpoints.loadTensors(directory.resolve("out"));
    assertThat(written).containsOnlyKeys(name);
    assertThat(TestCheckpoints.decodeValues(written.get(name)))
        .containsExactly(expected, within(1e-4));

    // Chunks that start in the middle of a word.
    ByteArrayOutputStream chunks = new ByteArrayOutputStream();
    Rows.of(model, "view=chunks", "dequantize=true", "chunkBytes=108")
        .forEach(row -> chunks.writeBytes((byte[]) row.get("data")));
    assertThat(chunks.toByteArray()).isEqualTo(written.get(name).data());
    assertThat(
            Rows.formatRows(
                Rows.of(model, "view=diff", "base=" + directory.resolve("out")), "status"))
        .containsExactly("equal");

    // With a truncated or corrupted config, the weight is either decoded or marked undecoded.
    byte[] config = Files.readAllBytes(model.resolve("config.json"));
    Random random = new Random(config.length);
    for (int i = 0; i < 20; i++) {
      byte[] changed =
          Arrays.copyOf(config, i % 4 == 0 ? random.nextInt(config.length) + 1 : config.length);
      changed[random.nextInt(changed.length)] = (byte) ('0' + random.nextInt(10));
      Files.write(model.resolve("config.json"), changed);
      assertThat(Rows.of(model, "view=stats", "dequantize=true")).anyMatch(row -> row.has("note"));
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3, 4, 5, 8})
  void decodesCompressedTensors(int bits) throws IOException {
    Sample sample = new Sample(bits, bits, 16);
    int words = sample.columnCount * bits / 32;
    int zeroWords = sample.rowCount * bits / 32;
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                "m.weight_packed",
                DType.INT32,
                Shape.of(sample.rowCount, words),
                createMatrix(
                    sample.rowCount, words, (o, w) -> packWord(w, bits, i -> sample.codes[o][i])))
            .withTensor(
                "m.weight_zero_point",
                DType.INT32,
                Shape.of(zeroWords, sample.groupCount),
                createMatrix(
                    zeroWords,
                    sample.groupCount,
                    (w, g) -> packWord(w, bits, o -> sample.zeroPoints[o][g])))
            .withTensor(
                "m.weight_scale",
                DType.BFLOAT16,
                Shape.of(sample.rowCount, sample.groupCount),
                sample.flattenScales())
            .withTensor(
                "m.weight_shape", DType.INT64, Shape.of(2), sample.rowCount, sample.columnCount);
    assertDecodes(
        weights,
        "'quant_method': 'compressed-tensors', 'version': '0.18.0', 'format': 'pack-quantized', 'config_groups': {'a': {'targets': ['Linear'], 'weights': {'strategy': 'group', 'group_size': 16, 'num_bits': "
            + bits
            + "}}}",
        "m.weight",
        sample.computeExpectedValues());
  }

  private static SafetensorsBuilder createGptqWeights(Sample sample, int bits) {
    int words = sample.columnCount * bits / 32;
    int zeroWords = sample.rowCount * bits / 32;
    ToDoubleBiFunction<Integer, Integer> zeros =
        (g, w) -> packWord(w, bits, o -> sample.zeroPoints[o][g] - 1);
    return new SafetensorsBuilder()
        .withTensor(
            "m.qweight",
            DType.INT32,
            Shape.of(words, sample.rowCount),
            createMatrix(
                words, sample.rowCount, (w, o) -> packWord(w, bits, i -> sample.codes[o][i])))
        .withTensor(
            "m.qzeros",
            DType.INT32,
            Shape.of(sample.groupCount, zeroWords),
            createMatrix(sample.groupCount, zeroWords, zeros))
        .withTensor(
            "m.scales",
            DType.FLOAT16,
            Shape.of(sample.groupCount, sample.rowCount),
            createMatrix(sample.groupCount, sample.rowCount, (g, o) -> sample.scales[o][g]));
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 3, 4, 8})
  void decodesGptqWithReorderedColumns(int bits) throws IOException {
    Sample sample = new Sample(bits, bits, 32);
    // The encoding of a zero point of 0 depends on the producer: see GptqZeroPointsTest.
    for (int[] row : sample.zeroPoints) {
      Arrays.setAll(row, group -> Math.max(1, row[group]));
    }
    SafetensorsBuilder weights =
        createGptqWeights(sample, bits)
            .withTensor(
                "m.g_idx",
                DType.INT32,
                Shape.of(sample.columnCount),
                createMatrix(1, sample.columnCount, (o, i) -> i % sample.groupCount));
    assertDecodes(
        weights,
        "'quant_method': 'gptq', 'group_size': 32, 'bits': " + bits,
        "m.weight",
        createMatrix(
            sample.rowCount,
            sample.columnCount,
            (o, i) ->
                (sample.codes[o][i] - sample.zeroPoints[o][i % sample.groupCount])
                    * sample.scales[o][i % sample.groupCount]));
  }

  @Test
  void decodesAwqAndReportsRescaling() throws IOException {
    Sample sample = new Sample(1, 4, 32);
    int[] order = {0, 2, 4, 6, 1, 3, 5, 7};
    int words = sample.rowCount / 8;
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                "m.qweight",
                DType.INT32,
                Shape.of(sample.columnCount, words),
                createMatrix(
                    sample.columnCount,
                    words,
                    (i, w) -> packWord(0, 4, j -> sample.codes[8 * w + order[j]][i])))
            .withTensor(
                "m.qzeros",
                DType.INT32,
                Shape.of(sample.groupCount, words),
                createMatrix(
                    sample.groupCount,
                    words,
                    (g, w) -> packWord(0, 4, j -> sample.zeroPoints[8 * w + order[j]][g])))
            .withTensor(
                "m.scales",
                DType.FLOAT16,
                Shape.of(sample.groupCount, sample.rowCount),
                createMatrix(sample.groupCount, sample.rowCount, (g, o) -> sample.scales[o][g]));
    String settings = "'quant_method': 'awq', 'version': 'GEMM', 'bits': 4, 'group_size': 32";
    assertDecodes(weights, settings, "m.weight", sample.computeExpectedValues());
    Path model = saveModel(weights, "{'quantization_config': {" + settings + "}}");
    assertThat(
            Rows.of(model, "view=diff", "base=" + directory.resolve("out"))
                .get(0)
                .getString("note"))
        .contains("not all error");
  }

  @ParameterizedTest
  @ValueSource(ints = {3, 4, 6})
  void decodesMlxWithModuleOverride(int bits) throws IOException {
    Sample sample = new Sample(bits, bits, 32);
    int words = sample.columnCount * bits / 32;
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                "m.weight",
                DType.UINT32,
                Shape.of(sample.rowCount, words),
                createMatrix(
                    sample.rowCount,
                    words,
                    (o, w) -> packWord(w, bits, i -> sample.codes[o][i]) & 0xFFFFFFFFL))
            .withTensor(
                "m.scales",
                DType.FLOAT32,
                Shape.of(sample.rowCount, sample.groupCount),
                sample.flattenScales())
            .withTensor(
                "m.biases",
                DType.FLOAT32,
                Shape.of(sample.rowCount, sample.groupCount),
                createMatrix(
                    sample.rowCount,
                    sample.groupCount,
                    (o, g) -> -sample.zeroPoints[o][g] * sample.scales[o][g]));
    assertDecodes(
        weights,
        "{'quantization': {'bits': 8, 'group_size': 64, 'm': {'group_size': 32, 'bits': "
            + bits
            + "}}}",
        "m.weight",
        sample.computeExpectedValues());
  }

  @Test
  void decodesBitsAndBytesWithQuantizedScales() throws IOException {
    Sample sample = new Sample(2, 4, 32);
    int blocks = sample.rowCount * sample.groupCount;
    byte[] state =
        "{\"shape\": [%d, %d], \"blocksize\": 32, \"nested_blocksize\": %d, \"nested_offset\": 0.5}"
            .formatted(sample.rowCount, sample.columnCount, sample.groupCount)
            .getBytes(StandardCharsets.UTF_8);
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                "m.weight",
                DType.UINT8,
                Shape.of(16L * blocks, 1),
                createMatrix(
                    sample.rowCount,
                    sample.columnCount / 2,
                    (o, i) -> 16 * sample.codes[o][2 * i] + sample.codes[o][2 * i + 1]))
            .withTensor("m.weight.quant_map", createMatrix(1, 16, (o, code) -> code / 8.0 - 1))
            .withTensor(
                "m.weight.absmax",
                DType.UINT8,
                Shape.of(blocks),
                createMatrix(
                    sample.rowCount, sample.groupCount, (o, g) -> 17 * sample.zeroPoints[o][g]))
            .withTensor(
                "m.weight.nested_quant_map", createMatrix(1, 256, (o, code) -> code / 256.0))
            .withTensor(
                "m.weight.nested_absmax",
                createMatrix(sample.rowCount, 1, (o, g) -> sample.scales[o][0]))
            .withTensor(
                "m.weight.quant_state.bitsandbytes__nf4",
                DType.UINT8,
                Shape.of(state.length),
                createMatrix(1, state.length, (o, i) -> state[i]));
    assertDecodes(
        weights,
        "'quant_method': 'bitsandbytes'",
        "m.weight",
        createMatrix(
            sample.rowCount,
            sample.columnCount,
            (o, i) ->
                (sample.codes[o][i] / 8.0 - 1)
                    * (17 * sample.zeroPoints[o][i / 32] / 256.0 * sample.scales[o][0] + 0.5)));
  }

  @Test
  void decodesBitsAndBytesInt8() throws IOException {
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor("m.weight", DType.INT8, Shape.of(2, 2), 127, -127, 1, 0)
            .withTensor("m.SCB", 2, 254);
    assertDecodes(
        weights, "'quant_method': 'bitsandbytes'", "m.weight", new double[] {2, -2, 2, 0});
  }

  private static double[] packLowNibbleFirst(Sample sample) {
    return createMatrix(
        sample.rowCount,
        sample.columnCount / 2,
        (o, i) -> sample.codes[o][2 * i] + 16 * sample.codes[o][2 * i + 1]);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void appliesNvfp4GlobalScaleByProducer(boolean isModelOpt) throws IOException {
    Sample sample = new Sample(3, 4, 16);
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                isModelOpt ? "m.weight" : "m.weight_packed",
                DType.UINT8,
                Shape.of(sample.rowCount, sample.columnCount / 2),
                packLowNibbleFirst(sample))
            .withTensor(
                "m.weight_scale",
                DType.FLOAT8_E4M3FN,
                Shape.of(sample.rowCount, sample.groupCount),
                sample.flattenScales())
            .withTensor(
                isModelOpt ? "m.weight_scale_2" : "m.weight_global_scale", isModelOpt ? 4 : 0.25);
    String settings =
        isModelOpt
            ? "'quant_method': 'modelopt', 'quant_algo': 'NVFP4'"
            : "'quant_method': 'compressed-tensors', 'format': 'nvfp4-pack-quantized', 'config_groups': {'a': {'targets': ['m']}}";
    assertDecodes(
        weights,
        settings,
        "m.weight",
        createMatrix(
            sample.rowCount,
            sample.columnCount,
            (o, i) -> E2M1[sample.codes[o][i]] * sample.scales[o][i / 16] * 4));
  }

  @Test
  void transposesMxfp4Experts() throws IOException {
    Sample sample = new Sample(4, 4, 32);
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor(
                "experts.down_proj_blocks",
                DType.UINT8,
                Shape.of(1, sample.rowCount, sample.groupCount, 16),
                packLowNibbleFirst(sample))
            .withTensor(
                "experts.down_proj_scales",
                DType.UINT8,
                Shape.of(1, sample.rowCount, sample.groupCount),
                createMatrix(
                    sample.rowCount, sample.groupCount, (o, g) -> 115 + sample.zeroPoints[o][g]));
    assertDecodes(
        weights,
        "'quant_method': 'mxfp4'",
        "experts.down_proj",
        createMatrix(
            sample.columnCount,
            sample.rowCount,
            (i, o) -> Math.scalb(E2M1[sample.codes[o][i]], sample.zeroPoints[o][i / 32] - 12)));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "'gptq', 'bits': 4, 'group_size': 16 | need floats of shape",
        "'gptq', 'bits': 8, 'group_size': 32 | at 8 bits needs",
        "'gptq', 'bits': 4, 'group_size': 32, 'format': 'marlin' | marlin",
        "'gptq', 'bits': 4, 'group_size': 32, 'desc_act': true | 'g_idx' is missing",
        "'awq', 'version': 'gemv' | gemv",
        "'bitsandbytes' | is missing",
        "'hqq' | hqq"
      })
  void errorNamesContradictoryOrUnknownSetting(String settings, String reason) throws IOException {
    Path model =
        saveModel(
            createGptqWeights(new Sample(5, 4, 32), 4),
            "{'quantization_config': {'quant_method': " + settings + "}}");
    assertThatThrownBy(() -> Rows.convert(model, directory.resolve("out"), "dequantize=true"))
        .hasMessageContainingAll("m.qweight", reason);
  }
}
