package io.tensorckpt.tensor;

import java.util.concurrent.CancellationException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Lets long computations that read no file check whether their job was cancelled. */
public final class Cancellation {
  private static final ThreadLocal<Runnable> CHECK = ThreadLocal.withInitial(() -> () -> {});

  private Cancellation() {}

  /**
   * Returns the result of {@code computation}, during which {@link #throwIfCancelled} runs {@code
   * check}.
   *
   * @param check throws if the job is cancelled
   */
  public static <T extends @Nullable Object> T callWithCheck(
      Runnable check, Supplier<T> computation) {
    Runnable previousCheck = CHECK.get();
    CHECK.set(check);
    try {
      return computation.get();
    } finally {
      CHECK.set(previousCheck);
    }
  }

  public static void throwIfCancelled() {
    if (Thread.currentThread().isInterrupted()) {
      throw new CancellationException("the computation was interrupted");
    }
    CHECK.get().run();
  }
}
