package io.tensorckpt.simd;

/**
 * Adds ranges of a batch to sums, each value times 1 or -1. That product is exact, so the vector
 * loop's FMA is bit-identical.
 */
public final class SignedSums {
  static final int INTS_PER_RANGE = 4;

  final float[] signs;
  final float[] sums;

  /** For each range: the offsets of its values, signs and sums, and its length. */
  final int[] ranges = new int[INTS_PER_RANGE * SimdProvider.BATCH_SIZE];

  int rangeEnd;
  float[] values = {};

  public SignedSums(float[] signs, float[] sums) {
    this.signs = signs;
    this.sums = sums;
  }

  public void queueRange(int valueOffset, int signOffset, int sumOffset, int length) {
    ranges[rangeEnd++] = valueOffset;
    ranges[rangeEnd++] = signOffset;
    ranges[rangeEnd++] = sumOffset;
    ranges[rangeEnd++] = length;
  }

  /** Adds the queued ranges of {@code batch}, and clears the queue. */
  public void addQueuedRanges(float[] batch) {
    values = batch;
    if (!SimdProvider.getInstance().tryAddSigned(this)) {
      for (int rangeIndex = 0; rangeIndex < rangeEnd; rangeIndex += INTS_PER_RANGE) {
        addRange(0, rangeIndex);
      }
    }
    rangeEnd = 0;
  }

  void addRange(int first, int rangeIndex) {
    int valueOffset = ranges[rangeIndex];
    int signOffset = ranges[rangeIndex + 1];
    int sumOffset = ranges[rangeIndex + 2];
    for (int i = first, length = ranges[rangeIndex + 3]; i < length; i++) {
      sums[sumOffset + i] += values[valueOffset + i] * signs[signOffset + i];
    }
  }
}
