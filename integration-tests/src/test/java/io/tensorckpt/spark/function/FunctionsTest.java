package io.tensorckpt.spark.function;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.spark.TensorckptExtensions;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF0;
import org.apache.spark.sql.types.DataTypes;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class FunctionsTest {
  private static SparkSession spark;

  @BeforeAll
  static void makeOperands() {
    spark =
        SparkSession.builder()
            .master("local[2]")
            .config("spark.ui.enabled", "false")
            .getOrCreate()
            .newSession();
    TensorckptExtensions.install(spark);
    TensorckptExtensions.install(spark);
    // Or code that does not compile would only be logged.
    spark.conf().set("spark.sql.codegen.fallback", false);
    // Made from a column, so that the calls are not folded while planning.
    spark.sql(
        """
        CREATE TEMPORARY VIEW operands AS SELECT
          tensor_of(array(id, 0, 0, 4), array(2, 2), 'bfloat16') AS m,
          tensor_of(array(1, 2, id), array(1, 1, -1)) AS x,
          tensor_of(array(1, 4), array(2)) AS v,
          tensor_of(array(1, 10), array(1, 1, 2), 'int8') AS w
        FROM range(3, 4, 1, 1)
        """);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          tensor_matmul(m, m) | float32 [2, 2] [9.0, 0.0, 0.0, 16.0]
          tensor_im2col(w, map('kernel_shape', '2', 'pads', '1,0')) | int8 [1, 2, 2] [0.0, 1.0, 1.0, 10.0]
          tensor_conv(x, w, NULL, map()) | float32 [1, 1, 2] [21.0, 32.0]
          tensor_conv(x, w, tensor_of(array(1), array(1), 'float64'), map('strides', 2)) | float64 [1, 1, 1] [22.0]
          tensor_add(tensor_add(m, m), m, -0.5) | float32 [2, 2] [4.5, 0.0, 0.0, 6.0]
          tensor_multiply(x, tensor_slice(w, -1, -1, 9)) | float32 [1, 1, 3] [10.0, 20.0, 30.0]
          tensor_activation(tensor_add(m, m, -2), 'ReLU') | float32 [2, 2] [0.0, 0.0, 0.0, 0.0]
          tensor_pool(x, 'average', map('kernel_shape', '2', 'pads', '1,0')) | float32 [1, 1, 3] [1.0, 1.5, 2.5]
          tensor_reduce(m, 'mean', array(0)) | float32 [2] [1.5, 2.0]
          tensor_batch_norm(m, v, v, v, v, 0) | float32 [2, 2] [3.0, -4.0, 0.0, 4.0]
          tensor_cast(x, 'uint2') | uint2 [1, 1, 3] [1.0, 2.0, 3.0]
          tensor_transpose(tensor_transpose(x), array(1, 0, -1)) | float32 [1, 3, 1] [1.0, 2.0, 3.0]
          tensor_of(tensor_norms(m, 0), array(2)) | float32 [2] [3.0, 4.0]
          tensor_of(tensor_singular_values(m, 5), array(-1), 'float16') | float16 [2] [4.0, 3.0]
          tensor_reshape(struct(X'0102' AS data, 7, array(2) AS shape, 'int8' AS dtype), array(1, 2)) | int8 [1, 2] [1.0, 2.0]
          """)
  void computesExpectedResult(String call, String expected) {
    Row row = select(call + " AS t").selectExpr("t.dtype", "t.shape", "tensor_values(t)").first();
    assertThat(row.get(0) + " " + row.getList(1) + " " + row.getList(2)).isEqualTo(expected);
  }

  @Test
  void aCallIsNamedAsWrittenAndComputedOnceInGeneratedCode() {
    assertThat(select("tensor_matmul(m, m)").columns()).containsExactly("tensor_matmul(m, m)");
    Row plan =
        spark
            .sql("EXPLAIN CODEGEN SELECT tensor_values(m), tensor_values(m)[0] FROM operands")
            .first();
    // One call makes the operand, and one reads it.
    assertThat(plan.getString(0).split("\\.apply\\(new Object", -1)).hasSize(3);
  }

  @Test
  void computesWithoutGeneratedCodeAndWhilePlanning() {
    SparkSession session = spark.newSession();
    TensorckptExtensions.install(session);
    session.conf().set("spark.sql.codegen.wholeStage", false);
    session.conf().set("spark.sql.codegen.factoryMode", "NO_CODEGEN");
    String sum =
        "aggregate(tensor_values(tensor_of(array_repeat(%s, 5001), array(-1), 'int4')), 0d, (a, b) -> a + b)";
    Row row =
        session.range(3, 4).selectExpr(sum.replace("%s", "id"), sum.replace("%s", "2")).first();
    assertThat(row.mkString(" ")).isEqualTo("15003.0 10002.0");
  }

  @Test
  void nullArgumentReturnsNull() {
    Row row =
        select(
                "tensor_matmul(m, NULL)",
                "tensor_add(m, m, NULL)",
                "tensor_conv(x, w, NULL, NULL)",
                "tensor_values(struct(m.dtype, m.shape, CAST(NULL AS binary) AS data))")
            .first();
    assertThat(row.mkString(" ")).isEqualTo("null null null null");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          tensor_matmul(m) | tensor_matmul(a, b) cannot take 1
          tensor_matmul(m, m.data) | argument b: a tensor is a struct
          tensor_matmul(x, m) | float32 [1, 1, 3] and bfloat16 [2, 2]
          tensor_conv(x, w, NULL, map('stride', 2)) | (for [1, 1, 3] and [1, 1, 2])
          tensor_reshape(m, 4) | argument shape: it must be array<bigint>, not int
          tensor_reduce(m, 'median', array(0)) | kind must be one of
          tensor_load(m.dtype, 'w') | argument path: it must be a constant
          tensor_cast(m, 'half') | unknown dtype 'half'
          tensor_of(array(1, NULL), array(2)) | a null in the values
          tensor_norms(m, 4294967296) | out of range
          tensor_values(struct(m.dtype, x.shape, m.data)) | needs 6 bytes
          """)
  void rejectsInvalidCall(String call, String words) {
    assertThatThrownBy(() -> select(call).first()).hasMessageContaining(words);
  }

  @Test
  void everyFunctionIsDescribed() {
    for (TensorFunction function : TensorFunction.values()) {
      assertThat(spark.sql("DESCRIBE FUNCTION " + function.sqlName()).collectAsList().toString())
          .contains(function.usage());
    }
    assertThat(TensorFunction.CONV.formatSignature())
        .isEqualTo("tensor_conv(x, w[, bias[, attrs]])");
  }

  @Test
  void aUsersOwnFunctionKeepsItsName() {
    SparkSession session = spark.newSession();
    session.udf().register("tensor_add", (UDF0<Integer>) () -> 7, DataTypes.IntegerType);
    TensorckptExtensions.install(session);
    assertThat(session.sql("SELECT tensor_add()").first().getInt(0)).isEqualTo(7);
  }

  @Test
  void viewsReturnSingularValues(@TempDir Path directory) {
    String base = save(directory.resolve("base"), "tensor_of(array(3, 0, 0, 4), array(2, 2))");
    String grown =
        save(directory.resolve("grown"), "tensor_of(array(3, 2, 0, 4, 9, 9), array(3, 2))");
    assertSpectrum(spark.read().option("view", "stats"), base, 4, 3);
    assertSpectrum(spark.read().option("view", "diff").option("base", base), grown, 2, 0);
  }

  private static void assertSpectrum(DataFrameReader reader, String path, double... expected) {
    List<Row> rows =
        reader
            .format("tensorckpt")
            .option("singularValues", 3)
            .load(path)
            .select("singular_values")
            .collectAsList();
    assertThat(rows).hasSize(2).filteredOn(row -> row.isNullAt(0)).hasSize(1);
    List<Double> found = rows.get(rows.get(0).isNullAt(0) ? 1 : 0).getList(0);
    assertThat(found.stream().mapToDouble(value -> value).toArray())
        .containsExactly(expected, within(1e-4));
  }

  private static String save(Path directory, String matrix) {
    select("stack(2, 'matrix', " + matrix + ", 'vector', tensor_reshape(x, array(3))) AS (name, t)")
        .select("name", "t.*")
        .write()
        .format("tensorckpt")
        .save(directory.toString());
    return directory.toString();
  }

  private static Dataset<Row> select(String... calls) {
    return spark.table("operands").selectExpr(calls);
  }
}
