package io.tensorckpt.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.exec.Task;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.report.Reports;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Threads, Spark's tasks and a DataFrame run the same code, and must give the same rows. */
class ExecutorsTest {
  private static final Path SAMPLES = Path.of("../samples");

  @ParameterizedTest
  @EnumSource
  void everyViewGivesIdenticalRows(ViewType view) {
    String[] options = {
      "view=" + view,
      "onError=row",
      "chunkBytes=1k",
      "quantiles=0.5",
      "histogram=4",
      "sha256=true",
      "singularValues=2",
      "spectrum=true",
      "quantizationError=int4,nf4",
      "maxPartitionBytes=50k",
      view == ViewType.FINDINGS ? "consecutive=false" : "base=" + SAMPLES.resolve("base")
    };
    Dataset<Row> frame = Queries.read(SAMPLES, options);
    List<String> onThreads = collectLines(Rows.ENGINE, Rows.parseOptions(options));
    Engine spark =
        new Engine(
            new SparkExecutor(Queries.getSession(), Map.of()),
            SparkExecutor.getSessionDefaults(Queries.getSession()));
    assertThat(onThreads).isNotEmpty().isEqualTo(collectLines(spark, Rows.parseOptions(options)));
    assertThat(frame.collectAsList())
        .map(row -> formatRow(Arrays.stream(Reports.toJavaValues(row))))
        .isEqualTo(onThreads);
  }

  @Test
  void splitTensorHasSameStatisticsAsUnsplit(@TempDir Path directory) throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("w", DType.FLOAT32, Shape.of(70_000_000), 1, -2, 3)
            .save(directory.resolve("w.safetensors"));
    String[] options = {"view=stats", "quantiles=0,0.5,1", "histogram=2", "histogramRange=-4,4"};
    assertThat(
            Queries.collectLines(
                Queries.read(file, options),
                "quantiles[0]",
                "quantiles[2]",
                "histogram[0]",
                "histogram[1]",
                "zeros"))
        .containsExactly("-2.0 3.0 1 69999999 69999997");
  }

  @Test
  void readAheadThreadsSeeTheTaskContext() {
    Queries.getSession().sparkContext().setLocalProperty("credential", "secret");
    Task<List<String>> task =
        scope ->
            scope
                .access()
                .threads()
                .map(2, List.of(1, 2), item -> TaskContext.get().getLocalProperty("credential"));
    List<String> seen = new ArrayList<>();
    new SparkExecutor(Queries.getSession(), Map.of()).run(List.of(task), seen::addAll);
    assertThat(seen).containsExactly("secret", "secret");
  }

  private static List<String> collectLines(Engine engine, Map<String, String> options) {
    PlannedQuery<?> rows = engine.query(List.of(SAMPLES.toString()), options, column -> true);
    List<String> lines = new ArrayList<>();
    rows.forEach(row -> lines.add(formatRow(rows.columns().stream().map(row::get))));
    return lines;
  }

  private static String formatRow(Stream<Object> cells) {
    return cells
        .map(cell ->
            cell instanceof byte[] bytes
                ? Arrays.toString(bytes)
                : cell instanceof java.sql.Timestamp time ? time.toInstant() : cell)
        .map(String::valueOf)
        .collect(Collectors.joining(" "));
  }
}
