package io.tensorckpt.transform.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Compares decoded weights with the values that each quantizer's own library gives. */
class LibraryFixturesTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("quantized");

  @TempDir Path root;

  private Path copyWithReplacement(String file, String target, String replacement)
      throws IOException {
    Path source = FIXTURES.resolve(file);
    Path copy = root.resolve("model");
    FileUtils.copyDirectory(source.getParent().toFile(), copy.toFile());
    String content = Files.readString(source, StandardCharsets.ISO_8859_1);
    assertThat(content).contains(target);
    Files.writeString(
        copy.resolve(source.getFileName()),
        content.replace(target, replacement),
        StandardCharsets.ISO_8859_1);
    return copy;
  }

  private Map<String, Tensor> dequantize(Path model) throws IOException {
    Rows.convert(model, root.resolve("output"), "dequantize=true", "cast=float32");
    return TestCheckpoints.loadTensors(root.resolve("output"));
  }

  /** AutoRound's values are rounded to 16 bits. */
  @ParameterizedTest
  @CsvSource({
    "torchao, 1e-6",
    "torchao-pickled, 1e-6",
    "mxfp8, 0",
    "fp4-experts, 0",
    "fp4-experts-int8, 0",
    "nbits2, 1e-6",
    "nbits4, 1e-6",
    "nbits8, 1e-6",
    "gguf, 0",
    "auto-round-mixed, 5e-3",
    "auto-round-awq, 5e-3",
    "auto-round-3bit, 5e-3",
    "auto-round-mxfp4, 0",
    "auto-round-mxfp8, 0"
  })
  void decodesAsTheLibraryDoes(String fixture, double tolerance) throws IOException {
    Map<String, Tensor> decoded = dequantize(FIXTURES.resolve(fixture + "/model"));
    Map<String, Tensor> expected =
        TestCheckpoints.loadTensors(FIXTURES.resolve(fixture + "/expected.safetensors"));
    assertThat(decoded.keySet())
        .containsAll(expected.keySet())
        .noneMatch(name -> name.matches(".*(scale|zero|qdata).*"));
    expected.forEach((name, tensor) -> {
      double[] values = TestCheckpoints.decodeValues(tensor);
      double largest = Arrays.stream(values).map(Math::abs).max().orElseThrow();
      assertThat(decoded.get(name).shape()).as(name).isEqualTo(tensor.shape());
      assertThat(TestCheckpoints.decodeValues(decoded.get(name)))
          .as(name)
          .containsExactly(values, within(tolerance * largest + Double.MIN_VALUE));
    });
  }

  @Test
  void dropsTorchaoMetadataFromDecodedOutput() throws IOException {
    dequantize(FIXTURES.resolve("torchao/model"));
    assertThat(
            SafetensorsFormat.readUserMetadata(
                    TestCheckpoints.discover(root.resolve("output")).checkpoints().get(0).files(),
                    TestCheckpoints.ACCESS)
                .get(0))
        .doesNotContainKeys("tensor_names", "int8.weight");
  }

  @Test
  void decodesTorchaoInt4() throws IOException {
    new SafetensorsBuilder()
        .withMetadata(
            "m.weight", "{\"_type\": \"Int4Tensor\", \"_data\": {\"block_size\": [1, 2]}}")
        .withTensor("m._weight_qdata", DType.INT8, Shape.of(2, 2), 0x78, 0x1F, 0x20, 0x03)
        .withTensor("m._weight_scale", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4)
        .withTensor("m._weight_zero_point", DType.FLOAT32, Shape.of(2, 2), 10, 20, 30, 40)
        .save(root.resolve("model/model.safetensors"));
    assertThat(TestCheckpoints.decodeValues(dequantize(root.resolve("model")).get("m.weight")))
        .containsExactly(2, 17, 27, 33, 20, 24, 52, 40);
  }

  @Test
  void pairsMatMulNBitsWithTheTorchWeight() throws IOException {
    Tensor operand =
        TestCheckpoints.loadTensors(FIXTURES.resolve("nbits4/expected.safetensors"))
            .get("onnx::MatMul_7");
    double[] values = TestCheckpoints.decodeValues(operand);
    double[] transposed = new double[values.length];
    Arrays.setAll(transposed, i -> values[i % 40 * 6 + i / 40]);
    Path base =
        new SafetensorsBuilder()
            .withTensor("fc.weight", DType.FLOAT32, Shape.of(6, 40), transposed)
            .save(root.resolve("base.safetensors"));
    assertThat(
            Rows.formatRows(
                Rows.of(FIXTURES.resolve("nbits4/model"), "view=diff", "base=" + base, "atol=1e-6"),
                "name",
                "status"))
        .singleElement()
        .asString()
        .matches("fc.weight (equal|close)");
  }

  @ParameterizedTest
  @CsvSource({
    "torchao/model/model.safetensors, Float8Tensor, Float9Tensor, Float9Tensor is unsupported",
    "torchao/model/model.safetensors, \"int8.weight\", \"int9.weight\", does not record its torchao class",
    "torchao/model/model.safetensors, _weight_zero_point, _weight_pre_scale_, unknown scheme",
    "auto-round-mxfp4/model/config.json, mx_fp, mx_int, data_type 'mx_int",
    "auto-round-awq/model/config.json, auto_awq, rrq, packing_format",
    "auto-round-mixed/model/config.json, \"group_size\": 16, \"group_size\": 8, group_size"
  })
  void rejectsUncertainLayout(String file, String target, String replacement, String expected)
      throws IOException {
    Path model = copyWithReplacement(file, target, replacement);
    assertThatThrownBy(() -> dequantize(model)).hasMessageContaining(expected);
  }

  @Test
  void listsOtherTensorsBesideUnknownGgufType() throws IOException {
    Path model =
        copyWithReplacement("gguf/model/model.gguf", "\0\0\0\u008f\0\0\0", "\0\0\0\u00de\0\0\0");
    List<String> rows =
        TestCheckpoints.discover(model).checkpoints().get(0).tensors().stream()
            .map(it -> it.name() + " " + it.dtype())
            .toList();
    assertThat(rows)
        .hasSize(9)
        .contains("blk.0.ffn_up.weight uint8", "blk.0.ffn_down.weight float8_e4m3fn");
    assertThat(Rows.formatRows(Rows.of(model, "view=summary", "onError=row"), "passed"))
        .containsExactly("false");
    assertThatThrownBy(() -> Rows.convert(model, root.resolve("output")))
        .hasMessageContaining("GGUF type 222");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(model))
        .hasMessageContaining("GGUF type 222");
  }
}
