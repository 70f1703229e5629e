package io.tensorckpt.simd;

/**
 * Computes {@code code * scale - minimum} in float32 for a batch of unpacked GGUF blocks. It is the
 * scalar counterpart of {@link VectorBlocks}.
 */
public final class BlockScaling {
  /** The number of consecutive codes that share a scale and a minimum. */
  public static final int GROUP_SIZE = 16;

  final DecodeBatch batch;
  final byte[] codes;
  final float[] scales;
  final float[] minimums;

  /**
   * The caller refills the arrays for each batch. {@code codes} needs {@link
   * SimdProvider#ARRAY_PADDING}.
   */
  public BlockScaling(DecodeBatch batch, byte[] codes, float[] scales, float[] minimums) {
    this.batch = batch;
    this.codes = codes;
    this.scales = scales;
    this.minimums = minimums;
  }

  /** Decodes the batch's stored q8_0 blocks directly, or returns false if they must be unpacked. */
  public boolean tryDecodeQ8() {
    return SimdProvider.getInstance().decodeQ8(batch) == batch.count;
  }

  /** Writes the values of the unpacked codes to the batch's floats. */
  public void scaleCodes() {
    int count = batch.count;
    float[] target = batch.floats;
    for (int i = SimdProvider.getInstance().scaleBlocks(this), offset = batch.targetOffset;
        i < count;
        i += GROUP_SIZE) {
      float scale = scales[i / GROUP_SIZE];
      float minimum = minimums[i / GROUP_SIZE];
      for (int j = i, end = Math.min(i + GROUP_SIZE, count); j < end; j++) {
        target[offset + j] = codes[j] * scale - minimum;
      }
    }
  }
}
