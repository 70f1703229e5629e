package io.tensorckpt.exec;

import java.util.ArrayList;
import java.util.List;
import java.util.function.ToLongFunction;

/** Partitions a list into consecutive batches, preserving order. */
public final class Batches {
  /** The minimum batch size that justifies a separate task and file. */
  public static final long MIN_BATCH_BYTES = 256L << 20;

  private Batches() {}

  /** Returns batches of similar size: one for each worker, or fewer if the total is small. */
  public static <T> List<List<T>> partitionEvenly(
      List<T> items, ToLongFunction<T> size, int workerCount) {
    long total = items.stream().mapToLong(size).sum();
    long batchCount = Math.max(1, Math.min(workerCount, total / MIN_BATCH_BYTES));
    List<List<T>> batches = new ArrayList<>();
    long precedingSize = 0;
    long current = -1;
    for (T item : items) {
      long middle = precedingSize + size.applyAsLong(item) / 2;
      long batchIndex = Math.min(batchCount - 1, middle / (total / batchCount + 1));
      if (batchIndex != current) {
        batches.add(new ArrayList<>());
        current = batchIndex;
      }
      batches.get(batches.size() - 1).add(item);
      precedingSize += size.applyAsLong(item);
    }
    return batches;
  }

  /** Returns batches of at most {@code limit} in size. A larger item gets its own batch. */
  public static <T> List<List<T>> partitionBySize(
      List<T> items, ToLongFunction<T> size, long limit) {
    List<List<T>> batches = new ArrayList<>();
    long batchSize = 0;
    for (T item : items) {
      long itemSize = size.applyAsLong(item);
      if (batches.isEmpty() || itemSize > limit - batchSize) {
        batches.add(new ArrayList<>());
        batchSize = 0;
      }
      batches.get(batches.size() - 1).add(item);
      batchSize += itemSize;
    }
    return batches;
  }
}
