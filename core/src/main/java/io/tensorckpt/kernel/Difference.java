package io.tensorckpt.kernel;

/** The elementwise {@code values - base}. It is 0 where both are NaN or the same infinity. */
final class Difference implements Values {
  private static final int BATCH_SIZE = 8 << 10;

  private final Values values;
  private final Values base;
  private final double[] differences = new double[BATCH_SIZE];
  private final double[] baseValues = new double[BATCH_SIZE];

  Difference(Values values, Values base) {
    this.values = values;
    this.base = base;
  }

  @Override
  public void read(long offset, float[] target, int targetOffset, int count) {
    for (int processed = 0; processed < count; processed += BATCH_SIZE) {
      int length = subtract(offset + processed, count - processed);
      for (int i = 0; i < length; i++) {
        target[targetOffset + processed + i] = (float) differences[i];
      }
    }
  }

  @Override
  public void read(long offset, double[] target, int targetOffset, int count) {
    for (int processed = 0; processed < count; processed += BATCH_SIZE) {
      System.arraycopy(
          differences,
          0,
          target,
          targetOffset + processed,
          subtract(offset + processed, count - processed));
    }
  }

  @Override
  public void prefetch(long offset, long count) {
    values.prefetch(offset, count);
    base.prefetch(offset, count);
  }

  private int subtract(long offset, int maxCount) {
    int count = Math.min(BATCH_SIZE, maxCount);
    values.read(offset, differences, 0, count);
    base.read(offset, baseValues, 0, count);
    for (int i = 0; i < count; i++) {
      double difference = differences[i] - baseValues[i];
      boolean isSameNonFinite =
          Double.isNaN(difference) && Double.compare(differences[i], baseValues[i]) == 0;
      differences[i] = isSameNonFinite ? 0 : difference;
    }
    return count;
  }
}
