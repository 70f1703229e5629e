package io.tensorckpt.format;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.Serializable;

/**
 * The parser limits. Each component is a reader option of the same name.
 *
 * @param maxTensors the maximum tensor count of one file
 * @param maxDepth the maximum nesting depth of containers or graphs
 * @param maxExpansion the maximum ratio of a file's tensor bytes to its size
 * @param maxHeaderBytes the maximum size of a header, index or pickle that is parsed to list the
 *     tensors
 * @param ignoreTrailingBytes whether a safetensors file may have bytes after its last tensor
 */
public record Limits(
    int maxTensors,
    int maxDepth,
    long maxExpansion,
    long maxHeaderBytes,
    boolean ignoreTrailingBytes)
    implements Serializable {
  public static final Limits DEFAULT = new Limits(2_000_000, 256, 2048, 512L << 20, false);

  /**
   * The minimum file size for the expansion ratio, since a small file may hold a large sparse
   * tensor.
   */
  private static final long MIN_STORED_BYTES = 4 << 20;

  /**
   * The upper bound of {@code maxDepth}, which keeps the recursive readers within a thread's stack.
   */
  private static final int MAX_SUPPORTED_DEPTH = 512;

  public void checkTensorCount(long count) {
    checkLimit(count, maxTensors, "tensors", "maxTensors");
  }

  public void checkDepth(long depth) {
    checkLimit(depth, maxDepth, "levels of nesting", "maxDepth");
    if (depth > MAX_SUPPORTED_DEPTH) {
      throw InvalidDataException.limitExceeded(
          "too many levels of nesting: %d, but no more than %d are supported",
          depth, MAX_SUPPORTED_DEPTH);
    }
  }

  public void checkHeaderBytes(long bytes) {
    checkLimit(bytes, maxHeaderBytes, "bytes of header", "maxHeaderBytes");
  }

  public void checkExpansion(long expandedBytes, long storedBytes) {
    if (expandedBytes / maxExpansion > Math.max(storedBytes, MIN_STORED_BYTES)) {
      throw InvalidDataException.limitExceeded(
          "%d stored bytes expand to %d, which is too large: the limit is %d times (option"
              + " maxExpansion)",
          storedBytes, expandedBytes, maxExpansion);
    }
  }

  private static void checkLimit(long actual, long limit, String description, String option) {
    if (actual < 0 || actual > limit) {
      throw InvalidDataException.limitExceeded(
          "too many %s: %s, where the limit is %d (option %s)",
          description, Long.toUnsignedString(actual), limit, option);
    }
  }
}
