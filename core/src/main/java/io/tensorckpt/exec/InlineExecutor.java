package io.tensorckpt.exec;

import io.tensorckpt.io.FileAccess;
import java.io.IOException;
import java.util.List;
import java.util.function.Consumer;

/** Runs tasks one after another, inside the task that {@code scope} belongs to. */
public record InlineExecutor(TaskScope scope) implements Executor {
  @Override
  public FileAccess access() {
    return scope.access();
  }

  @Override
  public int parallelism() {
    return 1;
  }

  @Override
  public boolean isDistributed() {
    return false;
  }

  @Override
  public <R> void run(List<? extends Task<R>> tasks, Consumer<R> results) throws IOException {
    for (Task<R> task : tasks) {
      results.accept(task.run(scope));
    }
  }
}
