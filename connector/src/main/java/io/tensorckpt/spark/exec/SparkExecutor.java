package io.tensorckpt.spark.exec;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.HadoopAccess;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.OptionType;
import io.tensorckpt.spark.internal.Scheduling;
import io.tensorckpt.util.Metric;
import io.tensorckpt.util.Metrics;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.util.SerializableConfiguration;
import org.jspecify.annotations.Nullable;

/** Runs one query's tasks as Spark jobs. Spark decides which attempt of a task counts. */
public final class SparkExecutor implements Executor {
  /** Aggregates have small results, and each Spark task has an overhead. */
  private static final long LOCAL_TASK_BYTES = 2L << 30;

  private static final String CALL_SITE_KEY = "callSite.short";

  /** Gives tasks the query's file systems. The local disk needs no configuration, and gets none. */
  public record TaskScopeFactory(@Nullable Broadcast<SerializableConfiguration> configuration)
      implements Serializable {
    private static final FileAccess UNCONFIGURED = new FileAccess(new Configuration(false));

    /**
     * Outside a task, the scope reports nothing. A cancelled job does not interrupt its tasks
     * unless it was told to.
     */
    public TaskScope createScope(LongConsumer bytesRead) {
      TaskContext task = TaskContext.get();
      FileAccess access =
          configuration == null ? UNCONFIGURED : new FileAccess(configuration.value().value());
      if (task == null) {
        return new TaskScope(access, 0, bytes -> {}, bytes -> {});
      }
      return new TaskScope(
          access
              .withMetrics(new Metrics())
              .withCancellationCheck(task::isInterrupted)
              .withTempDirectory(Scheduling::getTempDirectory)
              .withContextPropagator(Scheduling::wrapWithTaskContext),
          task.taskAttemptId(),
          bytesRead,
          bytes -> Scheduling.setBytesWritten(task, bytes));
    }

    public TaskScope createScope() {
      return createScope(bytes -> Scheduling.addBytesRead(TaskContext.get(), bytes));
    }
  }

  private record TaskResult<R>(R value, Map<Metric, Long> metrics) implements Serializable {}

  private final JavaSparkContext context;
  private final Configuration configuration;
  private final FileAccess access;
  private TaskScopeFactory scopeFactory = new TaskScopeFactory(null);

  /**
   * @param options the query's, of which those with a dot go to Hadoop
   */
  public SparkExecutor(SparkSession session, Map<String, String> options) {
    context = JavaSparkContext.fromSparkContext(session.sparkContext());
    configuration = HadoopAccess.configure(Scheduling.createHadoopConfiguration(session), options);
    access = new FileAccess(configuration).withContextPropagator(Scheduling::wrapWithJobArtifacts);
  }

  public static Defaults getSessionDefaults(SparkSession session) {
    return new Defaults(
        Boolean.parseBoolean(session.conf().get("spark.sql.files.ignoreCorruptFiles").strip()),
        Boolean.parseBoolean(session.conf().get("spark.sql.files.ignoreMissingFiles").strip()),
        session.conf().get("spark.sql.session.timeZone"),
        OptionType.parseSize(session.conf().get("spark.sql.files.maxPartitionBytes")),
        LOCAL_TASK_BYTES);
  }

  @Override
  public FileAccess access() {
    return access;
  }

  @Override
  public int parallelism() {
    return context.defaultParallelism();
  }

  @Override
  public boolean isDistributed() {
    return !context.isLocal();
  }

  public <T> Broadcast<T> broadcast(T value) {
    return context.broadcast(value);
  }

  /** Returns the scopes for tasks that use the file systems which the planner has used so far. */
  public synchronized TaskScopeFactory getScopeFactory() {
    if (access.hasAccessedRemote() && scopeFactory.configuration == null) {
      scopeFactory =
          new TaskScopeFactory(context.broadcast(new SerializableConfiguration(configuration)));
    }
    return scopeFactory;
  }

  @Override
  public <R> void run(List<? extends Task<R>> tasks, Consumer<R> results) {
    if (tasks.isEmpty()) {
      return;
    }
    TaskScopeFactory factory = getScopeFactory();
    List<byte[]> packed = tasks.stream().map(Serialized::serialize).toList();
    List<byte[]> packedResults =
        runJob(
            tasks.get(0).getJobName(),
            () ->
                Scheduling.parallelizeWithLocality(
                        context, packed, tasks.stream().map(Task::getPreferredHosts).toList())
                    .map(task -> runTask(task, factory.createScope()))
                    .collect());
    packedResults.forEach(packedResult -> results.accept(unpackResult(packedResult)));
  }

  private static byte[] runTask(byte[] packedTask, TaskScope scope) throws IOException {
    return packResult(Serialized.<Task<?>>deserialize(packedTask).run(scope), scope);
  }

  /** Serializes a task's result together with the metrics of its {@code scope}. */
  public static byte[] packResult(Object value, TaskScope scope) {
    return Serialized.serialize(new TaskResult<>(value, scope.access().metrics().getValues()));
  }

  /** Returns the value that {@link #packResult} was given, and adds its metrics to the query's. */
  @SuppressWarnings("TypeParameterUnusedInFormals")
  public <R> R unpackResult(byte[] packedResult) {
    TaskResult<R> result = Serialized.deserialize(packedResult);
    access.metrics().addAll(result.metrics);
    return result.value;
  }

  /** Names the jobs and stages of {@code action} in the UI. The user's job description is kept. */
  public <R> R runJob(String name, Supplier<R> action) {
    String previous = context.getLocalProperty(CALL_SITE_KEY);
    context.setLocalProperty(CALL_SITE_KEY, "tensorckpt: " + name);
    try {
      return action.get();
    } finally {
      context.setLocalProperty(CALL_SITE_KEY, previous);
    }
  }
}
