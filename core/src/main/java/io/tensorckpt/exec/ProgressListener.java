package io.tensorckpt.exec;

/** Receives an executor's progress. Its methods may be called from any thread. */
public interface ProgressListener {
  ProgressListener NONE = new ProgressListener() {};

  default void onJobStarted(int taskCount) {}

  default void onTaskFinished(long bytesRead) {}
}
