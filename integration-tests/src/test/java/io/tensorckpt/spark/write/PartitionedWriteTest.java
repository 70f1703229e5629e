package io.tensorckpt.spark.write;

import static io.tensorckpt.spark.Queries.collectLines;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.spark.Queries;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.functions;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PartitionedWriteTest {
  @TempDir Path registry;
  @TempDir Path out;

  @BeforeEach
  void saveModels() throws IOException {
    for (int i = 1; i <= 2; i++) {
      new SafetensorsBuilder()
          .withTensor("w", i)
          .withTensor("b", -i)
          .save(registry.resolve("m" + i + "/model.safetensors"));
      Files.writeString(registry.resolve("m" + i + "/config.json"), "{\"index\": " + i + "}");
    }
  }

  private Dataset<Row> readModels(String... options) {
    return Queries.read(registry, options)
        .withColumn("model", functions.expr("regexp_extract(checkpoint, '/(m[12])/')"));
  }

  private List<String> listValues() {
    return collectLines(
        Queries.read(out, "view=stats"),
        "regexp_extract(checkpoint, '([^/]*)/[^/]*$')",
        "name",
        "max");
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void eachPartitionIsACheckpoint(boolean isComputed) throws Exception {
    Dataset<Row> rows = isComputed ? readModels().repartition(2) : readModels();
    assertThat(
            new InputRows(rows, List.of("model"), Overflow.ERROR)
                .findUnchangedPartitions()
                .isEmpty())
        .isEqualTo(isComputed);
    Map<String, String> metrics =
        Queries.measureSqlMetrics(() ->
            rows.write()
                .format("tensorckpt")
                .option("copyFrom", registry + "/{model}")
                .partitionBy("model")
                .save(out.toString()));
    assertThat(listValues())
        .containsExactlyInAnyOrder(
            "model=m1 w 1.0", "model=m1 b -1.0", "model=m2 w 2.0", "model=m2 b -2.0");
    assertThat(out.resolve("model=m2/config.json")).hasContent("{\"index\": 2}");
    assertThat(out.toFile().list()).containsExactlyInAnyOrder("model=m1", "model=m2");
    assertThat(metrics)
        .containsEntry("checkpoints written", "2")
        .containsEntry("weight files written", "2");
    assertThat(metrics.get("bytes written by tasks")).isNotEqualTo("0");
  }

  @Test
  void computedPartitionInheritsOnlyItsOwnMetadata() throws IOException {
    new SafetensorsBuilder()
        .withTensor("w", 1)
        .withMetadata("alpha", "16")
        .save(registry.resolve("m1/model.safetensors"));
    Dataset<Row> rows = readModels().repartition(2);
    assertThatThrownBy(() ->
            rows.drop("checkpoint")
                .write()
                .format("tensorckpt")
                .partitionBy("model")
                .save(out.toString()))
        .hasMessageContaining("Keep the column checkpoint");
    rows.write().format("tensorckpt").partitionBy("model").save(out.toString());
    assertThat(
            collectLines(
                Queries.read(out, "view=metadata").where("key = 'alpha'"),
                "regexp_extract(checkpoint, '([^/]*)/[^/]*$')",
                "value"))
        .containsExactly("model=m1 16");
  }

  @Test
  void modesApplyToPartitions() {
    BiConsumer<String, String> write =
        (mode, condition) ->
            readModels()
                .where(condition)
                .write()
                .format("tensorckpt")
                .partitionBy("model")
                .mode(mode)
                .save(out.toString());
    write.accept("error", "model = 'm1'");
    assertThatThrownBy(() -> write.accept("error", "model = 'm2'"))
        .hasMessageContaining("already exists");
    assertThatThrownBy(() -> write.accept("append", "true"))
        .hasMessageContaining("model=m1 already exists");
    write.accept("append", "model = 'm2'");
    write.accept("overwrite", "model = 'm1' AND name = 'b'");
    assertThat(listValues())
        .containsExactlyInAnyOrder("model=m1 b -1.0", "model=m2 w 2.0", "model=m2 b -2.0");
  }

  @Test
  void valuesAreEscapedAsHiveDoes() {
    Queries.read(registry.resolve("m1"))
        .withColumn("part", functions.expr("IF(name = 'w', '../a:b.safetensors', NULL)"))
        .write()
        .format("tensorckpt")
        .partitionBy("part")
        .save(out.toString());
    assertThat(listValues())
        .containsExactlyInAnyOrder(
            "part=..%2Fa%3Ab.safetensors w 1.0", "part=__HIVE_DEFAULT_PARTITION__ b -1.0");
  }
}
