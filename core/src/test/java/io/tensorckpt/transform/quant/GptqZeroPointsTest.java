package io.tensorckpt.transform.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Each producer's encoding of GPTQ v1 zero points, against a big-integer packer. */
class GptqZeroPointsTest {
  private static final int OUTPUT_COUNT = 256;
  private static final int INPUT_COUNT = 32;

  @TempDir Path directory;

  private static int[] pack(int[] fields, int bits, int delta) {
    BigInteger stream =
        IntStream.range(0, fields.length)
            .mapToObj(i ->
                BigInteger.valueOf((fields[i] + delta) & ((1 << bits) - 1)).shiftLeft(i * bits))
            .reduce(BigInteger.ZERO, BigInteger::or);
    return IntStream.range(0, fields.length * bits / 32)
        .map(i -> stream.shiftRight(32 * i).intValue())
        .toArray();
  }

  private static int[] encode(int[] zeroPoints, int bits, String encoding) {
    int[] words = pack(zeroPoints, bits, encoding.equals("field") ? -1 : 0);
    int[] ones = pack(new int[32], bits, 1);
    if (encoding.equals("word")) {
      // Reversing the offsets changes them only for 3 bits.
      Arrays.setAll(words, i -> words[i] - ones[bits - 1 - i % bits]);
    }
    return words;
  }

  private static int[] generateZeroPoints(int bits, int minimum) {
    int[] zeroPoints = new Random(bits).ints(OUTPUT_COUNT, minimum, 1 << bits).toArray();
    zeroPoints[0] = minimum;
    return zeroPoints;
  }

  /** Every code is 0 and every scale is -1, so each output's weights equal its zero point. */
  private Path saveModel(int[] qzeros, int bits, String settings) throws IOException {
    double[] scales = new double[OUTPUT_COUNT];
    Arrays.fill(scales, -1);
    Path file =
        new SafetensorsBuilder()
            .withTensor(
                "m.qweight",
                DType.INT32,
                Shape.of(bits, OUTPUT_COUNT),
                new double[bits * OUTPUT_COUNT])
            .withTensor(
                "m.qzeros",
                DType.INT32,
                Shape.of(1, qzeros.length),
                IntStream.of(qzeros).asDoubleStream().toArray())
            .withTensor("m.scales", DType.FLOAT16, Shape.of(1, OUTPUT_COUNT), scales)
            .save(directory.resolve("model/model.safetensors"));
    Files.writeString(
        file.resolveSibling("config.json"),
        "{'quantization_config': {'quant_method': 'gptq', 'group_size': -1, 'bits': %s, %s}}"
            .formatted(bits, settings)
            .replace('\'', '"'));
    return file.getParent();
  }

  private int[] decodeZeroPoints(Path model, String ignoredKeys) throws IOException {
    Path output = directory.resolve("out");
    Rows.convert(model, output, "dequantize=true", "ignoreConfigKeys=" + ignoredKeys);
    double[] values =
        TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(output).get("m.weight"));
    return IntStream.range(0, OUTPUT_COUNT).map(row -> (int) values[row * INPUT_COUNT]).toArray();
  }

  @ParameterizedTest
  @CsvSource({
    "gptqmodel:0.9.0-dev0, 3, word",
    "gptqmodel:6.0.3, 3, word",
    "gptqmodel:6.0.3, 4, word",
    "gptqmodel:7.0.0, 3, field",
    "gptqmodel:7.7.0, 2, word",
    "gptqmodel:7.7.0, 8, word",
    "gptqmodel:7.8.0, 4, field",
    "gptqmodel:7.15.0, 2, field",
    "gptqmodel:8.0.0, 3, field",
    "gptqmodel:10.0.0, 8, field",
    "auto_gptq:0.8.0, 4, field",
    "other:1.0, 3, field"
  })
  void producerVersionSelectsEncoding(String producer, int bits, String encoding)
      throws IOException {
    int[] expected = generateZeroPoints(bits, 0);
    String settings = "'meta': {'quantizer': ['optimum:1.24.0', '" + producer + "']}";
    Path model = saveModel(encode(expected, bits, encoding), bits, settings);
    assertThat(decodeZeroPoints(model, "unused")).isEqualTo(expected);
  }

  @Test
  void readsProducerFromSeparateFile() throws IOException {
    int[] expected = generateZeroPoints(3, 0);
    Path model = saveModel(encode(expected, 3, "word"), 3, "'sym': false");
    Files.writeString(
        model.resolve("quantize_config.json"), "{\"meta\": {\"quantizer\": \"gptqmodel:1.0.0\"}}");
    assertThat(decodeZeroPoints(model, "unused")).isEqualTo(expected);
  }

  @Test
  void unknownProducerDecodesUnambiguousWords() throws IOException {
    int[] expected = generateZeroPoints(4, 1);
    Path model = saveModel(encode(expected, 4, "word"), 4, "'sym': false");
    assertThat(decodeZeroPoints(model, "unused")).isEqualTo(expected);
  }

  @Test
  void unknownProducerRejectsAmbiguousWordsUnlessIgnored() throws IOException {
    int[] expected = generateZeroPoints(4, 0);
    Path model = saveModel(encode(expected, 4, "field"), 4, "'sym': false");
    assertThatThrownBy(() -> decodeZeroPoints(model, "unused")).hasMessageContaining("ambiguous");
    assertThat(decodeZeroPoints(model, "quantizer")).isEqualTo(expected);
  }

  @ParameterizedTest
  @CsvSource({"3, word", "3, field", "3, v2", "4, v2", "4, field"})
  void symmetricMidpointsDecodeInAnyEncoding(int bits, String encoding) throws IOException {
    int[] expected = new int[OUTPUT_COUNT];
    Arrays.fill(expected, 1 << (bits - 1));
    Path model = saveModel(encode(expected, bits, encoding), bits, "'sym': true");
    assertThat(decodeZeroPoints(model, "unused")).isEqualTo(expected);
  }
}
