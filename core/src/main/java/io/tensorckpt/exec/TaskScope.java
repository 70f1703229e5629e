package io.tensorckpt.exec;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.util.Metric;
import java.util.function.LongConsumer;

/**
 * The context that an executor provides to one attempt of a task.
 *
 * @param attempt an ID that is unique among all attempts in the job
 */
public record TaskScope(
    FileAccess access, long attempt, LongConsumer bytesRead, LongConsumer bytesWritten) {
  /** Reports the total that the attempt has written. Call it once. */
  public void reportBytesWritten(long bytes) {
    bytesWritten.accept(bytes);
    access.metrics().add(Metric.BYTES_WRITTEN, bytes);
  }
}
