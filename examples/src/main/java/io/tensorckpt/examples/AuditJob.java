package io.tensorckpt.examples;

import io.tensorckpt.spark.Tensorckpt;
import java.io.IOException;
import org.apache.spark.sql.SparkSession;

/**
 * Audits every checkpoint under a path and saves the statistics as Parquet.
 *
 * <pre>
 * spark-submit --jars connector/target/tensorckpt-spark-*.jar \
 *   --class io.tensorckpt.examples.AuditJob examples/target/tensorckpt-examples.jar samples audit
 * </pre>
 */
public final class AuditJob {
  private AuditJob() {}

  public static void main(String[] arguments) throws IOException {
    if (arguments.length != 2) {
      throw new IllegalArgumentException("usage: AuditJob MODELS OUTPUT_DIRECTORY");
    }
    try (SparkSession spark = SparkSession.builder().appName("audit").getOrCreate()) {
      Tensorckpt.on(spark)
          .option("sha256", true)
          .option("onError", "row")
          .stats(arguments[0])
          .write()
          .parquet(arguments[1]);

      // The report comes from the Parquet files, so the weights are read only once.
      System.out.println(Tensorckpt.report(spark.read().parquet(arguments[1])).text());
    }
  }
}
