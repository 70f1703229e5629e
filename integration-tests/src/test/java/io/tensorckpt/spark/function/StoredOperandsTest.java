package io.tensorckpt.spark.function;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.spark.Queries;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.functions;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Functions that read from the scan without a cell give what they give for cells. */
class StoredOperandsTest {
  private static final String T = "struct(dtype, shape, data)";
  private static final String WITHOUT_CELLS = "(by the functions)";

  @TempDir static Path directory;

  @BeforeAll
  static void save() throws IOException {
    new SafetensorsBuilder()
        .withTensor(
            "a",
            DType.FLOAT32,
            Shape.of(601, 515),
            SafetensorsBuilder.generateGaussian(1, 601 * 515))
        .withTensor(
            "b",
            DType.BFLOAT16,
            Shape.of(601, 515),
            SafetensorsBuilder.generateGaussian(2, 601 * 515))
        .withTensor(
            "c",
            DType.FLOAT64,
            Shape.of(7, 40, 515),
            SafetensorsBuilder.generateGaussian(3, 280 * 515))
        .save(directory.resolve("model.safetensors"));
  }

  private static Dataset<Row> rows(String... options) {
    return Queries.read(directory, options);
  }

  private static String planOf(Dataset<Row> rows) {
    return rows.queryExecution()
        .explainString(org.apache.spark.sql.execution.ExplainMode.fromString("formatted"));
  }

  /** A scan that must turn failures into rows keeps its cells. */
  private static void assertSameAsCells(UnaryOperator<Dataset<Row>> query, boolean isWithoutCells) {
    Dataset<Row> cells = query.apply(rows("onError=row"));
    Dataset<Row> plain = query.apply(rows());
    assertThat(planOf(cells)).doesNotContain(WITHOUT_CELLS);
    assertThat(planOf(plain).contains(WITHOUT_CELLS)).isEqualTo(isWithoutCells);
    assertThat(Queries.collectLines(plain, "xxhash64(*)"))
        .isNotEmpty()
        .containsExactlyInAnyOrderElementsOf(Queries.collectLines(cells, "xxhash64(*)"));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "tensor_norms(T, 0)",
        "tensor_norms(T, -1)",
        "tensor_values(T)",
        "tensor_cast(T, 'float16')",
        "tensor_cast(T, dtype)",
        "tensor_reshape(T, array(5, -1))",
        "tensor_transpose(T)",
        "tensor_add(T, T, 0.3)",
        "tensor_matmul(T, tensor_of(sequence(1, 515), array(515)))",
        "tensor_matmul(T, tensor_of(sequence(1, 515 * 24), array(515, 24)))",
        "tensor_matmul(tensor_of(sequence(1, shape[size(shape) - 2]), array(-1)), T)",
        "tensor_matmul(T, tensor_transpose(T, if(size(shape) = 2, array(1, 0), array(0, 2, 1))))",
        "tensor_norms(named_struct('data', data, 'dtype', 'uint8', 'shape', array(5, nbytes DIV 5)), 0)"
      })
  void functionReadsOperandFromFile(String call) {
    assertSameAsCells(rows -> rows.selectExpr("name", call.replace("T", T)), true);
  }

  @Test
  void descriptionsPassThroughAliasesFiltersAndBroadcasts() {
    assertSameAsCells(
        rows ->
            rows.selectExpr("name", T + " AS t")
                .join(
                    functions.broadcast(rows.where("name = 'b'").selectExpr(T + " AS u")),
                    functions.expr("t.shape = u.shape"))
                .where("tensor_norms(t, 0)[0] > 0")
                .selectExpr("name", "tensor_add(t, u, -1)"),
        true);
    assertSameAsCells(rows -> rows.selectExpr("max(tensor_norms(" + T + ", 0))"), true);
    assertSameAsCells(rows -> rows.selectExpr("name", "explode(tensor_norms(" + T + ", 0))"), true);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "data",
        "t",
        "t.data",
        "length(data)",
        "tensor_values(if(name = 'a', t, NULL))",
        "struct(t AS data).data"
      })
  void anyOtherUseOfTheBytesKeepsTheCells(String use) {
    assertSameAsCells(
        rows -> rows.selectExpr("name", "data", T + " AS t").selectExpr("tensor_norms(t, 0)", use),
        false);
  }

  @ParameterizedTest
  @CsvSource({"inner, true", "left, true", "right, false", "full, false"})
  void twoModelsAreJoinedWithoutAShuffleWhereABroadcastCanDoIt(
      String createOptions, boolean isWithoutCells) {
    Queries.getSession().conf().set("spark.sql.autoBroadcastJoinThreshold", "100k");
    try {
      assertSameAsCells(
          rows ->
              rows.where("name < 'c'")
                  .selectExpr("name", T + " AS t")
                  .join(
                      rows.where("name > 'a'").selectExpr("name AS other", T + " AS u"),
                      functions.expr("name = other"),
                      createOptions)
                  .selectExpr("name", "tensor_add(t, u, -1)"),
          isWithoutCells);
    } finally {
      Queries.getSession().conf().unset("spark.sql.autoBroadcastJoinThreshold");
    }
  }

  @Test
  void aShuffleKeepsTheCells() {
    assertSameAsCells(rows -> rows.repartition(2).selectExpr("tensor_norms(" + T + ", 0)"), false);
  }

  @Test
  void functionReadsCountInScanMetrics() throws Exception {
    assertThat(
            Queries.measureBytesRead(
                () -> rows().selectExpr("tensor_norms(" + T + ", 0)").collectAsList()))
        .isEqualTo(rows().selectExpr("sum(nbytes)").first().getLong(0));
  }

  @Test
  void aFileThatChangesAfterPlanningIsNamed(@TempDir Path other) throws IOException {
    Path file =
        Files.copy(directory.resolve("model.safetensors"), other.resolve("model.safetensors"));
    Dataset<Row> norms = Queries.read(other).selectExpr("tensor_norms(" + T + ", 0)");
    assertThat(planOf(norms)).contains(WITHOUT_CELLS);
    SafetensorsBuilder.truncateLastByte(file);
    assertThatThrownBy(norms::collectAsList).hasMessageContainingAll(file.toString(), "changed");
  }
}
