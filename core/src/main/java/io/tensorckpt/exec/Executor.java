package io.tensorckpt.exec;

import io.tensorckpt.io.FileAccess;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** Runs planned tasks, on local threads or on Spark. */
public interface Executor {
  /** Returns the file access for planning. Tasks must use that of their {@link TaskScope}. */
  FileAccess access();

  /** Returns the number of tasks that can run concurrently. */
  int parallelism();

  /** Returns whether tasks run outside the process that plans them. */
  boolean isDistributed();

  /**
   * Runs tasks, and blocks until all have succeeded or one has failed.
   *
   * @param tasks the tasks, each of which may be serialized and attempted more than once
   * @param results receives one result for each task, in task order, on the calling thread; it may
   *     have received some results when a later task fails
   * @throws IOException if a task throws it, or the calling thread is interrupted; a distributed
   *     executor may report a task's failure as an unchecked exception instead
   */
  <R> void run(List<? extends Task<R>> tasks, Consumer<R> results) throws IOException;

  /**
   * Runs tasks and collects their results in memory.
   *
   * @param tasks the tasks to run
   * @return one result for each task, in task order
   * @throws IOException as {@link #run(List, Consumer)} does
   */
  default <R> List<R> run(List<? extends Task<R>> tasks) throws IOException {
    List<R> results = new ArrayList<>();
    run(tasks, results::add);
    return results;
  }
}
