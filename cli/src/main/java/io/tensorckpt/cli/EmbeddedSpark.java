package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.spark.exec.SparkExecutor;
import java.lang.reflect.InvocationTargetException;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.SparkSession;

/** The command's Spark session. No other class of the command needs Spark. */
final class EmbeddedSpark {
  private static final Map<String, String> LOCAL_SETTINGS =
      Map.of(
          "spark.master", "local[*]",
          "spark.driver.host", "127.0.0.1",
          "spark.driver.bindAddress", "127.0.0.1",
          "spark.ui.enabled", "false",
          "spark.driver.maxResultSize", "0");

  private EmbeddedSpark() {}

  static Engine start(EngineFlags flags, Map<String, String> options, ProgressListener progress)
      throws Throwable {
    Map<String, String> all = new LinkedHashMap<>(Map.of("spark.app.name", "tensorckpt"));
    if (!EngineFlags.isSubmitted()) {
      all.putAll(LOCAL_SETTINGS);
    } else if (!flags.verbose) {
      all.put("spark.log.level", "OFF");
    }
    all.putAll(flags.settings);
    flags.hadoop.forEach((name, value) -> all.put("spark.hadoop." + name, value));
    SparkSession session;
    try {
      Object builder = findSessionClass().getMethod("builder").invoke(null);
      builder.getClass().getMethod("config", Map.class).invoke(builder, all);
      session = (SparkSession) builder.getClass().getMethod("getOrCreate").invoke(builder);
    } catch (InvocationTargetException e) {
      throw e.getTargetException();
    }
    session
        .sparkContext()
        .addSparkListener(
            new SparkListener() {
              @Override
              public void onStageSubmitted(SparkListenerStageSubmitted stage) {
                progress.onJobStarted(stage.stageInfo().numTasks());
              }

              @Override
              public void onTaskEnd(SparkListenerTaskEnd task) {
                if (task.taskInfo().successful()) {
                  progress.onTaskFinished(task.taskMetrics().inputMetrics().bytesRead());
                }
              }
            });
    return new Engine(
        new SparkExecutor(session, options), SparkExecutor.getSessionDefaults(session));
  }

  /** A cluster manager treats an exit with a running context as a failure. */
  static void stop() {
    if (SparkSession.getDefaultSession().isDefined()) {
      SparkSession.getDefaultSession().get().stop();
    }
  }

  /** Spark 4's general builder takes half a second to find this class, by Scala's reflection. */
  private static Class<?> findSessionClass() {
    try {
      return Class.forName("org.apache.spark.sql.classic.SparkSession");
    } catch (ClassNotFoundException onSpark3) {
      return SparkSession.class;
    }
  }
}
