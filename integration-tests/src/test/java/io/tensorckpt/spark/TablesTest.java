package io.tensorckpt.spark;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.getSession;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.TimeoutException;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Tables as input, the columns from paths and files, and planning in tasks. */
class TablesTest {
  private static final int MODEL_BYTES = 1 << 20;
  private static final String IN_TASKS = "parallelPlanningThreshold=1";
  private static final String ON_DRIVER = "parallelPlanningThreshold=100";

  @TempDir Path registry;

  @BeforeEach
  void saveModels() throws IOException {
    for (int i = 0; i < 4; i++) {
      saveModel(i, i);
    }
  }

  @Test
  void tablesAreResolvedOnceAndReadByEachAction() {
    createView("SELECT '%s' AS base, '%s' AS path".formatted(getModel(0), getModel(1)));
    Dataset<Row> paths = createReader("stats").option("pathsTable", "inputs").load();
    Dataset<Row> pairs = createReader("diff").option("pairsTable", "inputs").load();
    createView("SELECT '' AS base, '' AS path WHERE false");
    assertThat(collectLines(paths, "max")).containsExactly("1.0");
    assertThat(collectLines(pairs, "max_abs_diff")).containsExactly("1.0");
    assertThat(createReader("summary").option("pairsTable", "inputs").load().count()).isZero();
    assertThat(createReader("findings").load().count()).isZero();

    createView("SELECT CAST(NULL AS STRING) AS base, 'child' AS path");
    assertThatThrownBy(createReader("diff").option("pairsTable", "inputs").load()::count)
        .hasMessageContaining("without a value in the column base: [child, null]");
  }

  @ParameterizedTest
  @ValueSource(strings = {ON_DRIVER, IN_TASKS})
  void partitionFilterSkipsCorruptFiles(String planning) throws IOException {
    Files.writeString(getModel(0), "not a model");
    Dataset<Row> stats =
        read(registry, "view=stats", "partitionColumns=team,model", planning)
            .where("team = 'odd/1'");
    assertThat(collectLines(stats, "model", "max")).containsExactly("m1 1.0", "m3 3.0");
    assertThat(stats.queryExecution().executedPlan().toString().contains("planned by"))
        .isEqualTo(planning.equals(IN_TASKS));
  }

  @ParameterizedTest
  @ValueSource(strings = {"stats", "summary"})
  void versionChangesWithTheFiles(String view) throws IOException {
    String[] cells = {"checkpoint", "_metadata.size", "_metadata.version"};
    List<String> before = collectLines(read(registry, "view=" + view, ON_DRIVER), cells);
    assertThat(before.get(0)).contains(" " + Files.size(getModel(0)) + " ");
    saveModel(2, 7);
    List<String> after = collectLines(read(registry, "view=" + view, IN_TASKS), cells);
    assertThat(after)
        .hasSize(4)
        .filteredOn(row -> !before.contains(row))
        .singleElement()
        .asString()
        .contains("model=m2");
  }

  @ParameterizedTest
  @ValueSource(strings = {ON_DRIVER, IN_TASKS})
  void missingFilesAreSkippedOnRequest(String planning) throws IOException {
    Dataset<Row> stats;
    getSession().conf().set("spark.sql.files.ignoreMissingFiles", true);
    try {
      assertThat(read(registry.resolve("absent"), "view=stats").count()).isZero();
      stats = read(registry, "view=stats", planning).select("max");
      stats.queryExecution().executedPlan();
    } finally {
      getSession().conf().unset("spark.sql.files.ignoreMissingFiles");
    }
    Files.delete(getModel(1));
    assertThat(stats.collectAsList())
        .extracting(row -> row.getDouble(0))
        .containsExactly(0.0, 2.0, 3.0);
    assertThatThrownBy(read(getModel(1))::count).hasMessageContaining("does not exist");
  }

  @ParameterizedTest
  @ValueSource(strings = {ON_DRIVER, IN_TASKS})
  void joinReadsOnlyTheMatchingModel(String planning) throws TimeoutException {
    Dataset<Row> selected =
        getSession()
            .range(4)
            .where("id = 3")
            .selectExpr(
                "replace('file:%s', '=m3', concat('=m', id)) AS checkpoint".formatted(getModel(3)));
    Dataset<Row> joined =
        read(registry, "view=stats", planning).join(selected.hint("broadcast"), "checkpoint");
    assertThat(
            Queries.measureBytesRead(
                () -> assertThat(collectLines(joined, "max")).containsExactly("3.0")))
        .isEqualTo(MODEL_BYTES);
  }

  private static DataFrameReader createReader(String view) {
    return getSession().read().format("tensorckpt").option("view", view);
  }

  private static void createView(String query) {
    getSession().sql(query).createOrReplaceTempView("inputs");
  }

  private Path getModel(int index) {
    return registry.resolve(
        "team="
            + (index % 2 == 0 ? "even" : "odd%2F1")
            + "/model=m"
            + index
            + "/model.safetensors");
  }

  private void saveModel(int index, double value) throws IOException {
    new SafetensorsBuilder()
        .withTensor("w", DType.FLOAT32, Shape.of(MODEL_BYTES / Float.BYTES), value)
        .save(getModel(index));
  }
}
