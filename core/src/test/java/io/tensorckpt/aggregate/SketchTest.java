package io.tensorckpt.aggregate;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SketchTest {
  @TempDir Path directory;

  private double[] computeSketch(String name, DType dtype, double[] values, int length)
      throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("w", dtype, Shape.of(values.length), values)
            .save(directory.resolve(name + ".safetensors"));
    return Rows.of(file, "view=stats", "sketch=" + length).get(0).getList("sketch").stream()
        .mapToDouble(value -> (Double) value)
        .toArray();
  }

  /** Users store sketches. If this fails, fix the code and do not update the fixture. */
  @Test
  void versionOneMatchesStoredValues() throws IOException {
    Path stored = Path.of("src/test/resources/stored/sketch-1.txt");
    double[] values = IntStream.range(0, 100_000).mapToDouble(i -> i * 7919 % 251 - 125).toArray();
    for (DType dtype : List.of(DType.BFLOAT16, DType.FLOAT32, DType.INT8)) {
      assertThat(Arrays.toString(computeSketch("counted", dtype, values, 24)))
          .isEqualTo(Files.readString(stored).strip());
    }
  }

  @Test
  void sketchNormEstimatesTensorNorm() throws IOException {
    double squaredErrors = 0;
    for (int seed = 0; seed < 40; seed++) {
      // Odd seeds give a constant tensor, which a sum without random signs would get wrong.
      double[] change =
          seed % 2 == 0
              ? SafetensorsBuilder.generateGaussian(seed, 9000)
              : DoubleStream.generate(() -> 0.5).limit(3000 + 97L * seed).toArray();
      double estimate = computeNorm(computeSketch("change", DType.FLOAT32, change, 256));
      squaredErrors += Math.pow(estimate / computeNorm(change) - 1, 2);
    }
    assertThat(Math.sqrt(squaredErrors / 40)).isLessThan(1.3 / Math.sqrt(2 * 256));
  }

  private static double computeNorm(double[] values) {
    return Math.sqrt(Arrays.stream(values).map(value -> value * value).sum());
  }
}
