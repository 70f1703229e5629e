package io.tensorckpt.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.spark.internal.Scheduling;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.ExplainMode;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** With every hook into Spark's internals off, all still works on public API. */
class FallbacksTest {
  @TempDir Path directory;
  private SparkSession session;
  private Path model;

  @BeforeEach
  void turnHooksOff() throws IOException {
    System.setProperty(
        SparkInternalApi.DISABLED_PROPERTY, Arrays.toString(SparkInternalApi.values()));
    session = Queries.getSession().newSession();
    SparkSession.setActiveSession(session);
    model =
        new SafetensorsBuilder()
            .withTensor("a", 3, 4)
            .withTensor("ab", 1)
            .withTensor("c", 1, 2, 3)
            .save(directory.resolve("in/model.safetensors"));
  }

  @AfterEach
  void turnHooksOn() {
    System.clearProperty(SparkInternalApi.DISABLED_PROPERTY);
    SparkSession.clearActiveSession();
  }

  private Dataset<Row> load(Path path) {
    return session.read().format("tensorckpt").load(path.toString());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          name = 'a' | 1 | 1
          name LIKE 'a%' AND numel > 1 | 1 | 1
          NOT (name IN ('a', 'c') OR numel >= 3) | 1 | 1
          name LIKE '%b' OR name > 'b' | 2 | 2
          name RLIKE 'b' | 3 | 1
          dtype IS NULL | 0 | 0
          """)
  void filtersStillPrune(String condition, int planned, int passing) {
    Dataset<Row> rows = load(model).where(condition);
    assertThat(rows.queryExecution().explainString(ExplainMode.fromString("formatted")))
        .contains(": " + planned + " rows");
    assertThat(rows.count()).isEqualTo(passing);
  }

  @Test
  void showPrintsWholeCellsAndFunctionsComeFromTheCatalog() {
    Dataset<Row> rows = load(model).where("name = 'a'");
    assertThat(Queries.formatShow(rows, 1, 0, false)).contains("[00 00 40 40 00 00 80 40]");
    assertThat(session.catalog().functionExists("tensor_values")).isFalse();
    assertThat(
            Queries.collectLines(
                rows,
                "tensorckpt.tensor_values(tensorckpt.tensor_add(struct(*), struct(*), 2))[1]"))
        .containsExactly("12.0");
  }

  @Test
  void anOverwriteIsStillRightAndLeavesNoStaleCache() {
    Path out = directory.resolve("out");
    load(model).write().format("tensorckpt").save(out.toString());
    assertThat(load(out).cache().count()).isEqualTo(3);
    load(model).limit(1).write().format("tensorckpt").mode("overwrite").save(out.toString());
    assertThat(Queries.collectLines(load(out), "name")).containsExactly("a");
  }

  @Test
  void tasksRunAnywhereWithTheSessionsHadoopSettings() {
    session
        .conf()
        .set(CustomSchemeFileSystem.IMPLEMENTATION_KEY, CustomSchemeFileSystem.class.getName());
    assertThat(
            session
                .read()
                .format("tensorckpt")
                .option("view", "stats")
                .load("other:" + model)
                .where("max = 4")
                .count())
        .isEqualTo(1);
    JavaSparkContext context = JavaSparkContext.fromSparkContext(session.sparkContext());
    assertThat(
            Scheduling.parallelizeWithLocality(context, List.of(7), List.of(List.of("host")))
                .collect())
        .containsExactly(7);
    assertThat(Scheduling.getTempDirectory()).isEqualTo(System.getProperty("java.io.tmpdir"));
  }
}
