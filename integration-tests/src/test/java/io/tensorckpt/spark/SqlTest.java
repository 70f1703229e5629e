package io.tensorckpt.spark;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.status.api.v1.JobData;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The SQL syntax for paths, and what a query shows in the UI. */
class SqlTest {
  @TempDir Path directory;

  @BeforeEach
  void saveModels() throws IOException {
    new SafetensorsBuilder()
        .withTensor("w", 1, 2)
        .withTensor("b", 5)
        .save(directory.resolve("old/model.safetensors"));
    new SafetensorsBuilder()
        .withTensor("w", 1, 3)
        .withTensor("b", 5)
        .save(directory.resolve("new/model.safetensors"));
  }

  private Dataset<Row> runSql(String query) {
    return Queries.getSession().sql(query.replace("$", directory.toString()));
  }

  @Test
  void tableFunctionTakesAViewAPathAndOptions() {
    runSql(
        "CREATE OR REPLACE TEMPORARY VIEW changes AS SELECT * FROM tensorckpt('diff', '$/new', map('base', '$/old'))");
    assertThat(collectLines(runSql("SELECT * FROM changes"), "name", "status"))
        .containsExactlyInAnyOrder("w changed", "b equal");
    assertThat(
            runSql("SELECT * FROM tensorckpt('stats', '$' || '/old', map('sha256', true))")
                .columns())
        .contains("sha256");
    assertThatThrownBy(() -> runSql("SELECT * FROM tensorckpt('stats', 1)"))
        .hasMessageContaining("call tensorckpt(view, path");
  }

  @Test
  void withClauseMayChangeTheColumns() {
    Dataset<Row> rows =
        runSql(
            """
            WITH changes AS (SELECT * FROM tensorckpt.diff.`$/new` WITH (base = '$/old', 'fs.s3a.secret.key' = 'k3y'))
            SELECT s.name, size(s.histogram) AS bin_count FROM tensorckpt.stats.`$/new` WITH (histogram = 4) s
            WHERE s.name IN (SELECT name FROM changes WHERE status = 'changed')
              AND EXISTS (SELECT sha256 FROM tensorckpt.stats.`$/old` WITH (sha256 = true))
            """);
    assertThat(collectLines(rows, "name", "bin_count")).containsExactly("w 4");
    assertThat(rows.queryExecution().optimizedPlan().toString()).doesNotContain("k3y");
  }

  @Test
  void scanReportsItsMetrics() throws Exception {
    Map<String, String> metrics =
        Queries.measureSqlMetrics(() ->
            read(directory, "view=stats")
                .where("checkpoint LIKE '%/new/%' AND name = 'w'")
                .collect());
    assertThat(metrics)
        .containsEntry("checkpoints", "1")
        .containsEntry("checkpoint files", "1")
        .containsEntry("files listed", "2")
        .containsEntry("files pruned", "1")
        .containsEntry("tensors pruned", "1")
        .containsEntry("remote read requests", "0");
    assertThat(metrics.get("planning time")).endsWith(" ms");
  }

  @Test
  void jobsBeforeTheTasksAreNamedAndCounted() throws Exception {
    new SafetensorsBuilder()
        .withTensor("w", DType.FLOAT32, Shape.of(1000, 1000), new double[1_000_000])
        .save(directory.resolve("large/model.safetensors"));
    Map<String, String> metrics =
        Queries.measureSqlMetrics(
            () -> read(directory.resolve("large"), "view=findings").collect());
    assertThat(metrics.get("bytes read")).matches("4\\.[01]\\d? MB");
    Object store = Queries.getSession().sparkContext().statusStore();
    assertThat(ScalaLists.<JobData>toJava(MethodUtils.invokeMethod(store, "jobsList", List.of())))
        .extracting(JobData::name)
        .contains("tensorckpt: scan tensors");
  }
}
