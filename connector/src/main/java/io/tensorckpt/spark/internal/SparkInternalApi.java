package io.tensorckpt.spark.internal;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.slf4j.LoggerFactory;

/**
 * The uses of Spark's internal APIs. Each has a fallback on public API, which is used permanently
 * once the internal API fails to link.
 */
public enum SparkInternalApi {
  FILTERS("only simple filters are applied while planning"),
  PREVIEW("show() reads whole tensors"),
  OPERANDS("the tensor_ functions load whole tensors into memory"),
  SHARED_WEIGHTS("a weight from a broadcast join or a subquery is copied for each row"),
  BATCHING("tensor_matmul reads its weight again for each row"),
  FUNCTIONS("the tensor_ functions need their catalog's name, as in tensorckpt.tensor_norms"),
  TABLE_FUNCTION("the table-valued function tensorckpt is not available"),
  PATH_OPTIONS("WITH cannot give a path table the options that change its columns"),
  WRITE_PLAN(
      "a write materializes rows, does not copy its source's file name and metadata, and checks a cast only if the read sets the option overflow"),
  CACHE_REFRESH("an overwrite clears every cached frame"),
  SESSION_STATE("Hadoop is configured from the context and the session's settings alone"),
  JOB_ARTIFACTS("the jobs of a partitioned write use the jars of all Spark Connect sessions"),
  PLACEMENT("tasks for very large tensors ignore data locality"),
  TASK_CONTEXT("temporary files go to java.io.tmpdir, and writes report no bytes");

  /** The system property that disables hooks: a comma-separated list of names. */
  public static final String DISABLED_PROPERTY = "tensorckpt.hooks.off";

  private static final Set<SparkInternalApi> UNAVAILABLE = ConcurrentHashMap.newKeySet();
  private static final Set<SparkInternalApi> LOGGED = ConcurrentHashMap.newKeySet();

  public interface InternalCall<T> {
    T get() throws ReflectiveOperationException;
  }

  private final String consequence;

  SparkInternalApi(String consequence) {
    this.consequence = consequence;
  }

  public <T> T callOrFallBack(InternalCall<T> internal, Supplier<T> fallback) {
    Throwable cause = null;
    if (!UNAVAILABLE.contains(this)
        && !System.getProperty(DISABLED_PROPERTY, "").contains(name())) {
      try {
        return internal.get();
      } catch (ReflectiveOperationException | LinkageError e) {
        UNAVAILABLE.add(this);
        cause = e;
      }
    }
    if (LOGGED.add(this)) {
      LoggerFactory.getLogger(SparkInternalApi.class)
          .warn("tensorckpt's hook {} is off: {}", this, consequence, cause);
    }
    return fallback.get();
  }
}
