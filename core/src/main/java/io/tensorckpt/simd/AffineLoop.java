package io.tensorckpt.simd;

/**
 * The arguments of {@link VectorAffine}, which computes {@code (code - zeroPoint) * scale +
 * offset}.
 */
public final class AffineLoop {
  final float[] scales;
  final float[] zeroPoints;
  final float[] offsets;
  float[] values = {};
  int start;
  int firstBlock;
  int blockCount;
  int width;

  /** Each array has one entry per block. */
  public AffineLoop(float[] scales, float[] zeroPoints, float[] offsets) {
    this.scales = scales;
    this.zeroPoints = zeroPoints;
    this.offsets = offsets;
  }

  /**
   * Transforms in place {@code blockCount} blocks of codes, from index {@code start} of {@code
   * values}.
   *
   * @param width codes per block: a positive multiple of {@link SimdProvider#getAffineLaneCount}
   */
  public void transformBlocks(
      float[] values, int start, int firstBlock, int blockCount, int width) {
    this.values = values;
    this.start = start;
    this.firstBlock = firstBlock;
    this.blockCount = blockCount;
    this.width = width;
    VectorAffine.LOOP.run(this);
  }
}
