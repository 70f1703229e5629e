package io.tensorckpt.spark.view;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DiffViewTest {
  @TempDir Path directory;

  @Test
  void givesEveryStatus() throws IOException {
    Path base =
        SafetensorsBuilder.ofNames("same", "near", "far", "dead", "grown", "bent", "gone")
            .save(directory.resolve("base.pt"));
    Path tuned =
        new SafetensorsBuilder()
            .withTensor("same", DType.INT8, Shape.of(2), 1, 2)
            .withTensor("near", 1, 2.125)
            .withTensor("far", 4, 6)
            .withTensor("dead", 1, Double.NaN)
            .withTensor("grown", 1, 3, 9)
            .withTensor("bent", DType.FLOAT32, Shape.of(1, 2), 1, 2)
            .withTensor("new", 1)
            .save(directory.resolve("tuned.pt"));
    Dataset<Row> diff = read(tuned, "view=diff", "base=" + base, "rtol=0.1");
    assertThat(
            collectLines(
                diff, "name", "status", "changed", "exceeding", "nonfinite", "round(l2_diff, 5)"))
        .containsExactly(
            "same equal 0 0 0 0.0",
            "near close 1 0 0 0.125",
            "far changed 2 2 0 5.0",
            "dead changed 1 1 1 Infinity",
            "grown resized 1 1 0 1.0",
            "bent reshaped null null null null",
            "new added null null null null",
            "gone removed null null null null");
  }

  @Test
  void eachSideHasItsOwnChangesAndScalesAreFolded() throws IOException {
    Path base = SafetensorsBuilder.ofNames("module.w").save(directory.resolve("base.pt"));
    Path quantized =
        new SafetensorsBuilder()
            .withTensor("w", DType.INT8, Shape.of(2), 2, 4)
            .withTensor("w_scale", 0.5)
            .save(directory.resolve("int8.pt"));
    Dataset<Row> diff = read(quantized, "view=diff", "base=" + base, "base.remap=^module\\. =>");
    assertThat(collectLines(diff, "name", "status", "base_stored_name"))
        .containsExactly("w equal module.w");
  }

  @Test
  void aFilterDoesNotChangeThePairs() throws IOException {
    for (int step = 1; step <= 3; step++) {
      new SafetensorsBuilder()
          .withTensor("w", step * step)
          .save(directory.resolve("step-" + step + ".pt"));
    }
    SafetensorsBuilder.ofNames("state").save(directory.resolve("optimizer.pt"));
    Dataset<Row> run = read(directory, "view=diff", "consecutive=true");
    assertThat(collectLines(run, "step", "status", "max_abs_diff"))
        .containsExactly("2 changed 3.0", "3 changed 5.0", "null unpaired null");
    assertThat(collectLines(run.where("checkpoint LIKE '%3.pt'"), "max_abs_diff"))
        .containsExactly("5.0");
    Dataset<Row> againstFirst =
        read(directory, "view=diff", "base=" + directory.resolve("step-1.pt"));
    assertThat(collectLines(againstFirst.where("checkpoint LIKE '%optimizer.pt'"), "status"))
        .containsExactly("unpaired");
  }

  @Test
  void aDamagedSideIsAnErrorRow() throws IOException {
    Path base =
        SafetensorsBuilder.truncateLastByte(
            SafetensorsBuilder.ofNames("w").save(directory.resolve("base.pt")));
    Path tuned = SafetensorsBuilder.ofNames("w").save(directory.resolve("tuned.pt"));
    Dataset<Row> diff = read(tuned, "view=diff", "base=" + base, "onError=row");
    assertThat(collectLines(diff, "status", "error LIKE '%base.pt%truncated%'"))
        .containsExactly("error true");
  }
}
