package io.tensorckpt.aggregate;

import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.util.Arrays;

/**
 * Counts each bit pattern of a narrow dtype. Every statistic follows from these counts, which need
 * no floating-point arithmetic. It counts 16-bit words for every dtype.
 */
final class CodeCounts {
  /** Below this, scanning the table costs more than counting saves. */
  private static final int MIN_BYTES = 512 << 10;

  private static final ThreadLocal<CodeCounts> THREAD_LOCAL =
      ThreadLocal.withInitial(CodeCounts::new);

  private final int[] counts = new int[1 << Character.SIZE];
  private final char[] words = new char[ValueCursor.MAX_BATCH_SIZE];

  /** Only the vector sums of 16-bit values are faster, and they produce no distribution. */
  static boolean isFastest(DType dtype, long elements, boolean needsDistribution) {
    return dtype.isNarrow()
        && dtype.byteCount(elements) >= MIN_BYTES
        && elements <= Integer.MAX_VALUE
        && (needsDistribution
            || SimdProvider.getInstance().getFloatLaneCount() == 0
            || dtype.unitBytes() == 1);
  }

  static CodeCounts resetThreadLocal() {
    CodeCounts instance = THREAD_LOCAL.get();
    Arrays.fill(instance.counts, 0);
    return instance;
  }

  /** {@code length} must be a multiple of the batch size. */
  void add(ValueCursor batch, int length) {
    int count = (int) batch.getDtype().byteCount(length) / Character.BYTES;
    batch.getBytes().asCharBuffer().get(words, 0, count);
    for (int i = 0; i < count; i++) {
      counts[words[i]]++;
    }
  }

  void forEach(DType dtype, ValueCounts.Visitor visitor) {
    float[] values = CodeTable.of(dtype);
    int[] codeCounts = values.length == counts.length ? counts : splitWordCounts(values.length);
    for (int code = 0; code < values.length; code++) {
      if (codeCounts[code] > 0) {
        visitor.visit(values[code], codeCounts[code]);
      }
    }
  }

  private int[] splitWordCounts(int codeCount) {
    int[] byteCounts = new int[1 << Byte.SIZE];
    for (int high = 0; high < byteCounts.length; high++) {
      int total = 0;
      for (int low = 0; low < byteCounts.length; low++) {
        int count = counts[high << Byte.SIZE | low];
        byteCounts[low] += count;
        total += count;
      }
      byteCounts[high] += total;
    }
    int bits = Integer.numberOfTrailingZeros(codeCount);
    int[] codeCounts = new int[codeCount];
    for (int pattern = 0; pattern < byteCounts.length; pattern++) {
      for (int shift = 0; shift < Byte.SIZE; shift += bits) {
        codeCounts[pattern >> shift & (codeCount - 1)] += byteCounts[pattern];
      }
    }
    return codeCounts;
  }
}
