package io.tensorckpt.write;

import io.tensorckpt.io.Threads;
import java.io.IOException;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.UnaryOperator;

/** Intercepts each call that a driver makes to the real file system. */
public final class FaultInjector implements UnaryOperator<OutputFileSystem> {
  /** Simulates a kill: the writer catches no {@link Error}, so it cleans nothing up. */
  public static final class Crash extends Error {
    private static final long serialVersionUID = 1;
  }

  public enum Operation {
    CREATE,
    PUBLISH,
    REMOVE,
    SYNC,
    DELETE
  }

  /**
   * @param path the path that the call changes or syncs
   */
  public record Call(Operation operation, String path) {
    public boolean matches(Operation expected, String pathSuffix) {
      return operation == expected && path.endsWith(pathSuffix);
    }

    boolean isChange() {
      return operation != Operation.SYNC;
    }
  }

  public interface Interceptor {
    void beforeCall(Call call) throws IOException;
  }

  private final Interceptor interceptor;

  public FaultInjector(Interceptor interceptor) {
    this.interceptor = interceptor;
  }

  /** Runs {@code action} before the change at {@code index}, counted from 0. */
  public static FaultInjector runBeforeChange(int index, Runnable action) {
    AtomicInteger changeCount = new AtomicInteger();
    return new FaultInjector(call -> {
      if (call.isChange() && changeCount.getAndIncrement() == index) {
        action.run();
      }
    });
  }

  /** Allows {@code changeLimit} changes, and throws {@link Crash} in place of each later one. */
  public static FaultInjector crashAfter(int changeLimit) {
    AtomicInteger changeCount = new AtomicInteger();
    return new FaultInjector(call -> {
      if (call.isChange() && changeCount.getAndIncrement() >= changeLimit) {
        throw new Crash();
      }
    });
  }

  /** Returns whether {@code write} crashed. Any other failure is thrown. */
  public static boolean runUntilCrash(Threads.IoRunnable write) throws IOException {
    try {
      write.run();
      return false;
    } catch (Crash expected) {
      return true;
    }
  }

  @Override
  public OutputFileSystem apply(OutputFileSystem delegate) {
    return new OutputFileSystem() {
      @Override
      public StagedOutput createFile(String path, CreateOptions options) throws IOException {
        intercept(Operation.CREATE, path);
        return delegate.createFile(path, options);
      }

      @Override
      public boolean canReopen(String path) {
        return delegate.canReopen(path);
      }

      @Override
      public StagedOutput reopenFile(String path, long position) throws IOException {
        return delegate.reopenFile(path, position);
      }

      @Override
      public Optional<Concatenator> findConcatenator() throws IOException {
        return delegate.findConcatenator();
      }

      @Override
      public long getMinTaskBytes() throws IOException {
        return delegate.getMinTaskBytes();
      }

      @Override
      public boolean createLink(String existingPath, String linkPath) throws IOException {
        return delegate.createLink(existingPath, linkPath);
      }

      @Override
      public boolean replacesAtomically() throws IOException {
        return delegate.replacesAtomically();
      }

      @Override
      public void publishFile(String stagedPath, String path) throws IOException {
        intercept(Operation.PUBLISH, path);
        delegate.publishFile(stagedPath, path);
      }

      @Override
      public void deleteFenced(String path, String fencingToken) throws IOException {
        intercept(Operation.REMOVE, path);
        delegate.deleteFenced(path, fencingToken);
      }

      @Override
      public void sync(String path) throws IOException {
        intercept(Operation.SYNC, path);
        delegate.sync(path);
      }

      @Override
      public void awaitPublishers() throws IOException {
        delegate.awaitPublishers();
      }

      @Override
      public void delete(String path) throws IOException {
        intercept(Operation.DELETE, path);
        delegate.delete(path);
      }

      @Override
      public void deleteIfEmpty(String directory) throws IOException {
        intercept(Operation.DELETE, directory);
        delegate.deleteIfEmpty(directory);
      }
    };
  }

  /** Runs for one call at a time, so that no call overtakes the interceptor. */
  private synchronized void intercept(Operation operation, String path) throws IOException {
    interceptor.beforeCall(new Call(operation, path));
  }
}
