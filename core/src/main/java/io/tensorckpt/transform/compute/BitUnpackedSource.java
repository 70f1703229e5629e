package io.tensorckpt.transform.compute;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteWindow;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** A matrix of codes of 2 to 8 bits, as float32. Each code is looked up in a table. */
public final class BitUnpackedSource extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int WORDS = 0;
  private static final int TABLE = 1;
  private static final int[] AWQ_NIBBLES = {0, 4, 1, 5, 2, 6, 3, 7};

  /** The layout of codes in little-endian 32-bit words. Each row starts a new word. */
  public enum Packing {
    /** A contiguous bit stream, least significant bit first. A code may span two words. */
    STREAM,
    /** As many whole codes as fit each word. */
    WHOLE_CODES,

    /** Two to a byte, the first in the high half. The row need not fill its last word. */
    HIGH_NIBBLE_FIRST,
    /** One to a byte. The row need not fill its last word. */
    BYTES,
    /** A word holds one column of eight rows, in AWQ's order. */
    AWQ
  }

  private final Packing packing;
  private final int bits;
  private final long columns;
  private final long rowBytes;

  /**
   * @param shape the unpacked shape; rows run along the last axis
   * @param table the float32 value of each code
   */
  public BitUnpackedSource(
      ByteSource words, Packing packing, int bits, Shape shape, ByteSource table) {
    super(shape.numel(), words, table);
    this.packing = packing;
    this.bits = bits;
    columns = shape.dim(shape.rank() - 1);
    rowBytes = computeRowBytes(packing, checkBits(bits), columns);
    long rows = columns == 0 ? 0 : shape.numel() / columns;
    long expectedBytes = rowBytes * (packing == Packing.AWQ ? (rows + 7) / 8 : rows);
    if (words.length() != expectedBytes || table.length() != (long) Float.BYTES << bits) {
      throw new InvalidDataException(
          "got %d bytes and %d levels, but shape %s at %d bits needs %d and %d",
          words.length(), countElements(table), shape, bits, expectedBytes, 1 << bits);
    }
  }

  /** Decodes each code as its unsigned integer value. */
  public BitUnpackedSource(ByteSource words, Packing packing, int bits, Shape shape) {
    this(words, packing, bits, shape, createLevelTable(bits, 0));
  }

  public static int checkBits(long bits) {
    if (bits < 1 || bits > Byte.SIZE) {
      throw InvalidDataException.unsupported(
          "codes of %d bits are unsupported; expected 1 to 8", bits);
    }
    return (int) bits;
  }

  public static long computeRowBytes(Packing packing, int bits, long columns) {
    int perWord = Integer.SIZE / bits;
    return switch (packing) {
      case STREAM -> (columns * bits + Integer.SIZE - 1) / Integer.SIZE * Integer.BYTES;
      case WHOLE_CODES -> (columns + perWord - 1) / perWord * Integer.BYTES;
      case HIGH_NIBBLE_FIRST -> (columns + 1) / 2;
      case BYTES -> columns;
      case AWQ -> columns * Integer.BYTES;
    };
  }

  /** Returns the lookup table that maps each code to {@code code + lowest}. */
  public static ByteSource createLevelTable(int bits, int lowest) {
    float[] levels = new float[1 << checkBits(bits)];
    for (int code = 0; code < levels.length; code++) {
      levels[code] = code + lowest;
    }
    return createConstants(levels);
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    long first = getWordOffset(from / columns, packing == Packing.AWQ ? 0 : from % columns);
    long last =
        getWordOffset(
            (to - 1) / columns, packing == Packing.AWQ ? columns - 1 : (to - 1) % columns);
    getInput(WORDS).collectFileRanges(first, getEndOffset(last) - first, sink.forInput(WORDS));
    collectAllRanges(TABLE, sink);
  }

  /** Returns the byte offset of the word that holds a code's first bit. */
  private long getWordOffset(long row, long column) {
    return (packing == Packing.AWQ ? row / 8 : row) * rowBytes
        + getBitOffset(column) / Integer.SIZE * Integer.BYTES;
  }

  /**
   * Returns the exclusive end offset of the codes that start in the word at offset {@code word}.
   */
  private long getEndOffset(long word) {
    boolean straddles = packing == Packing.STREAM && Integer.SIZE % bits != 0;
    return Math.min(getInput(WORDS).length(), word + (straddles ? Long.BYTES : Integer.BYTES));
  }

  private long getBitOffset(long column) {
    int perWord = Integer.SIZE / bits;
    return switch (packing) {
      case STREAM, BYTES -> column * bits;
      case WHOLE_CODES -> column / perWord * Integer.SIZE + column % perWord * bits;
      case HIGH_NIBBLE_FIRST -> (column ^ 1) * bits;
      case AWQ -> column * Integer.SIZE;
    };
  }

  @Override
  protected Reader openReader(ReadSession session) {
    ByteWindow window = new ByteWindow(getInput(WORDS), session.forInput(WORDS));
    float[] levels = readFloats(TABLE, session);
    return createRowwiseReader(
        columns,
        (row, column, destination, offset, count) -> {
          long first = getWordOffset(row, column);
          ByteBuffer fetched =
              window.fetch(
                  first, (int) (getEndOffset(getWordOffset(row, column + count - 1)) - first));
          byte[] bytes = fetched.array();
          int start = fetched.arrayOffset() + fetched.position();
          if (packing == Packing.AWQ) {
            int nibble = AWQ_NIBBLES[(int) (row % 8)];
            unpackAwqNibbles(
                bytes, start + nibble / 2, nibble % 2 * 4, levels, destination, offset, count);
          } else if (bits == 4 && ((column | count) & 1) == 0) {
            int firstShift = packing == Packing.HIGH_NIBBLE_FIRST ? 4 : 0;
            unpackNibbles(
                bytes,
                start + (int) (column % 8) / 2,
                firstShift,
                levels,
                destination,
                offset,
                count);
          } else {
            unpackAnyWidth(bytes, start, column, levels, destination, offset, count);
          }
        });
  }

  private static void unpackAwqNibbles(
      byte[] bytes,
      int start,
      int shift,
      float[] levels,
      float[] destination,
      int offset,
      int count) {
    for (int i = 0; i < count; i++) {
      destination[offset + i] = levels[(bytes[start + Integer.BYTES * i] >> shift) & 15];
    }
  }

  private static void unpackNibbles(
      byte[] bytes,
      int start,
      int firstShift,
      float[] levels,
      float[] destination,
      int offset,
      int count) {
    for (int i = 0; i < count / 2; i++) {
      int pair = bytes[start + i];
      destination[offset + 2 * i] = levels[(pair >> firstShift) & 15];
      destination[offset + 2 * i + 1] = levels[(pair >> (4 - firstShift)) & 15];
    }
  }

  private void unpackAnyWidth(
      byte[] bytes,
      int start,
      long column,
      float[] levels,
      float[] destination,
      int offset,
      int count) {
    ByteBuffer buffer = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    int mask = levels.length - 1;
    long origin = getBitOffset(column) / Integer.SIZE * Integer.SIZE;
    for (int i = 0; i < count; i++) {
      int bit =
          (int)
              ((packing == Packing.STREAM ? (column + i) * bits : getBitOffset(column + i))
                  - origin);
      long twoWords = buffer.getLong(start + (bit >> 5) * Integer.BYTES);
      destination[offset + i] = levels[(int) (twoWords >>> (bit & 31)) & mask];
    }
  }
}
