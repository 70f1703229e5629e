package io.tensorckpt.spark.function;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.spark.Queries;
import io.tensorckpt.spark.TensorckptExtensions;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Weights that many rows share, by {@code tensor_load} or by a broadcast join. */
class TensorLoadTest {
  private static final int SIZE = 128;
  private static final long WEIGHT_BYTES = (long) SIZE * SIZE * Float.BYTES;
  private static final String ROW_VECTOR =
      "tensor_of(array_repeat(id, " + SIZE + "), array(1, -1))";

  @TempDir Path directory;
  private SparkSession spark;
  private String load;

  @BeforeEach
  void saveWeight() throws IOException {
    spark = Queries.getSession();
    TensorckptExtensions.install(spark);
    load = "tensor_load('" + directory + "', 'w')";
    saveRowIndicesTimes(1);
  }

  /** Every element of row {@code i} is {@code i * factor}. */
  private void saveRowIndicesTimes(int factor) throws IOException {
    double[] values = IntStream.range(0, SIZE * SIZE).mapToDouble(i -> i / SIZE * factor).toArray();
    new SafetensorsBuilder()
        .withTensor("w", DType.FLOAT32, Shape.of(SIZE, SIZE), values)
        .save(directory.resolve("model.safetensors"));
  }

  private static String sumLastOutputs(Dataset<?> rows, String weight) {
    String product = "tensor_values(tensor_matmul(" + ROW_VECTOR + ", " + weight + "))";
    return Queries.collectLines(rows.toDF(), "sum(" + product + "[127])").get(0);
  }

  @Test
  void allTasksShareOneReadAndOneTranspose() throws Exception {
    Dataset<Long> rows = spark.range(0, 8, 1, 4);
    long bytesRead =
        Queries.measureBytesRead(() -> {
          assertThat(sumLastOutputs(rows, load)).isEqualTo(28.0 * 127 * 64 + "");
          assertThat(sumLastOutputs(rows, "tensor_transpose(" + load + ")"))
              .isEqualTo(28.0 * 127 * 128 + "");
        });
    assertThat(bytesRead).isEqualTo(WEIGHT_BYTES);
  }

  @Test
  void broadcastWeightIsNotReadForEachRow() throws Exception {
    Dataset<Row> rows =
        spark.range(0, 20, 1, 1).crossJoin(functions.broadcast(Queries.read(directory)));
    long bytesRead =
        Queries.measureBytesRead(() ->
            assertThat(sumLastOutputs(rows, "struct(dtype, shape, data)"))
                .isEqualTo(190.0 * 127 * 64 + ""));
    assertThat(bytesRead).isEqualTo(2 * WEIGHT_BYTES);
  }

  @Test
  void sliceReadsOnlyItsRange() throws Exception {
    Dataset<Row> rows = spark.range(5, 7, 1, 1).toDF();
    String element = "tensor_values(tensor_slice(" + load + ", 0, id, id + 1))[0]";
    long bytesRead =
        Queries.measureBytesRead(
            () -> assertThat(Queries.collectLines(rows, element)).containsExactly("5.0", "6.0"));
    assertThat(bytesRead).isEqualTo(2 * WEIGHT_BYTES / SIZE);
  }

  @Test
  void laterQueryOfSameFrameSeesChangedFile() throws IOException {
    String last = "tensor_values(" + load + ")[16383] AS last";
    List<Dataset<Row>> frames =
        List.of(spark.range(1).selectExpr(last), spark.sql("SELECT " + last + " FROM VALUES (1)"));
    for (int factor = 1; factor <= 2; factor++) {
      saveRowIndicesTimes(factor);
      for (Dataset<Row> frame : frames) {
        assertThat(Queries.collectLines(frame, "last")).containsExactly(127.0 * factor + "");
      }
    }
  }

  @Test
  void resultIsAnOrdinaryStruct() {
    Row row = spark.range(1).selectExpr(load + " AS w").repartition(2).first().getStruct(0);
    assertThat(row.getString(0) + row.getList(1)).isEqualTo("float32[128, 128]");
    assertThat((byte[]) row.get(2))
        .isEqualTo(Queries.read(directory).select("data").first().get(0));
    assertThat(spark.sql("SELECT tensor_load(NULL, 'w')").first().isNullAt(0)).isTrue();
  }

  @Test
  void missingTensorFailsDuringAnalysis() {
    assertThatThrownBy(() -> spark.sql("SELECT tensor_load('" + directory + "', 'v')"))
        .hasMessageContainingAll(directory.toString(), "no tensor named 'v'");
  }
}
