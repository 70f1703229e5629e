package io.tensorckpt.simd;

/** Turns codes into {@code (code - zero point) * scale + offset}, in place. Not thread-safe. */
public final class Affine {
  final float[] scales;
  final float[] zeroPoints;
  final float[] offsets;
  private final boolean divides;

  private final AffineLoop vectorLoop;

  /** The three arrays have an entry for each block. */
  public Affine(float[] scales, float[] zeroPoints, float[] offsets, boolean divides) {
    this.scales = scales;
    this.zeroPoints = zeroPoints;
    this.offsets = offsets;
    this.divides = divides;
    this.vectorLoop = new AffineLoop(scales, zeroPoints, offsets);
  }

  /**
   * Dequantizes codes in consecutive blocks.
   *
   * @param firstWidth the number of codes that remain in the first block
   */
  public void applyToBlocks(
      float[] codes, int from, int count, int block, long firstWidth, long blockWidth) {
    int lanes = divides ? 0 : SimdProvider.getInstance().getAffineLaneCount();
    int end = from + count;
    for (long remaining = firstWidth; from < end; remaining = blockWidth) {
      int length = (int) Math.min(remaining, end - from);
      int vectorizedCount = 0;
      if (lanes > 0 && length >= lanes) {
        // The lane count is a power of two.
        int width = length & -lanes;
        int blocks = length == blockWidth && width == length ? (end - from) / length : 1;
        vectorLoop.transformBlocks(codes, from, block, blocks, width);
        from += (blocks - 1) * length;
        block += blocks - 1;
        vectorizedCount = width;
      }
      for (int i = from + vectorizedCount; i < from + length; i++) {
        codes[i] = apply(codes[i], block);
      }
      from += length;
      block++;
    }
  }

  /** Dequantizes codes whose block index is {@code block + groups[column]}. */
  public void applyToGroups(
      float[] codes, int from, int count, int block, int[] groups, int column) {
    for (int i = 0; i < count; i++) {
      codes[from + i] = apply(codes[from + i], block + groups[column + i]);
    }
  }

  private float apply(float code, int block) {
    float centered = code - zeroPoints[block];
    return (divides ? centered / scales[block] : centered * scales[block]) + offsets[block];
  }
}
