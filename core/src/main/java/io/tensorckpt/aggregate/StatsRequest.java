package io.tensorckpt.aggregate;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * The statistics to compute besides the moments.
 *
 * @param quantiles probabilities; empty for none
 * @param binCount the histogram's bin count; 0 for none
 * @param range the histogram's lower and upper edge, or null for each tensor's extremes
 * @param sketchLength the length of the {@link Sketch}; 0 for none
 * @param scansRows whether to compute a {@link RowStatistics}
 */
public record StatsRequest(
    boolean sha256,
    double[] quantiles,
    int binCount,
    double @Nullable [] range,
    int sketchLength,
    boolean scansRows)
    implements Serializable {
  public static final StatsRequest MOMENTS =
      new StatsRequest(false, new double[0], 0, null, 0, false);
}
