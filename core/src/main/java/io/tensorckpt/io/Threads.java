package io.tensorckpt.io;

import io.tensorckpt.simd.NonInlinedCall;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.Stream;

/**
 * Runs work on threads that inherit the caller's context. Each use creates new threads, so that
 * they inherit the caller's thread-locals and class loader, where some platforms keep credentials.
 *
 * @param propagators copy the context that a new thread does not inherit
 */
public record Threads(List<ContextPropagator> propagators) {
  public static final int CORE_COUNT = Runtime.getRuntime().availableProcessors();

  /** Enough requests in flight to hide an object store's latency. */
  public static final int MAX_CONCURRENT_REQUESTS = 32;

  static final Threads WITHOUT_CONTEXT = new Threads(List.of());
  private static final int IDLE_TIMEOUT_SECONDS = 10;

  public interface ContextPropagator {
    /** Captures the calling thread's context, and returns {@code action} wrapped to run in it. */
    Runnable wrap(Runnable action);
  }

  public interface IoRunnable {
    void run() throws IOException;
  }

  public interface IoConsumer<T> {
    void run(T item) throws IOException;
  }

  Threads withPropagator(ContextPropagator propagator) {
    return new Threads(Stream.concat(propagators.stream(), Stream.of(propagator)).toList());
  }

  /** Creates a pool. Only the calling thread may submit to it, and must shut it down. */
  public ExecutorService createPool(int threadCount) {
    return createPool(threadCount, threadCount, new LinkedBlockingQueue<>());
  }

  /** Like {@link #createPool}, but starts a thread only if none is idle, and without a limit. */
  ExecutorService createCachedPool() {
    return createPool(0, Integer.MAX_VALUE, new SynchronousQueue<>());
  }

  private ExecutorService createPool(int coreCount, int maxCount, BlockingQueue<Runnable> queue) {
    ThreadPoolExecutor pool =
        new ThreadPoolExecutor(
            coreCount,
            maxCount,
            IDLE_TIMEOUT_SECONDS,
            TimeUnit.SECONDS,
            queue,
            action -> {
              for (ContextPropagator propagator : propagators) {
                action = propagator.wrap(action);
              }
              Thread thread = new Thread(action, "tensorckpt");
              thread.setDaemon(true);
              return thread;
            });
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  /** Maps {@code items} concurrently. All calls have completed when this returns or throws. */
  public <T, R> List<R> map(int threadCount, List<T> items, Function<T, R> action) {
    if (items.size() <= 1) {
      return items.stream().map(action).toList();
    }
    ExecutorService pool = createPool(threadCount);
    try {
      List<Callable<R>> calls = new ArrayList<>();
      items.forEach(item -> calls.add(() -> action.apply(item)));
      List<R> results = new ArrayList<>();
      for (Future<R> result : pool.invokeAll(calls)) {
        results.add(await(result));
      }
      return Collections.unmodifiableList(results);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CancellationException("cancelled");
    } finally {
      pool.shutdown();
    }
  }

  public <T> void forEach(int threadCount, List<T> items, IoConsumer<T> action) throws IOException {
    try {
      map(
          threadCount,
          items,
          item -> {
            try {
              action.run(item);
              return item;
            } catch (IOException e) {
              throw new UncheckedIOException(e);
            }
          });
    } catch (UncheckedIOException e) {
      throw e.getCause();
    }
  }

  /** Waits for {@code result}, and returns its value or rethrows its exception. */
  public static <R> R await(Future<R> result) throws IOException {
    try {
      return result.get();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("cancelled");
    } catch (ExecutionException e) {
      if (e.getCause() instanceof IOException failure) {
        throw failure;
      }
      throw NonInlinedCall.toUnchecked(Objects.requireNonNull(e.getCause()));
    }
  }
}
