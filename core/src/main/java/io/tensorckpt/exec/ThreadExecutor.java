package io.tensorckpt.exec;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.Threads;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;

/** Runs tasks on a thread pool in this process. */
public record ThreadExecutor(FileAccess access, int parallelism, ProgressListener progress)
    implements Executor {
  private static final AtomicLong ATTEMPTS = new AtomicLong();

  @Override
  public boolean isDistributed() {
    return false;
  }

  @Override
  public <R> void run(List<? extends Task<R>> tasks, Consumer<R> results) throws IOException {
    AtomicBoolean isFinished = new AtomicBoolean();
    FileAccess taskAccess = access.withCancellationCheck(isFinished::get);
    ExecutorService pool = access.threads().createPool(parallelism);
    Deque<Future<R>> running = new ArrayDeque<>();
    progress.onJobStarted(tasks.size());
    try {
      tasks.forEach(task -> running.add(pool.submit(() -> runTask(task, taskAccess))));
      while (!running.isEmpty()) {
        results.accept(Threads.await(running.remove()));
      }
    } finally {
      isFinished.set(true);
      pool.shutdown();
      // Wait for all tasks, since the caller may delete the files that they are writing.
      running.forEach(ThreadExecutor::awaitQuietly);
    }
  }

  private <R> R runTask(Task<R> task, FileAccess taskAccess) throws IOException {
    taskAccess.throwIfCancelled();
    AtomicLong bytesRead = new AtomicLong();
    R result =
        task.run(
            new TaskScope(
                taskAccess, ATTEMPTS.incrementAndGet(), bytesRead::addAndGet, written -> {}));
    progress.onTaskFinished(bytesRead.get());
    return result;
  }

  private static void awaitQuietly(Future<?> task) {
    try {
      Threads.await(task);
    } catch (IOException | RuntimeException cancelled) {
      // The first failure is the one to report.
    }
  }
}
