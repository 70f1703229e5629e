package io.tensorckpt.option;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * The defaults that come from a Spark session's settings.
 *
 * @param timeZone null for the system's
 * @param dataTaskBytes the most input bytes of a task that returns tensor data
 * @param localTaskBytes the most input bytes of a task that aggregates local files
 */
public record Defaults(
    boolean ignoreCorruptFiles,
    boolean ignoreMissingFiles,
    @Nullable String timeZone,
    long dataTaskBytes,
    long localTaskBytes)
    implements Serializable {
  /** A task on a thread has almost no overhead, so small tasks balance the load best. */
  public static final Defaults WITHOUT_SPARK =
      new Defaults(false, false, null, 128 << 20, 128 << 20);
}
