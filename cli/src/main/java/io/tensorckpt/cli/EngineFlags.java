package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.HadoopAccess;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.Defaults;
import java.io.PrintWriter;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import picocli.CommandLine.Option;

/** The flags that say where the command runs, and how it reaches storage. */
final class EngineFlags {
  /** The variables that Spark, too, hands to the S3 connector. */
  private static final Map<String, String> S3_VARIABLES =
      Map.of(
          "AWS_ENDPOINT_URL", "fs.s3a.endpoint",
          "AWS_ACCESS_KEY_ID", "fs.s3a.access.key",
          "AWS_SECRET_ACCESS_KEY", "fs.s3a.secret.key",
          "AWS_SESSION_TOKEN", "fs.s3a.session.token");

  @Option(
      names = {"-o", "--option"},
      paramLabel = "NAME=VALUE",
      description = "An option of the reader, by its name in Spark.")
  Map<String, String> options = new LinkedHashMap<>();

  @Option(
      names = {"-D", "--hadoop"},
      paramLabel = "NAME=VALUE",
      description = "A Hadoop option, such as fs.s3a.endpoint=URL.")
  Map<String, String> hadoop = new LinkedHashMap<>();

  @Option(
      names = "--conf",
      paramLabel = "NAME=VALUE",
      description =
          "A Spark setting, such as spark.master=local[4]. With one, the command runs on Spark.")
  Map<String, String> settings = new LinkedHashMap<>();

  @Option(
      names = {"-v", "--verbose"},
      description = "Show Hadoop's and Spark's log, and the stack trace of a failure.")
  boolean verbose;

  static boolean isSubmitted() {
    return Boolean.getBoolean("SPARK_SUBMIT");
  }

  /**
   * @param paths every one that the command will touch
   */
  Engine start(List<String> paths, ProgressBar progress, PrintWriter err) throws Throwable {
    if (!isSubmitted()) {
      // Before anything starts to log.
      System.setProperty("tensorckpt.log.level", verbose ? "info" : "off");
      System.setProperty(
          "log4j2.configurationFile", "classpath:io/tensorckpt/cli/log4j2.properties");
      if (paths.stream().anyMatch(path -> path.startsWith("s3a:") || path.startsWith("s3:"))) {
        S3aJars.addToThisThread(settings.get("spark.jars.ivySettings"), err);
      }
    }
    Map<String, String> given = new LinkedHashMap<>(hadoop);
    given.putAll(options);
    if (isSubmitted() || !settings.isEmpty()) {
      progress.show("Starting Spark");
      return EmbeddedSpark.start(this, given, progress);
    }
    boolean mayDefaultToRemote =
        System.getenv("HADOOP_CONF_DIR") != null || given.containsKey("fs.defaultFS");
    FileAccess access = new FileAccess(() -> createConfiguration(given), mayDefaultToRemote);
    return new Engine(
        new ThreadExecutor(access, Threads.CORE_COUNT, progress), Defaults.WITHOUT_SPARK);
  }

  private static Configuration createConfiguration(Map<String, String> given) {
    Configuration configuration = new Configuration();
    S3_VARIABLES.forEach((variable, key) -> {
      if (System.getenv(variable) != null) {
        configuration.set(key, System.getenv(variable));
      }
    });
    return HadoopAccess.configure(configuration, given);
  }
}
