package io.tensorckpt.scan;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/**
 * Packs items into tasks, in order and in waves: each wave has one task of equal size for each
 * core. Tasks cost time to start, so a wave takes most of the remaining bytes, and later waves even
 * out the finish.
 */
record TaskPacker(long maxBytes, int coreCount, boolean isRemote) {
  /** With at most this many bytes remaining per core, another wave costs more than it balances. */
  private static final double FINAL_WAVE_LOCAL_BYTES = 384 << 20;

  /** A remote task also waits for its first request. */
  private static final double FINAL_WAVE_REMOTE_BYTES = 768 << 20;

  private static final double WAVE_FRACTION = 0.75;
  private static final double MIN_TASK_BYTES = 4 << 20;

  /** The items from index {@code from} to {@code to}, exclusive. */
  record Span(int from, int to) {}

  /**
   * @param keyByIndex adjacent items with equal keys stay in one task; null for no key
   */
  List<Span> pack(long[] costs, IntFunction<@Nullable Object> keyByIndex) {
    double remainingBytes = Arrays.stream(costs).asDoubleStream().sum();
    double remainingWaveBytes = 0;
    List<Span> spans = new ArrayList<>();
    for (int from = 0, to; from < costs.length; from = to) {
      int idleCores = coreCount - spans.size() % coreCount;
      if (idleCores == coreCount) {
        boolean isFinalWave =
            remainingBytes / coreCount
                <= (isRemote ? FINAL_WAVE_REMOTE_BYTES : FINAL_WAVE_LOCAL_BYTES);
        remainingWaveBytes = isFinalWave ? remainingBytes : remainingBytes * WAVE_FRACTION;
      }
      double target = Math.max(MIN_TASK_BYTES, remainingWaveBytes / idleCores);
      double size = (double) costs[from];
      for (to = from + 1; to < costs.length && maxBytes > 0; to++) {
        Object key = keyByIndex.apply(to);
        boolean fits =
            size + (double) costs[to] / 2 <= target
                && size + (double) costs[to] <= (double) maxBytes;
        if (!fits && (key == null || !key.equals(keyByIndex.apply(to - 1)))) {
          break;
        }
        size += (double) costs[to];
      }
      spans.add(new Span(from, to));
      remainingBytes -= size;
      remainingWaveBytes -= size;
    }
    return spans;
  }
}
