package io.tensorckpt.transform.compute;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import java.lang.ref.SoftReference;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.UUID;

/**
 * The transpose of a tall matrix whose columns are each read by another tensor, as are the experts'
 * parts of one LoRA factor. A column touches every page of the matrix, so blocks of columns are
 * cached for all tasks of the JVM.
 */
final class DeinterleavedSource extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int MATRIX = 0;
  private static final int MAX_BLOCK_ELEMENTS = 1 << 23;
  private static final int MAX_CACHED_BLOCKS = 8;
  private static final int BUFFER_ELEMENTS = 1 << 14;

  private record BlockKey(UUID sourceId, int firstColumn) {}

  /** The least recently used entry is first. */
  private static final Map<BlockKey, CachedBlock> CACHE = new LinkedHashMap<>(16, 0.75f, true);

  private static final class CachedBlock {
    SoftReference<float[][]> columns = new SoftReference<>(null);
  }

  /** Identifies the copies of this source that tasks deserialize. */
  private final UUID id = UUID.randomUUID();

  private final int rowCount;
  private final int columnCount;

  DeinterleavedSource(ByteSource matrix, int columnCount) {
    super(countElements(matrix), matrix);
    this.rowCount = Math.toIntExact(countElements(matrix) / columnCount);
    this.columnCount = columnCount;
  }

  /** Reports only the first element, since a prefetch for each column would defeat the cache. */
  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    collectPartRanges(MATRIX, 0, 1, sink);
  }

  @Override
  protected Reader openReader(ReadSession session) {
    long[] currentColumn = {-1};
    float[][] current = {{}};
    return createRowwiseReader(
        rowCount,
        (column, row, destination, destinationOffset, count) -> {
          if (currentColumn[0] != column) {
            current[0] = getColumn((int) column, session);
            currentColumn[0] = column;
          }
          System.arraycopy(current[0], (int) row, destination, destinationOffset, count);
        });
  }

  private float[] getColumn(int column, ReadSession session) {
    int blockWidth = Math.max(1, MAX_BLOCK_ELEMENTS / rowCount);
    int firstColumn = column / blockWidth * blockWidth;
    CachedBlock block;
    synchronized (CACHE) {
      block = CACHE.computeIfAbsent(new BlockKey(id, firstColumn), key -> new CachedBlock());
      if (CACHE.size() > MAX_CACHED_BLOCKS) {
        CACHE.remove(CACHE.keySet().iterator().next());
      }
    }
    synchronized (block) {
      float[][] columns = block.columns.get();
      if (columns == null) {
        columns =
            readColumns(firstColumn, Math.min(blockWidth, columnCount - firstColumn), session);
        block.columns = new SoftReference<>(columns);
      }
      return columns[column - firstColumn];
    }
  }

  private float[][] readColumns(int firstColumn, int count, ReadSession session) {
    Values matrix = openValues(MATRIX, session);
    float[][] columns = new float[count][rowCount];
    int rowsPerRead = Math.max(1, BUFFER_ELEMENTS / columnCount);
    float[] rows = new float[rowsPerRead * columnCount];
    for (int firstRow = 0; firstRow < rowCount; firstRow += rowsPerRead) {
      int readCount = Math.min(rowsPerRead, rowCount - firstRow);
      matrix.read((long) firstRow * columnCount, rows, 0, readCount * columnCount);
      for (int column = 0; column < count; column++) {
        for (int row = 0; row < readCount; row++) {
          columns[column][firstRow + row] = rows[row * columnCount + firstColumn + column];
        }
      }
    }
    return columns;
  }
}
