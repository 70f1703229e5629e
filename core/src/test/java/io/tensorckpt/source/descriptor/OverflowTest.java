package io.tensorckpt.source.descriptor;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import net.jqwik.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@Tag("numeric")
class OverflowTest {
  private static double[] cast(DType from, DType to, Overflow rule, double... values)
      throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("w", from, Shape.of(values.length), values)
            .save(Files.createTempDirectory("overflow").resolve("w"));
    try {
      TensorDescriptor stored =
          TestCheckpoints.discover(file).checkpoints().get(0).tensors().get(0);
      return TestCheckpoints.decodeValues(
          TestCheckpoints.loadTensor(
              stored.withData(to, stored.shape(), ConvertedSource.of(stored, to, rule))));
    } finally {
      Files.delete(file);
      Files.delete(file.getParent());
    }
  }

  @ParameterizedTest
  @CsvSource({
    "BFLOAT16, FLOAT16, 65536, 65504",
    "FLOAT32, FLOAT16, 65520, 65504",
    "FLOAT32, BFLOAT16, 3.4e38, 3.3895313892515355e38",
    "FLOAT64, FLOAT32, 1e39, 3.4028234663852886e38",
    "FLOAT16, FLOAT8_E4M3FN, 480, 448",
    "FLOAT32, FLOAT8_E5M2, 61440, 57344",
    "FLOAT32, FLOAT8_E4M3FNUZ, 248, 240"
  })
  void rejectsOrSaturatesOverflowAtAnyIndex(DType from, DType to, double large, double largest)
      throws IOException {
    for (int index : new int[] {0, 7, 2050, 4095}) {
      double[] values = new double[4096];
      values[index] = -large;
      assertThatThrownBy(() -> cast(from, to, Overflow.ERROR, values))
          .hasMessageContainingAll("'w'", "overflow");
      assertThat(Double.isFinite(cast(from, to, Overflow.ALLOW, values)[index])).isFalse();
      values[1] = Double.NaN;
      double[] saturated = cast(from, to, Overflow.SATURATE, values);
      assertThat(saturated[index]).isEqualTo(-largest);
      assertThat(saturated[1]).isNaN();
    }
  }

  @Test
  void infinityAndRoundingAreNotOverflow() throws IOException {
    assertThat(cast(DType.FLOAT32, DType.FLOAT16, Overflow.ERROR, 65519, Double.NEGATIVE_INFINITY))
        .containsExactly(65504, Double.NEGATIVE_INFINITY);
  }
}
