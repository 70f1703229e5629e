package io.tensorckpt.aggregate;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Arrays;

/** Compares two tensors of one shape by 64-bit hashes that do not depend on an order. */
public final class PermutationHash {
  /** Along an axis other than 0, one hash for each index is in memory. */
  private static final int MAX_INDEX_COUNT = 1 << 22;

  private final TensorDescriptor loaded;
  private final TensorDescriptor base;
  private final FloatGrid grid;
  private final ReadSession session;

  /** Values are hashed after rounding to the precision that both dtypes have. */
  public PermutationHash(TensorDescriptor loaded, TensorDescriptor base, ReadSession session) {
    this.loaded = loaded;
    this.base = base;
    this.session = session;
    grid = FloatGrid.intersect(loaded.dtype(), base.dtype());
  }

  /** Returns whether the tensors have the same elements in any order. */
  public boolean hasSameElements() {
    return hasSameSlices(1, 1);
  }

  /** Returns whether the tensors differ only in the order of the indices of {@code axis}. */
  public boolean isPermutedAlong(int axis) {
    long indexCount = axis == 0 ? 1 : loaded.shape().dim(axis);
    return (axis == 0 || (indexCount > 1 && indexCount <= MAX_INDEX_COUNT))
        && hasSameSlices((int) indexCount, loaded.shape().stride(axis));
  }

  private boolean hasSameSlices(int indexCount, long stride) {
    return hashSlices(
            new DoubleBatches(loaded, session, ValueCursor.Side.LOADED), indexCount, stride)
        == hashSlices(new DoubleBatches(base, session, ValueCursor.Side.BASE), indexCount, stride);
  }

  /**
   * Sums the hashes of slices, which consist of blocks of {@code stride} elements.
   *
   * @param indexCount the number of slices, whose blocks alternate; 1 if each block is a slice
   */
  private long hashSlices(DoubleBatches batches, int indexCount, long stride) {
    long[] sliceHashes = new long[indexCount];
    long sum = 0;
    long blockOffset = 0;
    int index = 0;
    for (int count = batches.readNext(); count > 0; count = batches.readNext()) {
      double[] values = batches.getValues();
      for (int i = 0; i < count; i++) {
        // Adding 0.0 converts -0.0 to 0.0.
        long bits = Double.doubleToLongBits(grid.round(values[i]) + 0.0);
        sliceHashes[index] = mixBits(sliceHashes[index] + mixBits(bits));
        if (++blockOffset == stride) {
          blockOffset = 0;
          index = index + 1 == indexCount ? 0 : index + 1;
          if (indexCount == 1) {
            sum += sliceHashes[0];
            sliceHashes[0] = 0;
          }
        }
      }
    }
    return sum + Arrays.stream(sliceHashes).sum();
  }

  /** The SplitMix64 output function. */
  private static long mixBits(long input) {
    long bits = input + 0x9e3779b97f4a7c15L;
    bits = (bits ^ (bits >>> 30)) * 0xbf58476d1ce4e5b9L;
    bits = (bits ^ (bits >>> 27)) * 0x94d049bb133111ebL;
    return bits ^ (bits >>> 31);
  }
}
