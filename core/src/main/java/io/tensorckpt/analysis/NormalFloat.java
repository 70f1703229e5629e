package io.tensorckpt.analysis;

/** The 4-bit NormalFloat type of QLoRA, whose levels are quantiles of a normal distribution. */
final class NormalFloat {
  private static final float[] LEVELS = {
    -1f, -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0f,
    0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1f
  };

  /** An interval of the lookup table is so short that it holds at most one decision threshold. */
  private static final int INTERVALS_PER_UNIT = 32;

  /** By interval: the index of the level that is nearest to its lower end. */
  private static final int[] FIRST_LEVELS = new int[2 * INTERVALS_PER_UNIT + 1];

  /** By level: the midpoint between it and the next. */
  private static final float[] THRESHOLDS = new float[LEVELS.length];

  static {
    for (int level = 0; level < LEVELS.length; level++) {
      THRESHOLDS[level] = level + 1 < LEVELS.length ? (LEVELS[level] + LEVELS[level + 1]) / 2 : 2;
    }
    for (int interval = 0, level = 0; interval < FIRST_LEVELS.length; interval++) {
      level += (float) interval / INTERVALS_PER_UNIT - 1 > THRESHOLDS[level] ? 1 : 0;
      FIRST_LEVELS[interval] = level;
    }
  }

  private NormalFloat() {}

  /** Rounds a range of {@code values} to the levels times {@code max}, its largest magnitude. */
  static void round(float[] values, float[] output, int from, int to, float max) {
    float divisor = max == 0 ? 1 : max;
    for (int i = from; i < to; i++) {
      float scaled = values[i] / divisor;
      int level = FIRST_LEVELS[(int) ((scaled + 1) * INTERVALS_PER_UNIT)];
      // The sign bit avoids an unpredictable branch.
      output[i] =
          max * LEVELS[level + (Float.floatToRawIntBits(THRESHOLDS[level] - scaled) >>> 31)];
    }
  }
}
