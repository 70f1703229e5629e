package io.tensorckpt.transform.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.DoubleStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Codes with plain scales are decoded if their layout is unambiguous, and marked undecoded
 * otherwise.
 */
class ScalesTest {
  @TempDir Path directory;

  private Path saveModel(
      String name,
      String config,
      DType dtype,
      Shape shape,
      String scale,
      Shape scales,
      double first)
      throws IOException {
    double[] codes = new double[(int) shape.numel()];
    Arrays.fill(codes, 2);
    double[] factors =
        DoubleStream.iterate(first, last -> last + 1).limit(scales.numel()).toArray();
    Path file =
        new SafetensorsBuilder()
            .withTensor("up.weight", dtype, shape, codes)
            .withTensor("up." + scale, DType.FLOAT32, scales, factors)
            .save(directory.resolve(name + "/model.safetensors"));
    if (!config.isEmpty()) {
      Files.writeString(
          file.resolveSibling("config.json"),
          "{\"quantization_config\": {" + config.replace('\'', '"') + "}}");
    }
    return file.getParent();
  }

  private static Shape parseShape(String dims) {
    return Shape.of(Stream.of(dims.split("x", -1)).mapToLong(Long::parseLong).toArray());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          "'quant_method': 'fp8', 'weight_block_size': [64, 64]" | 200x200 | weight_scale_inv | 4x4 | 63 | 1 | 64 | 2
          "'quant_method': 'fp8', 'weight_block_size': [1, 128]" | 2x960 | scale | 2x8 | 127 | 1 | 128 | 2
          "'quant_method': 'modelopt'" | 256x256 | weight_scale | 2x1x2x1 | 127 | 1 | 32768 | 3
          "'quant_method': 'fbgemm_fp8'" | 4x4 | weight_scale | 4 | 3 | 1 | 4 | 2
          "" | 3x4 | qscale_weight | 4 | 1 | 2 | 4 | 1
          "" | 4x4 | scale_weight | 1 | 0 | 1 | 15 | 1
          """)
  void decodesDeclaredOrUnambiguousBlocks(
      String config,
      String codes,
      String scale,
      String scales,
      int firstIndex,
      double firstScale,
      int other,
      double secondScale)
      throws IOException {
    Path model =
        saveModel(
            "a", config, DType.FLOAT8_E4M3FN, parseShape(codes), scale, parseShape(scales), 1);
    Rows.convert(model, directory.resolve("out"), "cast=float32");
    Map<String, Tensor> written = TestCheckpoints.loadTensors(directory.resolve("out"));
    assertThat(written).containsOnlyKeys("up.weight");
    double[] values = TestCheckpoints.decodeValues(written.get("up.weight"));
    assertThat(List.of(values[firstIndex], values[other]))
        .containsExactly(2 * firstScale, 2 * secondScale);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          "" | float8_e4m3fn | 200x200 | weight_scale_inv | 4x4 | block size
          "" | int8 | 4x4 | weight_scale | 4 | axis of scales
          "" | uint8 | 4x4 | weight_scale | 1 | unknown scheme
          "" | int8 | 4x4 | weight_scales | 4x1 | unknown scheme
          "'quant_method': 'w4afp8'" | int8 | 8x128 | weight_scale_inv | 8x2 | w4afp8
          "'quant_method': 'fp8', 'weight_block_size': [128, 128]" | float8_e4m3fn | 256x256 | weight_scale_inv | 4x4 | contradict
          "'quant_method': " | int8 | 4x4 | weight_scale | 1 | invalid JSON
          """)
  void ambiguousScaleLayoutIsUndecoded(
      String config, String dtype, String codes, String scale, String scales, String reason)
      throws IOException {
    Path model =
        saveModel("a", config, DType.parse(dtype), parseShape(codes), scale, parseShape(scales), 1);
    Path rescaled =
        saveModel("b", config, DType.parse(dtype), parseShape(codes), scale, parseShape(scales), 5);
    Path base =
        new SafetensorsBuilder()
            .withTensor("up.weight", DType.FLOAT32, parseShape(codes), 1)
            .save(directory.resolve("base.safetensors"));
    for (Path other : List.of(base, rescaled)) {
      ViewRow row = Rows.of(model, "view=diff", "base=" + other).get(0);
      assertThat(Rows.formatRows(List.of(row), "status", "rel_l2", "changed"))
          .containsExactly("undecoded null null");
      assertThat(row.getString("note")).contains(reason);
    }
    assertThat(Rows.formatRows(Rows.of(model, "view=diff", "base=" + model), "status"))
        .containsOnly("equal");
    for (String option : List.of("cast=float16", "dequantize=true")) {
      assertThatThrownBy(() -> Rows.convert(model, directory.resolve("out"), option))
          .hasMessageContainingAll("up.weight", reason);
    }
  }

  @ParameterizedTest
  @CsvSource(
      quoteCharacter = '"',
      value = {"'symmetric': false, weight_zero_point", "'actorder': 'group', weight_g_idx"})
  void rejectsMissingDeclaredCompanion(String setting, String companion) throws IOException {
    String config =
        "'quant_method': 'compressed-tensors', 'format': 'int-quantized', 'config_groups': {'a': {'targets': ['Linear'], 'weights': {'strategy': 'group', 'group_size': 2, "
            + setting
            + "}}}";
    Path model =
        saveModel("a", config, DType.INT8, parseShape("2x4"), "weight_scale", parseShape("2x2"), 1);

    assertThatThrownBy(() -> Rows.convert(model, directory.resolve("out"), "dequantize=true"))
        .hasMessageContaining("'" + companion + "' is missing");
  }

  @Test
  void castThatExcludesCodesKeepsScales() throws IOException {
    Path model =
        saveModel("a", "", DType.FLOAT8_E4M3FN, Shape.of(2, 2), "weight_scale", Shape.of(1), 1);
    assertThat(Rows.formatRows(Rows.of(model, "cast=float16", "castExclude=weight$"), "dtype"))
        .containsExactly("float8_e4m3fn", "float32");
    assertThatThrownBy(() -> Rows.of(model, "cast=float16", "dequantize=false"))
        .hasMessageContaining("must decode");
  }
}
