package io.tensorckpt.spark.write;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.cluster.Exhaustive;
import io.tensorckpt.codec.Overflow;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.Queries;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TestMetadata;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.sql.DataFrameWriter;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class CheckpointWriterTest {
  private static final Path SOURCE = TestCheckpoints.FIXTURES.resolve("paddle/jit");
  private static final List<String> ALL =
      ExpectedValues.formatLines(TestCheckpoints.loadTensors(SOURCE));

  private final SparkSession spark = Queries.getSession();

  @TempDir Path out;

  @Test
  void streamsScanUnlessRowsMustBeEvaluated() {
    assertThat(input(chunks()).findUnchangedTensors().orElseThrow()).hasSize(ALL.size());
    assertThat(
            input(load(SOURCE).where("name RLIKE 'linear'")).findUnchangedTensors().orElseThrow())
        .hasSize(4);
    assertThat(input(load(SOURCE).where("length(data) > 8")).findUnchangedTensors()).isEmpty();
    Dataset<Row> renamed = load(SOURCE).withColumn("name", functions.expr("upper(name)"));
    assertThat(input(renamed).findUnchangedTensors()).isEmpty();
  }

  @Test
  void chunksMayComeInAnyOrder() {
    writer(chunks().repartition(3)).save(out.toString());
    ExpectedValues.assertLoads(out, ALL);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
"""
tensor_cast(T, 'float16') | true | 1
tensor_add(tensor_transpose(T), tensor_reshape(T, reverse(shape)), 2) | true | 1
tensor_matmul(T, tensor_transpose(T)) | name LIKE '%a' | 1
tensor_of(tensor_values(T), shape) | true | 2
T | tensor_norms(T, 0)[0] > 0 | 2
""")
  void computedRowsAreWrittenOnceIfTheirTypesAreKnown(
      String call, String condition, int times, @TempDir Path in) throws Exception {
    new SafetensorsBuilder()
        .withTensor(
            "a", DType.BFLOAT16, Shape.of(30, 50), SafetensorsBuilder.generateGaussian(1, 1500))
        .withTensor(
            "b", DType.FLOAT64, Shape.of(70, 9), SafetensorsBuilder.generateGaussian(2, 630))
        .save(in.resolve("model.safetensors"));
    String tensor = "struct(dtype, shape, data)";
    Dataset<Row> rows =
        load(in)
            .where(condition.replace("T", tensor))
            .selectExpr("upper(name) AS name", call.replace("T", tensor) + " AS t")
            .select("name", "t.*");
    long written =
        Queries.measureBytesWritten(
            () -> writer(rows).option("maxShardBytes", 4000).save(out.toString()));
    assertThat(Queries.collectLines(load(out), "name", "dtype", "shape", "md5(data)"))
        .containsExactlyElementsOf(
            Queries.collectLines(rows, "name", "dtype", "shape", "md5(data)"));
    assertThat(written / load(out).selectExpr("sum(nbytes)").first().getLong(0)).isEqualTo(times);
  }

  @Test
  void supportsEverySaveMode() {
    writer(load(SOURCE)).save(out.toString());
    Dataset<Row> first = load(out).orderBy("name").limit(1);
    assertThatThrownBy(() -> writer(first).save(out.toString())).hasMessageContaining("exists");
    assertThatThrownBy(() -> writer(first).mode("append").save(out.toString()))
        .hasMessageContaining("append");
    writer(first).mode("ignore").save(out.toString());
    ExpectedValues.assertLoads(out, ALL);
    writer(first).mode("overwrite").save(out.toString());
    ExpectedValues.assertLoads(out, ALL.subList(0, 1));
  }

  @Test
  void badRowsAndOptionsAreRefusedByName() {
    assertRefused(writer(load(SOURCE).withColumn("data", functions.expr("X'00'"))), "length of 1");
    assertRefused(writer(load(SOURCE).drop("dtype")), "column dtype");
    assertRefused(writer(chunks().where("offset > 0")), "a piece is missing");
    assertRefused(writer(load(SOURCE)).option("format", "onnx"), "safetensors, paddle");
    assertRefused(writer(load(SOURCE)).option("maxShardByte", "1"), "maxShardBytes");
    assertRefused(writer(load(SOURCE)).option("cast", "float16"), "option of the read");
    assertThat(out).isDirectoryNotContaining("glob:**/model*");
  }

  @Test
  void aFailedJobLeavesNoStagedRows() {
    Dataset<Row> invalid = load(SOURCE).withColumn("data", functions.expr("X'00'"));
    assertRefused(writer(load(SOURCE).union(invalid).coalesce(1)), "length of 1");
    assertThat(out).isEmptyDirectory();
  }

  @Test
  @Exhaustive
  void writesTensorLargerThanTwoGibibytes(@TempDir Path in) throws IOException {
    long size = (1L << 31) + 8;
    byte[] header =
        ("{\"w\":{\"dtype\":\"U8\",\"shape\":[" + size + "],\"data_offsets\":[0," + size + "]}}")
            .getBytes(StandardCharsets.UTF_8);
    try (RandomAccessFile file = new RandomAccessFile(in.resolve("w").toFile(), "rw")) {
      file.writeLong(Long.reverseBytes(header.length));
      file.write(header);
      file.seek(Long.BYTES + header.length + size - 2);
      file.write(new byte[] {7, 9});
    }
    writer(load(in)).save(out.toString());
    TensorDescriptor written = TestCheckpoints.discover(out).checkpoints().get(0).tensors().get(0);
    assertThat(written.numel()).isEqualTo(size);
    assertThat(TestCheckpoints.readBytes(written.data().slice(size - 3, 3)))
        .containsExactly(0, 7, 9);
  }

  @Test
  void aCastThatOverflowsFailsTheWriteButNotTheRead(@TempDir Path in) throws IOException {
    Path model =
        new SafetensorsBuilder().withTensor("w", 1, 1e5).save(in.resolve("model.safetensors"));
    Dataset<Row> half = Queries.read(model, "cast=float16");
    assertThat(half.repartition(2).cache().count()).isEqualTo(1);
    assertRefused(writer(half), "overflow");
    assertRefused(writer(half.repartition(2)), "overflow");
    writer(half.repartition(2)).option("overflow", "saturate").save(out.toString());
    assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(out).get("w")))
        .containsExactly(1, 65504);
    spark.catalog().clearCache();
  }

  @Test
  void cachedQueryKeepsAdapterNameAndMetadata(@TempDir Path in) throws IOException {
    Path adapter =
        SafetensorsBuilder.ofNames("a", "b")
            .withMetadata("alpha", "16")
            .save(in.resolve("adapter_model.safetensors"));
    Dataset<Row> cached =
        load(adapter).select("name", "dtype", "shape", "data").repartition(2).cache();
    writer(cached).option("maxShardBytes", 1).save(out.toString());
    cached.unpersist();
    assertThat(TestMetadata.readEntries(out.resolve("adapter_model.safetensors")))
        .containsExactly(
            new MetadataEntry("format", "string", "pt"),
            new MetadataEntry("alpha", "string", "16"));
  }

  @Test
  void aCachedFrameSeesAnOverwrite() {
    writer(load(SOURCE)).save(out.toString());
    Dataset<Row> cached = load(out).cache();
    assertThat(cached.count()).isEqualTo(ALL.size());
    writer(load(SOURCE).limit(1)).mode("overwrite").save(out.toString());
    assertThat(cached.count()).isEqualTo(1);
    assertThat(cached.storageLevel().useMemory()).isTrue();
    cached.unpersist();
  }

  private static InputRows input(Dataset<Row> frame) {
    return new InputRows(frame, List.of(), Overflow.ERROR);
  }

  private void assertRefused(DataFrameWriter<Row> writer, String words) {
    assertThatThrownBy(() -> writer.save(out.toString())).hasMessageContaining(words);
  }

  private Dataset<Row> load(Path path) {
    return spark.read().format("tensorckpt").load(path.toString());
  }

  private Dataset<Row> chunks() {
    return spark
        .read()
        .format("tensorckpt")
        .option("view", "chunks")
        .option("chunkBytes", 8)
        .load(SOURCE.toString());
  }

  private static DataFrameWriter<Row> writer(Dataset<Row> rows) {
    return rows.write().format("tensorckpt");
  }
}
