package io.tensorckpt.aggregate;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * A locality-sensitive hash index for cosine similarity. Each key consists of the signs of a few
 * coordinates, so the coordinates must be independent and have zero mean.
 */
public final class LshIndex {
  /** Up to this many vectors, an exhaustive search is cheap and exact. */
  public static final int EXHAUSTIVE_SEARCH_LIMIT = 256;

  private static final int BAND_COUNT = 32;

  private final int size;
  private final Map<Long, List<Integer>> buckets = new HashMap<>();

  public LshIndex(List<float[]> vectors) {
    size = vectors.size();
    for (int i = 0; size > EXHAUSTIVE_SEARCH_LIMIT && i < size; i++) {
      for (long key : computeKeys(vectors.get(i), size)) {
        buckets.computeIfAbsent(key, absent -> new ArrayList<>()).add(i);
      }
    }
  }

  /**
   * Returns in ascending order the indices of the vectors that may be similar to {@code vector}.
   */
  public int[] findCandidates(float[] vector) {
    return size <= EXHAUSTIVE_SEARCH_LIMIT
        ? IntStream.range(0, size).toArray()
        : Arrays.stream(computeKeys(vector, size))
            .mapToObj(key -> buckets.getOrDefault(key, List.of()))
            .flatMap(bucket -> bucket.stream().limit(EXHAUSTIVE_SEARCH_LIMIT))
            .mapToInt(Integer::intValue)
            .sorted()
            .distinct()
            .toArray();
  }

  /**
   * Returns one key per band. Their length grows with {@code vectorCount}, so that a bucket has
   * about one false positive.
   */
  public static long[] computeKeys(float[] vector, long vectorCount) {
    int bits = Math.max(8, Math.min(20, Long.SIZE - Long.numberOfLeadingZeros(vectorCount)));
    SplittableRandom coordinates = new SplittableRandom(vector.length);
    long[] keys = new long[vector.length == 0 ? 0 : BAND_COUNT];
    for (int band = 0; band < keys.length; band++) {
      keys[band] = band;
      for (int bit = 0; bit < bits; bit++) {
        keys[band] = 2 * keys[band] + (vector[coordinates.nextInt(vector.length)] > 0 ? 1 : 0);
      }
    }
    return keys;
  }
}
