package io.tensorckpt.source.strided;

/**
 * Transposes a plane of 1-, 2- or 4-byte elements, whose <em>lines</em> are contiguous in the
 * source and whose <em>rows</em> are contiguous in the target. Rows with a large stride go through
 * a scratch buffer, since main memory is fast only for long sequential writes.
 */
final class Transposer {
  /** Shorter runs than this are slow to write to main memory. */
  static final int MIN_EFFICIENT_WRITE_BYTES = 256;

  private static final int SCRATCH_ROW_BYTES = 2 * MIN_EFFICIENT_WRITE_BYTES;

  private static final int MIN_ROWS = 16;

  /** A cache line for each of these stays in the L1 cache until the next pass. */
  private static final int MAX_ROWS = 256;

  /** Pads scratch rows and paired lines, so that they map to different cache sets. */
  private static final int PADDING_BYTES = 16;

  private static final int PAIRED_LINE_BYTES = MAX_ROWS + PADDING_BYTES;

  private final byte[] pairs = new byte[Long.BYTES * PAIRED_LINE_BYTES];
  private byte[] scratch = {};

  static boolean supports(int width, long lines, long rows) {
    return Integer.BYTES % width == 0 && lines >= getLinesPerGroup(width) && rows >= MIN_ROWS;
  }

  private static int getLinesPerGroup(int width) {
    return width == Byte.BYTES ? 8 : 4;
  }

  /** Source lines are {@code inStride} bytes apart, and target rows {@code rowStride} bytes. */
  void copy(
      int width,
      byte[] in,
      int inOffset,
      int lines,
      int inStride,
      byte[] out,
      int outOffset,
      int rows,
      int rowStride) {
    int maxLines = Math.min(lines, SCRATCH_ROW_BYTES / width);
    int scratchStride = maxLines * width + PADDING_BYTES;
    for (int row = 0; row < rows; row += MAX_ROWS) {
      int height = Math.min(MAX_ROWS, rows - row);
      for (int line = 0; line < lines; line += maxLines) {
        int count = Math.min(maxLines, lines - line);
        int from = inOffset + row * width + line * inStride;
        int to = outOffset + row * rowStride + line * width;
        if (rowStride < SCRATCH_ROW_BYTES) {
          transposeBlock(width, in, from, count, inStride, out, to, height, rowStride);
        } else {
          scratch =
              scratch.length < height * scratchStride ? new byte[height * scratchStride] : scratch;
          transposeBlock(width, in, from, count, inStride, scratch, 0, height, scratchStride);
          CopyLoops.copy(count * width, scratch, 0, scratchStride, out, to, rowStride, height);
        }
      }
    }
  }

  private void transposeBlock(
      int width,
      byte[] in,
      int inOffset,
      int lines,
      int inStride,
      byte[] out,
      int outOffset,
      int rows,
      int rowStride) {
    int group = getLinesPerGroup(width);
    int groupedRows = rows - rows % (Long.BYTES / width);
    int groupedLines = lines - lines % group;
    for (int line = 0; line < groupedLines; line += group) {
      transposeGroup(
          width,
          in,
          inOffset + line * inStride,
          inStride,
          out,
          outOffset + line * width,
          rowStride,
          groupedRows * width);
    }
    for (int row = groupedRows; row < rows; row++) {
      CopyLoops.copy(
          width,
          in,
          inOffset + row * width,
          inStride,
          out,
          outOffset + row * rowStride,
          width,
          groupedLines);
    }
    for (int line = groupedLines; line < lines; line++) {
      CopyLoops.copy(
          width,
          in,
          inOffset + line * inStride,
          width,
          out,
          outOffset + line * width,
          rowStride,
          rows);
    }
  }

  /** Bytes are first paired into shorts, for even rows and for odd. */
  private void transposeGroup(
      int width,
      byte[] in,
      int inOffset,
      int inStride,
      byte[] out,
      int outOffset,
      int rowStride,
      int bytes) {
    if (width == Integer.BYTES) {
      CopyLoops.transposeInts(in, inOffset, inStride, out, outOffset, rowStride, bytes);
    } else if (width == Short.BYTES) {
      CopyLoops.transposeShorts(in, inOffset, inStride, out, outOffset, rowStride, bytes);
    } else {
      int oddOffset = pairs.length / 2;
      for (int pairOffset = 0, from = inOffset;
          pairOffset < oddOffset;
          pairOffset += PAIRED_LINE_BYTES, from += 2 * inStride) {
        CopyLoops.interleaveBytes(
            in, from, inStride, pairs, pairOffset, oddOffset + pairOffset, bytes);
      }
      CopyLoops.transposeShorts(pairs, 0, PAIRED_LINE_BYTES, out, outOffset, 2 * rowStride, bytes);
      CopyLoops.transposeShorts(
          pairs, oddOffset, PAIRED_LINE_BYTES, out, outOffset + rowStride, 2 * rowStride, bytes);
    }
  }
}
