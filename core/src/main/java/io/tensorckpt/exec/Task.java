package io.tensorckpt.exec;

import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Locale;

/**
 * A unit of work. It may run on another machine, be retried, or run concurrently with a speculative
 * copy of itself, so its side effects must be idempotent or specific to the attempt.
 *
 * @param <R> the result type, which must be serializable
 */
public interface Task<R> extends Serializable {
  /**
   * Runs one attempt, and closes everything that it opens.
   *
   * @param scope the file access and metrics of this attempt, valid only during the call
   * @return the result
   * @throws IOException if I/O fails or the job is cancelled
   */
  R run(TaskScope scope) throws IOException;

  /** Returns the name of the task's job in Spark's UI: by default, the words of the class name. */
  default String getJobName() {
    return getClass()
        .getSimpleName()
        .replaceFirst("Task$", "")
        .replaceAll("(?<=[a-z])(?=[A-Z])", " ")
        .toLowerCase(Locale.ROOT);
  }

  /** Returns the hosts that store the task's input, best first, or an empty list for any host. */
  default List<String> getPreferredHosts() {
    return List.of();
  }
}
