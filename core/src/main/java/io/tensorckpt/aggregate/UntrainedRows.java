package io.tensorckpt.aggregate;

import java.util.Arrays;
import java.util.BitSet;
import java.util.Comparator;
import java.util.PriorityQueue;
import java.util.stream.IntStream;

/**
 * Finds the rows of tokens that training never saw. All of them receive the same gradient from the
 * softmax, or only weight decay, so they end far closer to each other than trained rows do.
 */
final class UntrainedRows {
  private static final int SEED_COUNT = 16;
  private static final int MIN_CLUSTER_SIZE = 4;

  /** A cluster's radius, as a fraction of the median distance from its center. */
  private static final double RADIUS = 0.25;

  /** At most this many rows give a mean or a median. */
  private static final int MAX_ESTIMATE_ROWS = 1024;

  private final float[] sample;
  private final int rowCount;
  private final int width;

  UntrainedRows(float[] sample, int rowCount, int width) {
    this.sample = sample;
    this.rowCount = rowCount;
    this.width = width;
  }

  /**
   * Returns the rows in a tight cluster, other than rows of zeros. It looks near the center of all
   * rows, near the origin, and at the reserved tokens at the end.
   */
  BitSet findClusters() {
    float[] norms = computeSquaredDistances(new float[width]);
    BitSet members = new BitSet();
    addCluster(
        findNearest(computeSquaredDistances(computeMedian(listSpacedRows())), norms), members);
    addCluster(findNearest(norms, norms), members);
    addCluster(IntStream.range(rowCount - 2 * MIN_CLUSTER_SIZE + 1, rowCount).toArray(), members);
    members.stream().filter(row -> norms[row] == 0).forEach(members::clear);
    return members;
  }

  private void addCluster(int[] seeds, BitSet members) {
    if (seeds.length < MIN_CLUSTER_SIZE || Arrays.stream(seeds).allMatch(members::get)) {
      return;
    }
    float[] distances = computeSquaredDistances(computeMedian(seeds));
    double[] sorted =
        Arrays.stream(listSpacedRows()).mapToDouble(row -> distances[row]).sorted().toArray();
    double limit = RADIUS * RADIUS * sorted[sorted.length / 2];
    int[] cluster = IntStream.range(0, rowCount).filter(row -> distances[row] < limit).toArray();
    if (cluster.length >= MIN_CLUSTER_SIZE) {
      Arrays.stream(cluster).forEach(members::set);
    }
  }

  private int[] listSpacedRows() {
    int count = Math.min(rowCount, MAX_ESTIMATE_ROWS);
    return IntStream.range(0, count).map(i -> (int) ((long) i * rowCount / count)).toArray();
  }

  /** Returns the rows with the smallest {@code distances}, among those that are not zero. */
  private int[] findNearest(float[] distances, float[] norms) {
    PriorityQueue<Long> nearest = new PriorityQueue<>(Comparator.reverseOrder());
    for (int row = 0; row < rowCount; row++) {
      // The bits of non-negative floats sort as the values do.
      long key = (long) Float.floatToRawIntBits(distances[row]) << Integer.SIZE | row;
      if (norms[row] > 0 && (nearest.size() < SEED_COUNT || key < nearest.element())) {
        nearest.add(key);
        if (nearest.size() > SEED_COUNT) {
          nearest.remove();
        }
      }
    }
    return nearest.stream().mapToInt(Long::intValue).toArray();
  }

  private float[] computeMedian(int[] rows) {
    float[] median = new float[width];
    float[] column = new float[rows.length];
    for (int j = 0; j < width; j++) {
      for (int i = 0; i < rows.length; i++) {
        column[i] = sample[rows[i] * width + j];
      }
      Arrays.sort(column);
      median[j] = column[rows.length / 2];
    }
    return median;
  }

  private float[] computeSquaredDistances(float[] center) {
    float[] distances = new float[rowCount];
    for (int row = 0; row < rowCount; row++) {
      distances[row] = computeSquaredDistance(row, center);
    }
    return distances;
  }

  private float computeSquaredDistance(int row, float[] center) {
    float sum = 0;
    for (int j = 0; j < width; j++) {
      float difference = sample[row * width + j] - center[j];
      sum += difference * difference;
    }
    return sum;
  }
}
