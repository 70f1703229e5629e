package io.tensorckpt.kernel;

/**
 * Iterates over a range of row-major elements in <em>slices</em>: the consecutive elements that
 * have the same index on one axis. The first and last slice are cut at the ends of the range.
 */
public final class AxisSlices {
  private final int indexCount;
  private final long sliceLength;
  private final long length;
  private int index;
  private long start;
  private long end;
  private long nextLength;

  /**
   * Creates an iterator before the first slice of the {@code length} elements at {@code offset}.
   *
   * @param indexCount the dimension of the axis
   * @param sliceLength the stride of the axis
   */
  public AxisSlices(int indexCount, long sliceLength, long offset, long length) {
    this.indexCount = indexCount;
    this.sliceLength = sliceLength;
    this.length = length;
    index = (int) (offset / sliceLength % indexCount) - 1;
    nextLength = sliceLength - offset % sliceLength;
  }

  /** Advances to the next slice, or returns false at the end of the range. */
  public boolean next() {
    start = end;
    end = Math.min(length, start + nextLength);
    nextLength = sliceLength;
    index = index + 1 == indexCount ? 0 : index + 1;
    return start < length;
  }

  /** Returns the slice's index on the axis. */
  public int getIndex() {
    return index;
  }

  /** Returns the offset of the slice's first element, relative to the range. */
  public long getStart() {
    return start;
  }

  /** Returns the offset after the slice's last element, relative to the range. */
  public long getEnd() {
    return end;
  }
}
