package io.tensorckpt.cluster;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.master.Master;
import org.apache.spark.deploy.worker.Worker;
import org.apache.spark.sql.SparkSession;

/** Spark on the loopback address, with Kryo as most clusters have it. */
public final class Sessions {
  private Sessions() {}

  public static SparkSession startLocal() {
    return createBuilder().master("local[2]").getOrCreate();
  }

  /** Gives each task a second attempt. */
  public static SparkSession startWithRetries() {
    return createBuilder().master("local[2,2]").getOrCreate();
  }

  /** Two executors in JVMs of their own, which get the packaged jar as {@code --jars} sends it. */
  static SparkSession startCluster() throws IOException {
    Path home = Path.of(System.getenv("SPARK_HOME"));
    Files.createDirectories(home.resolve("jars"));
    Files.writeString(home.resolve("RELEASE"), "");
    Map<Boolean, List<String>> isConnector =
        Arrays.stream(System.getProperty("java.class.path").split(File.pathSeparator))
            .collect(Collectors.partitioningBy(it -> it.matches(".*tensorckpt-spark-[^/]*jar")));
    return createBuilder()
        .master(startWorkers(home))
        .config("spark.speculation", true)
        .config("spark.speculation.quantile", 0.5)
        .config("spark.speculation.minTaskRuntime", "2s")
        .config("spark.jars", isConnector.get(true).get(0))
        .config(
            "spark.executor.extraClassPath",
            String.join(File.pathSeparator, isConnector.get(false)))
        .config("spark.executor.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .config("spark.executorEnv.AWS_EC2_METADATA_DISABLED", "true")
        .config("spark.executorEnv.SPARK_LOCAL_IP", "127.0.0.1")
        .config("spark.default.parallelism", 2)
        .config("spark.locality.wait", 0)
        .getOrCreate();
  }

  /**
   * Starts a standalone cluster that ends with this JVM, and returns its URL. Spark never
   * speculates on the host of a running attempt, so the workers have two names of the loopback
   * address.
   */
  private static String startWorkers(Path home) {
    SparkConf settings = new SparkConf(false).set("spark.master.rest.enabled", "false");
    String url =
        "spark://127.0.0.1:"
            + Master.startRpcEnvAndEndpoint("127.0.0.1", 0, 0, settings)._1().address().port();
    for (String host : List.of("127.0.0.1", "localhost")) {
      Worker.startRpcEnvAndEndpoint(
          host,
          0,
          0,
          1,
          1024,
          new String[] {url},
          home.resolve(host).toString(),
          scala.Option.empty(),
          settings,
          scala.Option.empty());
    }
    return url;
  }

  private static SparkSession.Builder createBuilder() {
    // The view tests leave their shared session running.
    if (SparkSession.getDefaultSession().isDefined()) {
      SparkSession.getDefaultSession().get().stop();
    }
    return SparkSession.builder()
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", false)
        .config("spark.sql.shuffle.partitions", 2)
        .config("spark.serializer", "org.apache.spark.serializer.KryoSerializer");
  }
}
