package io.tensorckpt.spark.view;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.spark.Queries;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class RelativesTest {
  @TempDir Path directory;

  @Test
  void storedStatsGiveTheRelativesThatTheFilesGive() throws IOException {
    for (int model = 0; model < 6; model++) {
      double[] values = SafetensorsBuilder.generateGaussian(model / 2, 10_000);
      values[0] += 0.1 * model;
      new SafetensorsBuilder()
          .withTensor("w", DType.FLOAT32, Shape.of(100, 100), values)
          .save(directory.resolve("all/" + model + ".safetensors"));
    }
    String stored = directory.resolve("stats").toString();
    Queries.read(directory.resolve("all"), "view=stats", "sketch=256").write().parquet(stored);
    Queries.getSession().read().parquet(stored).createOrReplaceTempView("sketches");
    Dataset<Row> fromRows =
        Queries.getSession()
            .read()
            .format("io.tensorckpt.spark.relatives")
            .option("table", "sketches")
            .load();
    assertThat(Queries.collectLines(fromRows, "*"))
        .containsExactlyInAnyOrderElementsOf(
            Queries.collectLines(Queries.read(directory.resolve("all"), "view=relatives"), "*"));
    assertThat(fromRows.where("relation = 'derived'").count()).isEqualTo(6);
  }
}
