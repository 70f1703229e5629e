package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.ROWS;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Multiplies vectors by the Gram matrix of a streamed matrix {@code A}, without forming it. Usually
 * that is {@code A'A}, in one pass over the rows. If the rows are too long to store many vectors of
 * that length it is {@code AA'}, in two passes over each panel of columns.
 */
final class Gram<A> {
  private static final int BAND_ELEMENTS = 16 << 10;
  private static final int MAX_BAND_ROWS = 256;
  private static final int MAX_ROW_LENGTH = 32 << 10;
  private static final int PANEL_VECTOR_ELEMENTS = 2 << 20;

  /** A matrix whose decoded size is at most this is read once and cached. */
  private static final long MAX_CACHED_BYTES = 32 << 20;

  /** Partial sums are flushed to float64 at this interval, which bounds their rounding error. */
  private static final int FLUSH_ROWS = 1024;

  final int size;
  private final Arithmetic<A> arithmetic;
  private final Values source;
  private final long rows;
  private final long columns;
  private final double scale;
  private final int vectorCount;
  private final boolean isWide;
  private final boolean isCached;
  private final int panelWidth;
  private final int bandRows;
  private final List<RowBlock<A>> cachedBands = new ArrayList<>();
  private final RowBlock<A> partial;
  private final double[] total;

  Gram(Arithmetic<A> arithmetic, Values source, long rows, long columns, double scale, int count) {
    this.arithmetic = arithmetic;
    this.source = source;
    this.rows = rows;
    this.columns = columns;
    this.scale = scale;
    vectorCount = count;
    long padded = (rows + ROWS) * (columns + arithmetic.lanes);
    boolean fitsCache = padded <= MAX_CACHED_BYTES / arithmetic.dtype.unitBytes();
    isWide = columns > rows && (fitsCache || columns > MAX_ROW_LENGTH);
    size = Math.toIntExact(isWide ? rows : columns);
    panelWidth = isWide ? (int) Math.min(columns, PANEL_VECTOR_ELEMENTS / count) : size;
    isCached = fitsCache && panelWidth == columns;
    int preferredRows = (int) Math.min(rows, Math.min(BAND_ELEMENTS / panelWidth, MAX_BAND_ROWS));
    bandRows = Arithmetic.roundUp(Math.max(1, preferredRows), ROWS);
    partial = new RowBlock<>(arithmetic, count, panelWidth);
    total = new double[Math.multiplyExact(count, size + bandRows)];
  }

  RowBlock<A> multiply(RowBlock<A> block) {
    Arrays.fill(total, 0);
    if (isWide) {
      sweepPanels(block);
    } else {
      sweepRows(block);
    }
    RowBlock<A> result = new RowBlock<>(arithmetic, vectorCount, size);
    for (int v = 0; v < vectorCount; v++) {
      for (int i = 0; i < size; i++) {
        result.set(v, i, total[v * (size + bandRows) + i]);
      }
    }
    return result;
  }

  private void sweepRows(RowBlock<A> block) {
    prefetchPanel(0);
    double[] weights = new double[vectorCount * bandRows];
    long flushed = 0;
    for (long firstRow = 0; firstRow < rows; firstRow += bandRows) {
      RowBlock<A> band = getBand(firstRow, 0);
      Arrays.fill(weights, 0);
      band.addDotProducts(block, vectorCount, weights, 0, bandRows);
      band.addWeightedRowsTo(partial, vectorCount, weights, 0, bandRows);
      if (firstRow + bandRows >= Math.min(rows, flushed + FLUSH_ROWS)) {
        flush();
        flushed = firstRow + bandRows;
      }
    }
  }

  private void flush() {
    for (int v = 0; v < vectorCount; v++) {
      for (int i = 0; i < size; i++) {
        total[v * (size + bandRows) + i] += partial.get(v, i);
      }
    }
    partial.clearFrom(0);
  }

  private void sweepPanels(RowBlock<A> block) {
    int stride = size + bandRows;
    double[] weights = new double[total.length];
    for (int v = 0; v < vectorCount; v++) {
      for (int i = 0; i < size; i++) {
        weights[v * stride + i] = block.get(v, i);
      }
    }
    for (long firstColumn = 0; firstColumn < columns; firstColumn += panelWidth) {
      partial.clearFrom(0);
      prefetchPanel(firstColumn);
      for (int firstRow = 0; firstRow < size; firstRow += bandRows) {
        getBand(firstRow, firstColumn)
            .addWeightedRowsTo(partial, vectorCount, weights, firstRow, stride);
      }
      prefetchPanel(firstColumn);
      for (int firstRow = 0; firstRow < size; firstRow += bandRows) {
        getBand(firstRow, firstColumn)
            .addDotProducts(partial, vectorCount, total, firstRow, stride);
      }
    }
  }

  private void prefetchPanel(long firstColumn) {
    if (panelWidth < columns) {
      for (long row = 0; row < rows; row++) {
        source.prefetch(row * columns + firstColumn, Math.min(panelWidth, columns - firstColumn));
      }
    } else if (!isCached || cachedBands.isEmpty()) {
      source.prefetch(0, rows * columns);
    }
  }

  private RowBlock<A> getBand(long firstRow, long firstColumn) {
    Cancellation.throwIfCancelled();
    int index = isCached ? (int) (firstRow / bandRows) : 0;
    if (index == cachedBands.size()) {
      cachedBands.add(new RowBlock<>(arithmetic, bandRows, panelWidth));
    } else if (isCached) {
      return cachedBands.get(index);
    }
    readBand(cachedBands.get(index), firstRow, firstColumn);
    return cachedBands.get(index);
  }

  private void readBand(RowBlock<A> band, long firstRow, long firstColumn) {
    int height = (int) Math.min(bandRows, rows - firstRow);
    int width = (int) Math.min(panelWidth, columns - firstColumn);
    if (width == columns) {
      // Read all rows at once, then move each to its padded offset.
      ValueReader.readInto(source, firstRow * columns, band.values, 0, height * width);
      for (int row = height - 1; band.stride > width && row >= 0; row--) {
        System.arraycopy(band.values, row * width, band.values, row * band.stride, width);
        band.clearTail(row, width);
      }
    } else {
      for (int row = 0; row < height; row++) {
        ValueReader.readInto(
            source,
            (firstRow + row) * columns + firstColumn,
            band.values,
            row * band.stride,
            width);
        band.clearTail(row, width);
      }
    }
    band.clearFrom(height);
    for (int row = 0; scale != 1 && row < height; row++) {
      band.scale(row, scale);
    }
  }
}
