package io.tensorckpt.spark;

import static io.tensorckpt.spark.Queries.collectLines;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.concurrent.TimeoutException;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerEvent;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.DataFrameWriter;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What Hadoop allows of a file system and its settings. */
class FileSystemsTest {
  private final SparkSession original = Queries.getSession();
  private final SparkSession spark = original.newSession();

  @TempDir Path directory;
  private String models;

  @BeforeEach
  void saveModels() throws IOException {
    spark
        .conf()
        .set(CustomSchemeFileSystem.IMPLEMENTATION_KEY, CustomSchemeFileSystem.class.getName());
    spark.conf().set("fs.other.impl.disable.cache", true);
    SafetensorsBuilder.ofNames("a").save(directory.resolve("models/near.pt"));
    SafetensorsBuilder.ofNames("b").save(directory.resolve("models/12:00/far.pt"));
    models = "other:" + directory.resolve("models");
    SparkSession.setActiveSession(spark);
  }

  @AfterEach
  void resetSession() {
    SparkSession.setActiveSession(original);
  }

  @Test
  void withHadoopsCacheOffQueriesStillShareAClient() {
    assertThat(collectLines(createReader().load(models), "name", "length(data)"))
        .containsExactly("b 8", "a 8");
    int made = CustomSchemeFileSystem.CREATED_COUNT.get();
    assertThat(collectLines(createReader().load(models + "/*/*.pt"), "length(data)"))
        .containsExactly("8");
    assertThat(CustomSchemeFileSystem.CREATED_COUNT).hasValue(made);
  }

  @Test
  void unreachableFileIsNotDroppedAsCorrupt() {
    DataFrameReader reader =
        createReader()
            .option(CustomSchemeFileSystem.UNREACHABLE_NAME_KEY, "far")
            .option("ignoreCorruptFiles", true);
    assertThatThrownBy(reader.load(models)::collectAsList)
        .hasMessageContainingAll("far.pt", "connection refused")
        .hasMessageNotContaining("damaged");
    assertThat(collectLines(reader.option("onError", "row").load(models), "name"))
        .containsExactly("null", "a");
  }

  @Test
  void aWritersOptionsKeepTheirCase() {
    DataFrameWriter<Row> writer = createReader().load(models).write().format("tensorckpt");
    writer.save("other:" + directory + "/out");
    assertThat(collectLines(Queries.read(directory.resolve("out")), "name")).containsOnly("a", "b");
    writer.option(CustomSchemeFileSystem.UNREACHABLE_NAME_KEY, "near");
    assertThatThrownBy(() -> writer.save("other:" + directory + "/refused"))
        .hasMessageContaining("connection refused");
  }

  @Test
  @SuppressWarnings("JdkObsolete") // The listener has a thread of its own.
  void aWritesPlanShowsNoFileSystemOption() throws TimeoutException {
    StringBuffer plans = new StringBuffer();
    SparkListener listener =
        new SparkListener() {
          @Override
          public void onOtherEvent(SparkListenerEvent event) {
            if (event instanceof SparkListenerSQLExecutionStart start) {
              plans.append(start.physicalPlanDescription());
            }
          }
        };
    spark.sparkContext().addSparkListener(listener);
    DataFrameWriter<Row> writer = createReader().load(models).write().format("tensorckpt");
    writer.option("fs.other.account.key", "hunter2").save(directory + "/out");
    spark.sparkContext().listenerBus().waitUntilEmpty();
    spark.sparkContext().removeSparkListener(listener);
    assertThat(plans).contains("fs.other.account.key").doesNotContain("hunter2");
  }

  @Test
  void aNullOptionIsAnAbsentOne() {
    assertThat(createReader().option("cast", (String) null).load(models).count()).isEqualTo(2);
  }

  private DataFrameReader createReader() {
    return spark.read().format("tensorckpt");
  }
}
