package io.tensorckpt.format.onnx;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.Rows;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class QuantizationResolverTest {
  private static final int FLOAT = 1;
  private static final int INT8 = 3;

  @TempDir Path directory;

  /** Saves the codes [[1, 2], [3, 4]] with a zero point of 1 for each scale. */
  private Path saveModel(ProtoBuilder node, String codes, float... scales) throws IOException {
    ProtoBuilder scale = ProtoBuilder.newTensor("w_scale", FLOAT, scales.length);
    ProtoBuilder zeroPoint = ProtoBuilder.newTensor("w_zero_point", INT8, scales.length);
    for (float value : scales) {
      scale.addFloat(4, value);
      zeroPoint.addVarint(5, 1);
    }
    return new ProtoBuilder()
        .addMessage(
            5,
            ProtoBuilder.newTensor(codes, INT8, 2)
                .addVarint(1, 2)
                .addBytes(9, new byte[] {1, 2, 3, 4}))
        .addMessage(5, scale)
        .addMessage(5, zeroPoint)
        .addMessage(1, node)
        .saveModel(directory.resolve("model.onnx"));
  }

  private static List<String> listMeans(Path model) {
    return Rows.formatRows(Rows.of(model, "view=stats", "dequantize=true"), "name", "mean");
  }

  @ParameterizedTest
  @CsvSource({"0, 12.75", "1, 10.5", "-1, 10.5"})
  void decodesAlongTheDeclaredAxis(long axis, double mean) throws IOException {
    ProtoBuilder node =
        ProtoBuilder.newNode("DequantizeLinear", "", "y", "codes", "w_scale", "w_zero_point")
            .addMessage(5, new ProtoBuilder().addString(1, "axis").addVarint(3, axis));
    assertThat(listMeans(saveModel(node, "codes", 1, 10))).containsExactly("codes " + mean);
  }

  @Test
  void findsTheScaleOfAnIntegerProductByName() throws IOException {
    ProtoBuilder node =
        ProtoBuilder.newNode("MatMulInteger", "", "y", "x", "w_quantized", "", "w_zero_point");
    assertThat(listMeans(saveModel(node, "w_quantized", 1, 10)))
        .containsExactly("w_quantized 10.5");
  }

  @Test
  void auditFailsIfAScaleOverflows() throws IOException {
    ProtoBuilder node = ProtoBuilder.newNode("Gather", "", "y", "w_quantized", "x");
    Path model = saveModel(node, "w_quantized", Float.MAX_VALUE);
    assertThat(Rows.formatRows(Rows.of(model, "view=findings"), "name", "kind"))
        .contains("w_quantized nonfinite");
  }

  @Test
  void unsupportedOperatorMakesTheAuditIncomplete() throws IOException {
    ProtoBuilder node = ProtoBuilder.newNode("MatMulNBits", "", "y", "x", "packed", "w_scale");
    assertThat(Rows.formatRows(Rows.of(saveModel(node, "packed", 1), "view=summary"), "verdict"))
        .containsExactly("incomplete");
  }
}
