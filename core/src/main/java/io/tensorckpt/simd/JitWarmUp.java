package io.tensorckpt.simd;

/**
 * Whether this process reads enough to amortize the JIT's compilation of the vector loops. Until it
 * is compiled, a vector loop is about 100 times slower than its scalar counterpart.
 */
public final class JitWarmUp {
  /** What one core's scalar loops read in the time that the JIT needs for the vector loops. */
  private static final long WARM_UP_BYTES = 512L << 20;

  private static volatile boolean isShortLived;

  private JitWarmUp() {}

  /** Declares that this process exits after it reads {@code bytes}. No result depends on this. */
  public static void setExpectedInputBytes(long bytes) {
    isShortLived = bytes < WARM_UP_BYTES * Runtime.getRuntime().availableProcessors();
  }

  public static boolean isAmortized() {
    return !isShortLived;
  }
}
