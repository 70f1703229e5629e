package io.tensorckpt.spark.internal;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.JobArtifactSet$;
import org.apache.spark.JobArtifactState;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskContext$;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.util.Utils;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.reflect.ClassTag$;

/** The internal Spark APIs that task execution needs. */
public final class Scheduling {
  private Scheduling() {}

  public static Configuration createHadoopConfiguration(SparkSession session) {
    return SparkInternalApi.SESSION_STATE.callOrFallBack(
        () -> session.sessionState().newHadoopConf(),
        () -> {
          Configuration configuration =
              new Configuration(session.sparkContext().hadoopConfiguration());
          ScalaLists.toJavaMap(session.conf().getAll()).forEach(configuration::set);
          return configuration;
        });
  }

  /**
   * Creates one partition for each item, with the corresponding {@code hosts} as preferred
   * locations.
   */
  @SuppressWarnings("unchecked")
  public static <T> JavaRDD<T> parallelizeWithLocality(
      JavaSparkContext context, List<T> items, List<List<String>> hosts) {
    Supplier<JavaRDD<T>> withoutLocality = () -> context.parallelize(items, items.size());
    if (hosts.stream().allMatch(List::isEmpty)) {
      return withoutLocality.get();
    }
    return SparkInternalApi.PLACEMENT.callOrFallBack(
        () -> {
          List<Object> itemsWithHosts = new ArrayList<>();
          for (int i = 0; i < items.size(); i++) {
            itemsWithHosts.add(new Tuple2<>(items.get(i), ScalaLists.of(hosts.get(i))));
          }
          ClassTag<T> tag = ClassTag$.MODULE$.apply(Object.class);
          Method makeRdd = SparkContext.class.getMethod("makeRDD", ScalaLists.SEQ, ClassTag.class);
          return JavaRDD.fromRDD(
              (RDD<T>) makeRdd.invoke(context.sc(), ScalaLists.of(itemsWithHosts), tag), tag);
        },
        withoutLocality);
  }

  public static String getTempDirectory() {
    return SparkInternalApi.TASK_CONTEXT.callOrFallBack(
        () -> Utils.getLocalDir(SparkEnv.get().conf()), () -> System.getProperty("java.io.tmpdir"));
  }

  /** Propagates the current task context, whose local properties may hold credentials. */
  public static Runnable wrapWithTaskContext(Runnable action) {
    TaskContext task = TaskContext.get();
    return () -> {
      runIfSupported(() -> TaskContext$.MODULE$.setTaskContext(task));
      action.run();
    };
  }

  /** Propagates the session's jars to the jobs that {@code action} submits on another thread. */
  public static Runnable wrapWithJobArtifacts(Runnable action) {
    return SparkInternalApi.JOB_ARTIFACTS.<Runnable>callOrFallBack(
        () -> {
          scala.Option<JobArtifactState> state =
              JobArtifactSet$.MODULE$.getCurrentJobArtifactState();
          if (state.isEmpty()) {
            return action;
          }
          return () -> {
            JobArtifactSet$.MODULE$.withActiveJobArtifactState(
                state.get(),
                () -> {
                  action.run();
                  return true;
                });
          };
        },
        () -> action);
  }

  public static void addBytesRead(TaskContext task, long bytes) {
    runIfSupported(() -> task.taskMetrics().inputMetrics().incBytesRead(bytes));
  }

  public static void setBytesWritten(TaskContext task, long bytes) {
    runIfSupported(() -> task.taskMetrics().outputMetrics().setBytesWritten(bytes));
  }

  private static void runIfSupported(Runnable action) {
    SparkInternalApi.TASK_CONTEXT.callOrFallBack(
        () -> {
          action.run();
          return true;
        },
        () -> false);
  }
}
