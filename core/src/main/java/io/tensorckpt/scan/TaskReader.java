package io.tensorckpt.scan;

import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.OnError;
import java.io.Closeable;
import java.io.IOException;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** A task's read session, which verifies files after reading them and reports the bytes read. */
public final class TaskReader implements Closeable {
  private final TaskScope scope;
  private final OnError onError;
  private final ReadSession session;
  private long reportedBytes;

  public TaskReader(TaskScope scope, OnError onError) {
    this.scope = scope;
    this.onError = onError;
    this.session = new ReadSession(scope.access());
  }

  ReadSession getSession() {
    return session;
  }

  /**
   * Returns the result of {@code action}, or of {@code fallback} after a failure that {@code
   * onError} tolerates.
   */
  public <T extends @Nullable Object> T read(
      Function<ReadSession, T> action, Function<FileReadException, T> fallback) {
    try {
      try {
        return action.apply(session);
      } finally {
        scope.bytesRead().accept(session.bytesRead() - reportedBytes);
        reportedBytes = session.bytesRead();
        // A file that was rewritten during the read looks corrupt, so report the change instead.
        session.verifyFilesUnchanged();
      }
    } catch (FileReadException e) {
      if (scope.access().isCancelled() || onError.shouldFail(e)) {
        throw e;
      }
      return fallback.apply(e);
    }
  }

  @Override
  public void close() throws IOException {
    session.close();
  }
}
