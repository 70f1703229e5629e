package io.tensorckpt.spark.function;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.management.ThreadMXBean;
import io.tensorckpt.spark.Queries;
import io.tensorckpt.spark.TensorckptExtensions;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Batching rows and interning weights change no result: the reference has both hooks off. */
class BatchingTest {
  private static final int SIZE = 40;

  @TempDir static Path directory;
  private static SparkSession spark;

  /** In the table {@code inputs}, every seventh {@code x} is null. */
  @BeforeAll
  static void createTables() throws IOException {
    spark = Queries.getSession().newSession();
    TensorckptExtensions.install(spark);
    spark.conf().set("spark.sql.shuffle.partitions", 2);
    new SafetensorsBuilder()
        .withTensor(
            "w",
            DType.BFLOAT16,
            Shape.of(SIZE, SIZE),
            SafetensorsBuilder.generateGaussian(1, SIZE * SIZE))
        .save(directory.resolve("model/model.safetensors"));
    createTable(
        "inputs",
        "SELECT id, if(id % 7 = 6, NULL, tensor_of(transform(sequence(1, 40), i -> (i * id) % 5), array(-1))) AS x"
            + " FROM range(0, 130, 1, 1)");
    createTable(
        "weights",
        "SELECT id AS k, tensor_of(transform(sequence(1, 1600), i -> i % (id + 3)), array(40, 40)) AS w"
            + " FROM range(0, 2, 1, 1)");
  }

  private static void createTable(String name, String query) {
    String path = directory.resolve(name).toString();
    spark.sql(query).write().parquet(path);
    spark.read().parquet(path).createOrReplaceTempView(name);
  }

  private static Dataset<Row> createQuery(String sql) {
    return spark.sql(sql.replace("$W", "tensor_load('" + directory.resolve("model") + "', 'w')"));
  }

  private static List<String> collectSorted(String sql) {
    return Queries.collectLines(createQuery(sql), "*").stream().sorted().toList();
  }

  /** Returns the optimized plan. */
  private static String assertSameAsWithoutHooks(String sql) {
    List<String> expected;
    System.setProperty(SparkInternalApi.DISABLED_PROPERTY, "BATCHING,SHARED_WEIGHTS");
    try {
      assertThat(formatPlan(sql)).doesNotContain("batched", "intern_tensor");
      expected = collectSorted(sql);
    } finally {
      System.clearProperty(SparkInternalApi.DISABLED_PROPERTY);
    }
    assertThat(collectSorted(sql)).isNotEmpty().isEqualTo(expected);
    return formatPlan(sql);
  }

  private static String formatPlan(String sql) {
    return createQuery(sql).queryExecution().optimizedPlan().toString();
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          true  | SELECT id, hash(x), tensor_values(tensor_matmul(x, $W)) FROM inputs
          true  | SELECT id % 3, max(tensor_values(tensor_matmul($W, x))[1]) FROM inputs GROUP BY 1
          true  | SELECT tensor_values(tensor_add(x, tensor_matmul(tensor_activation(tensor_matmul(x, $W), 'relu'), tensor_transpose($W)))) FROM inputs
          false | SELECT if(id > 5, tensor_values(tensor_matmul(x, $W)), NULL) FROM inputs
          false | SELECT input_file_name(), tensor_values(tensor_matmul(x, $W)) FROM inputs
          """)
  void batchingKeepsResults(boolean isBatched, String sql) {
    assertThat(assertSameAsWithoutHooks(sql).contains("batched")).isEqualTo(isBatched);
  }

  /** Row 50 fails: in the product, or in Spark's own expression below it. */
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "41 | inner dimensions 41 and 40",
        "raise_error('row 50 is invalid') | row 50 is invalid"
      })
  void errorIsThrownOnlyWhenItsRowIsConsumed(String invalidLength, String message) {
    Dataset<Row> products =
        createQuery(
            "SELECT tensor_matmul(tensor_of(array_repeat(1, if(id = 50, "
                + invalidLength
                + ", 40)), array(-1)), $W) FROM range(0, 90, 1, 1)");

    assertThat(products.queryExecution().toRdd().toJavaRDD().map(row -> 1).take(50)).hasSize(50);
    assertThatThrownBy(products::collectAsList).hasMessageContaining(message);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "SELECT id, k, tensor_values(tensor_matmul(x, tensor_transpose(w))) FROM inputs, weights",
        "SELECT /*+ BROADCAST(t) */ id, tensor_values(tensor_add(x, struct(dtype, shape, data)))[41]"
            + " FROM inputs LEFT JOIN (SELECT k, w.* FROM weights) t ON id % 3 = k",
        "SELECT id, k FROM inputs JOIN weights ON tensor_values(tensor_matmul(x, w))[0] > 79",
        "SELECT id, explode(tensor_norms(tensor_matmul(x, w), 0)) FROM weights, inputs WHERE id < 9",
        "SELECT id, tensor_values(tensor_matmul(x, (SELECT w FROM weights WHERE k = 1))) FROM inputs",
        "SELECT id, tensor_values(tensor_matmul(x, tensor_of(sequence(1, 400), array(40, 10)))) FROM inputs",
        "SELECT id, tensor_values(tensor_matmul(x, (SELECT w FROM weights WHERE k = 2))) FROM inputs"
      })
  void interningKeepsResults(String sql) {
    assertThat(assertSameAsWithoutHooks(sql)).contains("intern_tensor");
  }

  @Test
  void weightMayBeGroupingKey() {
    assertSameAsWithoutHooks(
        "SELECT k, tensor_norms(w, 0)[0], sum(tensor_values(tensor_matmul(x, w))[0])"
            + " FROM inputs, weights GROUP BY k, w");
  }

  @Test
  void handleIsNotShuffledWithoutPartialAggregation() {
    String key = "spark.sql.execution.bypassPartialAggregation";
    spark.conf().set(key, true);
    try {
      assertThat(
              assertSameAsWithoutHooks(
                  "SELECT k, sum(tensor_values(tensor_add(x, w))[0]) FROM inputs, weights GROUP BY k"))
          .contains("intern_tensor")
          .doesNotContain("handle#");
    } finally {
      spark.conf().unset(key);
    }
  }

  /**
   * The estimate of these 50,000 vectors is below the broadcast threshold, but they take 800 MB.
   */
  @Test
  void computedInputsAreNotBroadcast() {
    assertThat(
            formatPlan(
                "SELECT tensor_matmul(w, x) FROM weights, (SELECT tensor_of(array_repeat(id, 4000),"
                    + " array(40, 100)) AS x FROM range(50000))"))
        .contains("sha2(w#")
        .doesNotContain("sha2(x#");
  }

  @Test
  void sharedWeightIsNotCopiedForEachRow() {
    int weightBytes = 512 * 512 * Float.BYTES;
    int rowCount = 500;
    createTable(
        "large",
        "SELECT tensor_of(array_repeat(id + 1, 512 * 512), array(512, 512)) AS w FROM range(1)");
    String query =
        "SELECT sum(tensor_values(tensor_slice(%s, 0, id, id + 1))[0]) FROM range(0, %d, 1, 1) %s";
    ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();

    for (String sql :
        List.of(
            query.formatted("w", rowCount, ", large"),
            query.formatted("(SELECT w FROM large)", rowCount, ""))) {
      long before = countTaskAllocations(threads);
      assertThat(spark.sql(sql).first().getDouble(0)).isEqualTo(rowCount);
      assertThat(countTaskAllocations(threads) - before)
          .isBetween((long) weightBytes, (long) weightBytes * rowCount / 5);
    }
  }

  @SuppressWarnings("deprecation") // JDK 17 has no Thread.threadId.
  private static long countTaskAllocations(ThreadMXBean threads) {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> thread.getName().startsWith("Executor task"))
        .mapToLong(thread -> threads.getThreadAllocatedBytes(thread.getId()))
        .sum();
  }
}
