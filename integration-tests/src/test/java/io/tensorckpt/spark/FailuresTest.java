package io.tensorckpt.spark;

import static io.tensorckpt.spark.Queries.collectLines;
import static io.tensorckpt.spark.Queries.read;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.util.TaskCompletionListener;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FailuresTest {
  private static final String IGNORE = "spark.sql.files.ignoreCorruptFiles";
  private static final BlockingQueue<String> FIGURES = new LinkedBlockingQueue<>();

  @TempDir Path directory;

  @Test
  void onErrorSelectsFailRowOrDrop() throws IOException {
    Path bad =
        SafetensorsBuilder.truncateLastByte(
            SafetensorsBuilder.ofNames("a").save(directory.resolve("bad.pt")));
    SafetensorsBuilder.ofNames("b").save(directory.resolve("good.pt"));
    assertThatThrownBy(read(directory)::collectAsList)
        .hasMessageContainingAll(bad.toString(), "truncated");
    assertThat(
            collectLines(
                read(directory, "view=stats", "onError=row"),
                "name",
                "max",
                "error RLIKE 'truncated'"))
        .containsExactly("null null true", "b 2.0 null");
    assertThat(collectLines(read(directory, "ignoreCorruptFiles=true").limit(1), "name"))
        .containsExactly("b");
    SparkSession notTheActiveOne = Queries.getSession().newSession();
    notTheActiveOne.conf().set(IGNORE, true);
    DataFrameReader lenient = notTheActiveOne.read().format("tensorckpt");
    assertThat(collectLines(lenient.load(directory.toString()), "name")).containsExactly("b");
    assertThatThrownBy(lenient.option("onError", "fail").load(directory.toString())::collectAsList)
        .hasMessageContaining("bad.pt");
  }

  @Test
  void aFileRewrittenAfterPlanningIsNeverMisread() throws IOException {
    for (String view : new String[] {"view=tensors", "view=stats"}) {
      assertThatThrownBy(planThenRewriteFile(view)::collectAsList)
          .hasMessageContainingAll("last.pt", "changed");
    }
    assertThat(planThenRewriteFile("view=stats", "onError=row").collectAsList())
        .map(row -> row.getAs("name") + " " + row.getAs("max") + " " + (row.getAs("error") != null))
        .containsExactly("a null true", "b 2.0 false");
    assertThatThrownBy(planThenRewriteFile("ignoreCorruptFiles=true")::collectAsList)
        .hasMessageContaining("changed");
  }

  @Test
  void aCancelledTaskReadsNoFurther() throws IOException, InterruptedException {
    UDF1<String, Boolean> cancel =
        name -> {
          TaskContext task = TaskContext.get();
          TaskCompletionListener ended = done -> FIGURES.add("none");
          task.addTaskCompletionListener(ended);
          SparkContext.getOrCreate().cancelAllJobs();
          while (!task.isInterrupted()) {
            Thread.sleep(1);
          }
          return true;
        };
    UDF1<Double, Boolean> note = max -> FIGURES.add("max " + max);
    Dataset<Row> rows =
        read(
                SafetensorsBuilder.ofNames("a").save(directory.resolve("a.pt")),
                "view=stats",
                "onError=row")
            .where(functions.udf(cancel, DataTypes.BooleanType).apply(functions.col("name")))
            .select(functions.udf(note, DataTypes.BooleanType).apply(functions.col("max")));
    assertThatThrownBy(rows::collectAsList).hasMessageContaining("cancelled");
    assertThat(FIGURES.take()).isEqualTo("none");
  }

  private Dataset<Row> planThenRewriteFile(String... options) throws IOException {
    Path last = SafetensorsBuilder.ofNames("a").save(directory.resolve("last.pt"));
    SafetensorsBuilder.ofNames("b").save(directory.resolve("other.pt"));
    Files.setLastModifiedTime(last, FileTime.fromMillis(1000));
    Dataset<Row> rows = read(directory, options);
    rows.queryExecution().executedPlan().execute();
    new SafetensorsBuilder().withTensor("a", 3, 4).save(last);
    return rows;
  }
}
