package io.tensorckpt.aggregate;

import io.tensorckpt.simd.SignedSums;
import java.util.Arrays;

/**
 * A count sketch, version 1. Users store sketches, so the values must never change.
 *
 * <p>The input is split into chunks of the sketch's length. Each chunk is multiplied by a range of
 * a fixed sign sequence, rotated, and added. The chunk index alone determines the range, the
 * rotation and one more sign.
 */
public final class Sketch {
  public static final int MAX_LENGTH = 1 << 16;

  private static final int SIGN_OFFSET_COUNT = 1 << 11;
  private static final long GOLDEN_GAMMA = 0x9E3779B97F4A7C15L;

  /** Float32 sums are flushed to float64 after this many terms. */
  private static final int MAX_FLOAT_TERMS = 256;

  private static final int NEGATED_OFFSET = SIGN_OFFSET_COUNT + MAX_LENGTH;

  /** The sequence, and then its negation. */
  private static final float[] SIGNS = new float[2 * NEGATED_OFFSET];

  static {
    for (int i = 0; i < NEGATED_OFFSET; i++) {
      SIGNS[i] = computeHash(~i) < 0 ? -1 : 1;
      SIGNS[NEGATED_OFFSET + i] = -SIGNS[i];
    }
  }

  private final int length;
  private final double[] totals;

  /** Twice the sketch's length, so that a rotated chunk need not wrap around. */
  private final float[] sums;

  private final SignedSums loop;
  private long position;

  Sketch(int length, long position) {
    this.length = length;
    this.position = position;
    totals = new double[length];
    sums = new float[2 * length];
    loop = new SignedSums(SIGNS, sums);
  }

  /** SplitMix64. */
  private static long computeHash(long number) {
    long z = (number + 1) * GOLDEN_GAMMA;
    z = (z ^ (z >>> 30)) * 0xBF58476D1CE4E5B9L;
    z = (z ^ (z >>> 27)) * 0x94D049BB133111EBL;
    return z ^ (z >>> 31);
  }

  void add(float[] values, int count) {
    long chunk = position / length;
    int chunkOffset = (int) (position - chunk * length);
    for (int offset = 0; offset < count; chunk++, chunkOffset = 0) {
      if (chunkOffset == 0 && chunk % MAX_FLOAT_TERMS == 0) {
        loop.addQueuedRanges(values);
        flush();
      }
      long hash = computeHash(chunk);
      int rotation = (int) ((((hash >>> 16) & 0xFFFFFFFFL) * length) >>> 32);
      int rangeLength = Math.min(count - offset, length - chunkOffset);
      loop.queueRange(
          offset,
          (int) (hash & (SIGN_OFFSET_COUNT - 1)) + chunkOffset + (hash < 0 ? NEGATED_OFFSET : 0),
          rotation + chunkOffset,
          rangeLength);
      offset += rangeLength;
    }
    loop.addQueuedRanges(values);
    position += count;
  }

  double[] finish() {
    flush();
    return totals;
  }

  private void flush() {
    for (int i = 0; i < length; i++) {
      totals[i] += (double) sums[i] + sums[length + i];
    }
    Arrays.fill(sums, 0);
  }
}
