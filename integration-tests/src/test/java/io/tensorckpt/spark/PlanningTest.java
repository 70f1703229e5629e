package io.tensorckpt.spark;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.measureBytesRead;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.scan.MemoryLimiter;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.plans.logical.Statistics;
import org.apache.spark.sql.execution.ExplainMode;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A query reads no more than it needs. */
class PlanningTest {
  private static final long MEGABYTE = 1 << 20;

  @TempDir Path directory;

  @BeforeEach
  void saveModel() throws IOException {
    new SafetensorsBuilder()
        .withTensor("bias", DType.UINT8, Shape.of(3), 1, 2, 255)
        .withTensor("matrix", DType.UINT8, Shape.of(1024, 1024), 7)
        .withTensor("huge", DType.UINT8, Shape.of(3L << 30))
        .save(directory.resolve("model.safetensors"));
  }

  @Test
  void loadOpensNothing() {
    Dataset<Row> rows = read(directory.resolve("absent"));
    assertThat(rows.columns())
        .containsExactly(
            "name", "dtype", "shape", "numel", "nbytes", "data", "checkpoint", "file", "tied_to");
    assertThatThrownBy(rows::collectAsList).hasMessageContaining("absent: the path does not exist");
  }

  @Test
  void metadataColumnsReadNoValues() throws TimeoutException {
    assertThat(
            measureBytesRead(
                () -> assertThat(collectLines(read(directory), "nbytes")).contains("3221225472")))
        .isZero();
    assertThat(measureBytesRead(() -> collectLines(read(directory, "view=stats"), "name")))
        .isZero();
  }

  @Test
  void findingsAndRelativesReadOnlyWhenTheyRun(@TempDir Path models) throws Exception {
    for (String name : List.of("a", "b")) {
      new SafetensorsBuilder()
          .withTensor("w", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, Double.NaN)
          .save(models.resolve(name + "/model.safetensors"));
    }
    for (String view : List.of("view=findings", "view=relatives")) {
      Dataset<Row> rows = read(models, view);
      assertThat(
              measureBytesRead(
                  () -> assertThat(explainQuery(rows)).contains("when the query runs")))
          .isZero();
      assertThat(measureBytesRead(() -> assertThat(rows.collectAsList()).hasSize(2))).isEqualTo(32);
      assertThat(rows.count()).isEqualTo(2);
    }
    assertThat(
            measureBytesRead(
                read(models, "view=findings").where("checkpoint LIKE '%/a/%'")::collectAsList))
        .isEqualTo(16);
  }

  @Test
  void metadataFiltersArePushedDown() throws TimeoutException {
    Dataset<Row> rows = read(directory).where("name RLIKE '^(m|h)' AND size(shape) = 2");
    assertThat(explainQuery(rows)).contains("1 rows, 1.0 MB to read", "RLIKE");
    Statistics statistics = rows.queryExecution().optimizedPlan().collectLeaves().head().stats();

    assertThat(statistics.sizeInBytes().longValue()).isBetween(MEGABYTE, MEGABYTE + 1024);
    assertThat(measureBytesRead(rows::collectAsList)).isEqualTo(MEGABYTE);
  }

  @Test
  void aLimitCutsThePlanButNotBeforeALaterFilter() {
    assertThat(explainQuery(read(directory).limit(1))).contains("1 rows, 3 B to read");
    assertThat(
            collectLines(
                read(directory, "view=stats").where("numel < 1e9 AND max = 7").limit(1), "name"))
        .containsExactly("matrix");
  }

  @Test
  void showPreviewsOnlyWhatItPrints() throws TimeoutException {
    Dataset<Row> rows = read(directory).orderBy("name");
    long bytes =
        measureBytesRead(() ->
            assertThat(Queries.formatShow(rows, 20, 0, false))
                .contains("[01 02 FF]", "[07" + " 00".repeat(15) + " ...]", "huge"));
    assertThat(bytes).isLessThan(100);
    Dataset<Row> used = read(directory).where("name = 'matrix'").selectExpr("data", "length(data)");
    assertThat(Queries.formatShow(used, 20, 0, false)).contains("...]|1048576");
  }

  @Test
  void showTruncatesCachedTensors() {
    Dataset<Row> cached = read(directory).where("name = 'matrix'").cache();
    try {
      assertThat(Queries.formatShow(cached, 20, 0, false).length()).isLessThan(5000);
      assertThat(cached.first().<byte[]>getAs("data")).hasSize(1 << 20);
    } finally {
      cached.unpersist();
    }
  }

  @Test
  void scansThatDifferInAFilterOrALimitAreNotReusedForEachOther() {
    Dataset<Row> rows = read(directory);
    Dataset<Row> counts =
        Stream.of(rows.where("name RLIKE 'b'"), rows.where("name RLIKE 'a'"), rows.limit(1), rows)
            .map(some -> some.groupBy().count())
            .reduce(Dataset::union)
            .orElseThrow();
    assertThat(collectLines(counts, "count")).containsExactly("1", "2", "1", "3");
  }

  @Test
  void aTensorTooLargeForACellPointsToChunks() {
    assertThatThrownBy(read(directory)::collectAsList).hasMessageContainingAll("'huge'", "chunks");
    Dataset<Row> last =
        read(directory, "view=chunks", "chunkBytes=1m").where("offset >= 3071 * 1048576L");
    assertThat(collectLines(last, "name", "length(data)", "tensor_shape[0]"))
        .containsExactly("huge 1048576 3221225472");
  }

  @Test
  void serializesReadsNearMemoryLimit(@TempDir Path large) throws IOException {
    Shape cell = Shape.of(MemoryLimiter.MAX_CELL_BYTES * 9 / 10);
    new SafetensorsBuilder()
        .withTensor("a", DType.UINT8, cell)
        .withTensor("b", DType.UINT8, cell)
        .save(large.resolve("m.safetensors"));
    assertThat(collectLines(read(large), "length(data)"))
        .containsExactly("" + cell.numel(), "" + cell.numel());
  }

  @Test
  void smallTensorsShareATaskUnlessToldNotTo() {
    assertThat(read(directory).where("numel < 1e9").rdd().getNumPartitions()).isEqualTo(1);
    assertThat(read(directory, "maxPartitionBytes=0").rdd().getNumPartitions()).isEqualTo(3);
  }

  @Test
  void checkpointsThatAreNotChosenAreNotOpened() throws IOException {
    Path bad = Files.writeString(directory.resolve("bad.pt"), "");
    Files.setLastModifiedTime(bad, FileTime.fromMillis(0));
    assertThat(collectLines(read(directory).where("checkpoint NOT LIKE '%bad.pt'"), "name"))
        .hasSize(3);
    assertThat(collectLines(read(directory, "pathGlobFilter=*.safetensors"), "name")).hasSize(3);
    assertThat(collectLines(read(directory, "modifiedAfter=2000-01-01"), "name")).hasSize(3);
    assertThat(collectLines(read(directory, "modifiedBefore=2000-01-01", "view=files"), "status"))
        .containsExactly("error");
  }

  @Test
  void sqlReadsAPath() {
    assertThat(collectLines(read(directory, "parallelDiscoveryThreshold=0"), "name")).hasSize(3);
    String table = "tensorckpt.stats.`" + directory + "`";
    assertThat(
            collectLines(
                Queries.getSession().sql("SELECT * FROM " + table + " WHERE name = 'bias'"), "max"))
        .containsExactly("255.0");
  }

  private static String explainQuery(Dataset<Row> rows) {
    return rows.queryExecution().explainString(ExplainMode.fromString("formatted"));
  }
}
