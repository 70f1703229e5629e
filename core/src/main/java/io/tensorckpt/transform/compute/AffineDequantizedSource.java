package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.simd.Affine;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Dequantized values: {@code (code - zero point) * scale + offset}, where all but the code are
 * shared by a block. Every input is float32, and is streamed.
 */
public final class AffineDequantizedSource extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int CODES = 0;
  private static final int SCALES = 1;
  private static final int ZERO_POINTS = 2;
  private static final int OFFSETS = 3;
  private static final int GROUPS = 4;

  /** A row's scales and groups are held in memory if the groups are given by column. */
  private static final int MAX_GROUPED_COLUMNS = 1 << 22;

  private final BlockGrid grid;

  private final boolean divides;

  private AffineDequantizedSource(BlockGrid grid, @Nullable ByteSource[] inputs, boolean divides) {
    super(grid.shape().numel(), inputs);
    this.grid = grid;
    this.divides = divides;
  }

  public static AffineDequantizedSource of(ByteSource codes, BlockGrid grid, ByteSource scales) {
    long blocks = grid.getBlockCounts().numel();
    return new AffineDequantizedSource(grid, new ByteSource[GROUPS + 1], false)
        .with(CODES, codes, grid.shape().numel(), "codes")
        .with(SCALES, scales, blocks, "scales");
  }

  /** Divides by the scales, instead of multiplying. */
  public AffineDequantizedSource withDivision() {
    return new AffineDequantizedSource(grid, copyInputs(), true);
  }

  public AffineDequantizedSource withZeroPoints(@Nullable ByteSource zeroPoints) {
    return with(ZERO_POINTS, zeroPoints, grid.getBlockCounts().numel(), "zero points");
  }

  /** Adds one offset for each block, or a single offset for all blocks. */
  public AffineDequantizedSource withOffsets(ByteSource offsets) {
    long count = offsets.length() == Float.BYTES ? 1 : grid.getBlockCounts().numel();
    return with(OFFSETS, offsets, count, "offsets");
  }

  /** Sets the block index of each column, as {@code g_idx} does. An index of -1 means unset. */
  public AffineDequantizedSource withGroups(@Nullable ByteSource groups) {
    if (groups != null && grid.getColumnCount() > MAX_GROUPED_COLUMNS) {
      throw InvalidDataException.limitExceeded(
          "rows of over %d reordered columns are not decoded", MAX_GROUPED_COLUMNS);
    }
    return with(GROUPS, groups, grid.getColumnCount(), "group indices");
  }

  private AffineDequantizedSource with(
      int inputIndex, @Nullable ByteSource input, long count, String description) {
    if (input != null && countElements(input) != count) {
      throw new InvalidDataException(
          "got %d %s, but shape %s in blocks of %s needs %d",
          countElements(input),
          description,
          grid.shape(),
          Arrays.toString(grid.blockSize()),
          count);
    }
    @Nullable ByteSource[] updatedInputs = copyInputs();
    updatedInputs[inputIndex] = input;
    return new AffineDequantizedSource(grid, updatedInputs, divides);
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    long firstRow = from / grid.getColumnCount();
    long lastRow = (to - 1) / grid.getColumnCount();
    // Block indices increase with the row index, unless blocks span the first of three or more
    // axes.
    boolean isInOrder = grid.shape().rank() <= 2 || grid.blockSize()[0] == 1;
    long rowsPerSlice =
        grid.shape().rank() <= 2 ? 1 : grid.shape().stride(0) / grid.getColumnCount();
    long firstBlock = isInOrder ? grid.getFirstBlockIndex(firstRow - firstRow % rowsPerSlice) : 0;
    long endBlock =
        isInOrder
            ? grid.getFirstBlockIndex(lastRow - lastRow % rowsPerSlice + rowsPerSlice - 1)
                + grid.getBlocksPerRow()
            : grid.getBlockCounts().numel();
    collectPartRanges(CODES, from, to, sink);
    for (int inputIndex = SCALES; inputIndex <= GROUPS; inputIndex++) {
      if (hasInput(inputIndex) && (inputIndex == GROUPS || isShared(inputIndex))) {
        collectAllRanges(inputIndex, sink);
      } else if (hasInput(inputIndex)) {
        collectPartRanges(inputIndex, firstBlock, endBlock, sink);
      }
    }
  }

  /** Whether the input has a single value for all blocks. */
  private boolean isShared(int inputIndex) {
    return hasInput(inputIndex) && countElements(getInput(inputIndex)) == 1;
  }

  @Override
  protected Reader openReader(ReadSession session) {
    return new ScalingReader(session);
  }

  /** A buffer over a range of one per-block input. */
  private final class BlockValues {
    private final @Nullable Values source;
    final float[] values;

    BlockValues(int inputIndex, int capacity, ReadSession session) {
      values = new float[capacity];
      source =
          hasInput(inputIndex) && !isShared(inputIndex) ? openValues(inputIndex, session) : null;
      if (isShared(inputIndex)) {
        Arrays.fill(values, readFloats(inputIndex, session)[0]);
      }
    }

    void load(long first, int count) {
      if (source != null) {
        source.read(first, values, 0, count);
      }
    }
  }

  private final class ScalingReader implements Reader {
    private final Values codes;
    private final int @Nullable [] groups;
    private final BlockValues scales;
    private final BlockValues zeroPoints;
    private final BlockValues offsets;
    private final Affine affine;
    private final long blocks = grid.getBlockCounts().numel();
    private final Reader rows = createRowwiseReader(grid.getColumnCount(), this::scaleRow);
    private long loadedFrom;
    private long loadedTo;

    ScalingReader(ReadSession session) {
      codes = openValues(CODES, session);
      groups = readGroupIndices(session);
      long requiredCapacity =
          Math.max(Decoder.BATCH_SIZE + 1, groups == null ? 0 : grid.getBlocksPerRow());
      int capacity = (int) Math.min(blocks, requiredCapacity);
      scales = new BlockValues(SCALES, capacity, session);
      zeroPoints = new BlockValues(ZERO_POINTS, capacity, session);
      offsets = new BlockValues(OFFSETS, capacity, session);
      affine = new Affine(scales.values, zeroPoints.values, offsets.values, divides);
    }

    /** Returns the block index of each column, or null if the blocks are contiguous. */
    private int @Nullable [] readGroupIndices(ReadSession session) {
      float[] storedIndices = hasInput(GROUPS) ? readFloats(GROUPS, session) : new float[0];
      int[] blockIndices = new int[storedIndices.length];
      boolean isInOrder = true;
      for (int column = 0; column < blockIndices.length; column++) {
        blockIndices[column] = (int) storedIndices[column];
        if (blockIndices[column] == -1) {
          return null;
        } else if (blockIndices[column] < 0 || blockIndices[column] >= grid.getBlocksPerRow()) {
          throw new InvalidDataException(
              "the file is damaged: the group index %d is out of range [0, %d)",
              blockIndices[column], grid.getBlocksPerRow());
        }
        isInOrder &= blockIndices[column] == column / grid.getBlockWidth();
      }
      return isInOrder ? null : blockIndices;
    }

    @Override
    public void read(long first, float[] destination, int offset, int count) {
      codes.read(first, destination, offset, count);
      rows.read(first, destination, offset, count);
    }

    private void scaleRow(long row, long column, float[] destination, int offset, int length) {
      long width = grid.getBlockWidth();
      long rowBlock = grid.getFirstBlockIndex(row);
      if (groups == null) {
        int block =
            loadBlocks(rowBlock + column / width, rowBlock + (column + length - 1) / width + 1);
        affine.applyToBlocks(destination, offset, length, block, width - column % width, width);
      } else {
        int block = loadBlocks(rowBlock, rowBlock + grid.getBlocksPerRow());
        affine.applyToGroups(destination, offset, length, block, groups, (int) column);
      }
    }

    /**
     * Buffers the blocks in [{@code from}, {@code to}), and returns the buffer index of the first.
     */
    private int loadBlocks(long from, long to) {
      if (from < loadedFrom || to > loadedTo) {
        int count = (int) Math.min(scales.values.length, blocks - from);
        loadedTo = loadedFrom = from;
        scales.load(from, count);
        zeroPoints.load(from, count);
        offsets.load(from, count);
        loadedTo = from + count;
      }
      return (int) (from - loadedFrom);
    }
  }
}
