package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.LEFT_STRIDE;
import static io.tensorckpt.simd.Arithmetic.roundUp;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import java.util.function.Function;

/**
 * The general product. A <em>block</em> of the right operand is packed into panels that fill half
 * of an L2 cache, and is multiplied by <em>strips</em> of a few left rows from L1. Sums accumulate
 * in a <em>region</em> of the result, which is large enough to amortize repacking the operands.
 */
final class PackedProduct<A> implements Product<A> {
  private static final int BLOCK_BYTES = 256 << 10;
  private static final int REGION_ROWS = 1056;
  private static final int REGION_COLUMNS = 1024;

  /** A multiple of every dtype's unit, so that a step never splits a quantization block. */
  private static final int MIN_STEP = 256;

  // With many rows, revisiting the sums costs more than packing narrow blocks does.
  private static final int MANY_ROWS = 512;
  private static final int DEEP_STEP_BYTES = 2048;

  /**
   * The step for an operand that is packed in advance. It does not depend on the row count, so
   * neither does the order of a row's additions.
   */
  static final int PACKED_OPERAND_STEP = Arithmetic.MAX_DEPTH;

  private static final int STAGED_ROWS = 16;

  /** Keeps rows whose length is a power of two from sharing a cache set. */
  private static final int SKEW = 16;

  private final Arithmetic<A> arithmetic;
  private final int rows;
  private final long depth;
  private final int columns;
  private final int tileRows;
  private final int step;
  private final int blockColumns;
  private final int regionRows;
  private final int sumStride;
  private final int panelSize;
  private final int regionStrips;

  // Zero if each strip is used only once, so that all strips share one buffer in L1.
  private final int leftStripSize;
  private final int sumStripSize;

  private final A staged;
  private final A panels;
  private final A strips;
  private final A sums;

  PackedProduct(Arithmetic<A> arithmetic, int rows, long depth, int columns) {
    this(arithmetic, rows, depth, columns, selectStep(arithmetic, rows, columns));
  }

  /** Returns the product for a right operand that is a {@link PackedMatrix}. */
  static <A> PackedProduct<A> createForPackedOperand(
      Arithmetic<A> arithmetic, int rows, long depth, int columns) {
    return new PackedProduct<>(arithmetic, rows, depth, columns, PACKED_OPERAND_STEP);
  }

  private static int selectStep(Arithmetic<?> arithmetic, int rows, int columns) {
    int unitBytes = arithmetic.dtype.unitBytes();
    int regionColumns = roundUp(Math.min(columns, REGION_COLUMNS), arithmetic.tileColumns);
    int minStep = rows < MANY_ROWS ? MIN_STEP : DEEP_STEP_BYTES / unitBytes;
    int blockStep = BLOCK_BYTES / unitBytes / regionColumns / MIN_STEP * MIN_STEP;
    return Math.min(Math.max(minStep, blockStep), Arithmetic.MAX_DEPTH);
  }

  private PackedProduct(Arithmetic<A> arithmetic, int rows, long depth, int columns, int maxStep) {
    this.arithmetic = arithmetic;
    this.rows = rows;
    this.depth = depth;
    this.columns = columns;
    tileRows = arithmetic.tileRows;
    int width = arithmetic.tileColumns;
    int blockSize = BLOCK_BYTES / arithmetic.dtype.unitBytes();
    int regionColumns = roundUp(Math.min(columns, REGION_COLUMNS), width);
    step = (int) Math.max(1, Math.min(depth, maxStep));
    int maxBlockColumns = blockSize / step;
    blockColumns =
        regionColumns <= maxBlockColumns ? regionColumns : Integer.highestOneBit(maxBlockColumns);
    int blocks = roundUp(regionColumns, blockColumns) / blockColumns;
    // A narrower product is bound more by reading left rows, so its regions have fewer rows.
    regionRows =
        Math.min(rows, REGION_ROWS / (regionColumns <= 64 ? 4 : regionColumns <= 512 ? 2 : 1));
    regionStrips = roundUp(regionRows, tileRows) / tileRows;
    sumStride = blockColumns + SKEW;
    panelSize = step * width + SKEW;
    leftStripSize = blocks > 1 ? tileRows * LEFT_STRIDE : 0;
    sumStripSize = depth > step ? tileRows * sumStride : 0;
    staged = ScratchArrays.get(arithmetic, "staged", STAGED_ROWS * sumStride);
    panels = ScratchArrays.get(arithmetic, "panels", blockColumns / width * panelSize);
    strips =
        ScratchArrays.get(
            arithmetic, "strips", Math.max(regionStrips * leftStripSize, tileRows * LEFT_STRIDE));
    sums =
        ScratchArrays.get(
            arithmetic,
            "sums",
            Math.max(blocks * regionStrips * sumStripSize, tileRows * sumStride));
  }

  /** The product of one block with the rows of one region. */
  private record Pass(
      int firstRow, int height, long start, int depthCount, int column, int width, int block) {}

  /** A packed block: its first panel starts at {@code offset}. */
  private record Block<A>(A panels, int offset, int panelSize) {}

  @Override
  public void multiply(Matrix<A> left, Matrix<A> right, Result<A> result) {
    right.pinRows(0, depth);
    multiplyBlocks(left, pass -> packBlock(right, pass), result);
  }

  void multiply(Matrix<A> left, PackedMatrix<A> right, Result<A> result) {
    multiplyBlocks(
        left,
        pass ->
            new Block<>(
                right.panels(), right.getOffset(pass.start, pass.column), right.panelSize()),
        result);
  }

  private void multiplyBlocks(Matrix<A> left, Function<Pass, Block<A>> blocks, Result<A> result) {
    for (int firstRow = 0; firstRow < rows; firstRow += regionRows) {
      int height = Math.min(regionRows, rows - firstRow);
      left.pinRows(firstRow, height);
      int requiredColumns = Math.min(columns, result.getRequiredColumnCount(firstRow + height - 1));
      for (int first = 0; first < requiredColumns; first += REGION_COLUMNS) {
        int end = Math.min(first + REGION_COLUMNS, requiredColumns);
        for (long start = 0; start == 0 || start < depth; start += step) {
          int depthCount = (int) Math.min(step, depth - start);
          for (int column = first, block = 0; column < end; column += blockColumns, block++) {
            Cancellation.throwIfCancelled();
            int width = Math.min(blockColumns, end - column);
            Pass pass = new Pass(firstRow, height, start, depthCount, column, width, block);
            Block<A> right = blocks.apply(pass);
            for (int strip = 0; strip * tileRows < height; strip++) {
              multiplyStrip(left, right, result, pass, strip);
            }
          }
        }
      }
    }
  }

  private Block<A> packBlock(Matrix<A> right, Pass pass) {
    int padding = roundUp(pass.width, arithmetic.tileColumns) - pass.width;
    for (int i = 0; i < Math.min(STAGED_ROWS, pass.depthCount); i++) {
      arithmetic.fill(staged, i * sumStride + pass.width, padding, 0);
    }
    for (int processed = 0; processed < pass.depthCount; processed += STAGED_ROWS) {
      int first = processed;
      int count = Math.min(STAGED_ROWS, pass.depthCount - processed);
      for (int i = 0; i < count; i++) {
        right.read(pass.start + first + i, pass.column, pass.width, staged, i * sumStride);
      }
      Arithmetic.NON_INLINED.run(() -> packPanels(first, count, pass.width));
    }
    return new Block<>(panels, 0, panelSize);
  }

  private void packPanels(int first, int count, int columnCount) {
    int width = arithmetic.tileColumns;
    for (int column = 0, offset = first * width;
        column < columnCount;
        column += width, offset += panelSize) {
      arithmetic.packPanel(count, staged, column, sumStride, panels, offset);
    }
  }

  private void multiplyStrip(
      Matrix<A> left, Block<A> right, Result<A> result, Pass pass, int strip) {
    int firstRow = pass.firstRow + strip * tileRows;
    int height = Math.min(tileRows, pass.height - strip * tileRows);
    int requiredColumns =
        Math.min(pass.width, result.getRequiredColumnCount(firstRow + height - 1) - pass.column);
    if (requiredColumns <= 0) {
      return;
    }
    int leftOffset = strip * leftStripSize;
    int sumOffset = (pass.block * regionStrips + strip) * sumStripSize;
    if (pass.block == 0) {
      for (int i = 0; i < height; i++) {
        left.read(firstRow + i, pass.start, pass.depthCount, strips, leftOffset + i * LEFT_STRIDE);
      }
      arithmetic.fill(
          strips, leftOffset + height * LEFT_STRIDE, (tileRows - height) * LEFT_STRIDE, 0);
    }
    int width = arithmetic.tileColumns;
    for (int i = 0; pass.start == 0 && i < tileRows; i++) {
      double bias = i < height ? result.getBias(firstRow + i) : 0;
      arithmetic.fill(sums, sumOffset + i * sumStride, roundUp(requiredColumns, width), bias);
    }
    for (int column = 0, offset = right.offset;
        column < requiredColumns;
        column += width, offset += right.panelSize) {
      arithmetic.multiplyTile(
          pass.depthCount,
          strips,
          leftOffset,
          right.panels,
          offset,
          sums,
          sumOffset + column,
          sumStride);
    }
    for (int i = 0; pass.start + pass.depthCount == depth && i < height; i++) {
      result.write(firstRow + i, pass.column, requiredColumns, sums, sumOffset + i * sumStride);
    }
  }
}
