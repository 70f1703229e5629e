package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class AxisTest {
  @TempDir Path directory;

  @Test
  void eachIndexHasTheStatisticsOfItsSlice() throws IOException {
    Random random = new Random(1);
    List<Shape> shapes =
        new ArrayList<>(List.of(Shape.of(70_000, 3), Shape.of(2, 3, 70_000), Shape.of(1500, 1500)));
    for (int i = 0; i < 12; i++) {
      shapes.add(Shape.of(random.longs(2 + i % 3, 1, 9).toArray()));
    }
    for (Shape shape : shapes) {
      double[] values = random.ints(shape.numel(), -9, 10).asDoubleStream().toArray();
      double[] base = Arrays.stream(values).map(value -> value + random.nextInt(2)).toArray();
      DType dtype = List.of(DType.FLOAT32, DType.BFLOAT16, DType.INT64).get(random.nextInt(3));
      Path loadedFile =
          new SafetensorsBuilder()
              .withTensor("w", dtype, shape, values)
              .save(directory.resolve("loaded.safetensors"));
      Path baseFile =
          new SafetensorsBuilder()
              .withTensor("w", DType.FLOAT32, shape, base)
              .save(directory.resolve("base.safetensors"));
      for (int axis = 0; axis < shape.rank(); axis++) {
        int length = (int) shape.dim(axis);
        double[] squares = new double[length];
        long[] changed = new long[length];
        for (int i = 0; i < values.length; i++) {
          int index = (int) (i / shape.stride(axis) % length);
          squares[index] += values[i] * values[i];
          changed[index] += values[i] == base[i] ? 0 : 1;
        }
        List<ViewRow> stats = Rows.of(loadedFile, "view=stats", "axis=" + axis);
        assertThat(stats.stream().mapToLong(row -> row.getLong("index")).toArray())
            .isEqualTo(LongStream.range(0, length).toArray());
        assertThat(
                IntStream.range(0, length)
                    .mapToDouble(
                        i -> Math.abs(stats.get(i).getDouble("l2_norm") - Math.sqrt(squares[i])))
                    .max()
                    .orElseThrow())
            .isLessThan(1e-3);
        assertThat(stats.get(0).getLong("numel")).isEqualTo(shape.numel() / length);
        assertThat(
                Rows.of(
                        loadedFile,
                        "view=diff",
                        "base=" + baseFile,
                        "axis=" + (axis - shape.rank()))
                    .stream()
                    .mapToLong(row -> row.getLong("changed"))
                    .toArray())
            .isEqualTo(changed);
      }
    }
  }

  @Test
  void vectorsStayWholeAndNewTokensAreAdded() throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("bias", 1, 2)
            .withTensor("words", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4)
            .save(directory.resolve("base.safetensors"));
    Path grown =
        new SafetensorsBuilder()
            .withTensor("bias", 1, 2)
            .withTensor("words", DType.FLOAT32, Shape.of(3, 2), 1, 2, 3, 5, 6, 7)
            .save(directory.resolve("grown.safetensors"));
    assertThat(
            Rows.formatRows(
                Rows.of(grown, "view=diff", "base=" + base, "axis=0"), "name", "index", "status"))
        .containsExactly("bias null equal", "words 0 equal", "words 1 changed", "words 2 added");
    assertThatThrownBy(() -> Rows.of(grown, "view=stats", "axis=0", "histogram=4"))
        .hasMessageContaining("axis");
  }
}
