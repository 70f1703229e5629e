package io.tensorckpt.source.strided;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Converts a sparse tensor's indices to linear positions, and caches the bounds of each group. */
final class SparseIndex implements ReadSession.CachedState {
  private static final long[] NO_POSITIONS = {};

  /** {@code row} is the position in the compressed index, if any, at the start of the group. */
  private record GroupBounds(long min, long max, long row) {}

  private final List<SparseSource.Index> indices;
  private final long entryCount;
  private final int groupSize;
  private final List<GroupBounds> groupBounds = new ArrayList<>();
  private long nextRow;

  SparseIndex(List<SparseSource.Index> indices, long entryCount, int groupSize) {
    this.indices = indices;
    this.entryCount = entryCount;
    this.groupSize = groupSize;
  }

  /**
   * Returns the linear positions of {@code group}, or an empty array if all are known to lie
   * outside the bounds. The first request for each group must be in ascending order.
   */
  long[] readPositions(ReadSession session, int group, long min, long max) throws IOException {
    GroupBounds bounds = group < groupBounds.size() ? groupBounds.get(group) : null;
    if (bounds != null && (bounds.max < min || bounds.min > max)) {
      return NO_POSITIONS;
    }
    long first = (long) group * groupSize;
    long[] positions = new long[(int) Math.min(groupSize, entryCount - first)];
    long row = bounds == null ? nextRow : bounds.row;
    long lastRow = row;
    for (SparseSource.Index index : indices) {
      if (index.compressed()) {
        lastRow = expandCompressedIndex(session, index, row, first, positions);
      } else {
        ByteBuffer stored =
            index.bytes().read(session, first * index.width(), positions.length * index.width());
        for (int i = 0; i < positions.length; i++) {
          positions[i] = positions[i] * index.size() + checkIndex(readIndex(stored, index), index);
        }
      }
    }
    if (bounds == null) {
      var range = Arrays.stream(positions).summaryStatistics();
      groupBounds.add(new GroupBounds(range.getMin(), range.getMax(), row));
      nextRow = lastRow;
    }
    return positions;
  }

  private long expandCompressedIndex(
      ReadSession session, SparseSource.Index index, long row, long first, long[] positions)
      throws IOException {
    ByteBuffer ends = ByteBuffer.allocate(0);
    long end = 0;
    int i = 0;
    for (; i < positions.length; row++) {
      checkIndex(row, index);
      if (!ends.hasRemaining()) {
        int count = (int) Math.min(groupSize, index.size() - row);
        ends = index.bytes().read(session, (row + 1) * index.width(), count * index.width());
      }
      long previous = end;
      end = readIndex(ends, index);
      if (end < previous || end > entryCount) {
        throw new InvalidDataException(
            "the file is damaged: a sparse tensor's compressed indices are out of order");
      }
      for (; i < positions.length && first + i < end; i++) {
        positions[i] = positions[i] * index.size() + row;
      }
    }
    return row - 1;
  }

  private static long readIndex(ByteBuffer stored, SparseSource.Index index) {
    return index.width() == Long.BYTES ? stored.getLong() : stored.getInt();
  }

  private static long checkIndex(long value, SparseSource.Index index) {
    if (value < 0 || value >= index.size()) {
      throw new InvalidDataException(
          "the file is damaged: the sparse index %d is out of range for a size of %d",
          value, index.size());
    }
    return value;
  }
}
