package io.tensorckpt.io;

import static io.tensorckpt.io.BitInput.LONGS;
import static io.tensorckpt.io.HuffmanCode.END_OF_BLOCK;
import static io.tensorckpt.io.HuffmanCode.KIND_MASK;
import static io.tensorckpt.io.HuffmanCode.LENGTH_MASK;
import static io.tensorckpt.io.HuffmanCode.LITERAL;
import static io.tensorckpt.io.HuffmanCode.TABLE_SIZE;
import static io.tensorckpt.io.HuffmanCode.createDamagedException;

import java.io.EOFException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Decodes DEFLATE (RFC 1951) in chunks. Its state can be saved between chunks and restored, which
 * random access needs and the JDK's {@code Inflater} does not offer.
 */
final class DeflateDecoder {
  private static final int WINDOW_BYTES = 32 << 10;
  private static final int CHUNK_BYTES = 64 << 10;

  /** One iteration may write this far past a chunk: literals, a match, and a word's overrun. */
  private static final int OVERRUN_BYTES = 288;

  private static final int[] CODE_LENGTH_ORDER = {
    16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15
  };

  private record Codes(HuffmanCode literals, HuffmanCode distances) {}

  private static final Codes FIXED_CODES = createFixedCodes();

  /** All that is needed to resume. {@code window} is never modified. */
  record State(
      long bitPosition,
      ByteBuffer window,
      @Nullable Codes codes,
      int storedBytes,
      boolean isFinalBlock) {}

  private final BitInput input;
  private final byte[] output = new byte[WINDOW_BYTES + CHUNK_BYTES + OVERRUN_BYTES];
  private int outputEnd;

  /** The codes of the current block; null between blocks and in a stored block. */
  private @Nullable Codes codes;

  /** The remaining length of the current stored block. */
  private int storedBytes;

  private boolean isFinalBlock;

  DeflateDecoder(BitInput input) {
    this.input = input;
  }

  /** Starts a stream at the input's position. */
  void reset() {
    outputEnd = 0;
    codes = null;
    storedBytes = 0;
    isFinalBlock = false;
  }

  State saveState() {
    byte[] window = Arrays.copyOfRange(output, Math.max(0, outputEnd - WINDOW_BYTES), outputEnd);
    return new State(
        input.getBitPosition(), ByteBuffer.wrap(window), codes, storedBytes, isFinalBlock);
  }

  void restoreState(State state) {
    input.seek(state.bitPosition);
    outputEnd = state.window.limit();
    state.window.get(0, output, 0, outputEnd);
    codes = state.codes;
    storedBytes = state.storedBytes;
    isFinalBlock = state.isFinalBlock;
  }

  boolean isFinished() {
    return isFinalBlock && codes == null && storedBytes == 0;
  }

  /** Returns the next bytes, valid until the next call. They are empty only at the stream's end. */
  ByteBuffer decodeChunk() throws EOFException {
    int start = Math.min(outputEnd, WINDOW_BYTES);
    System.arraycopy(output, outputEnd - start, output, 0, start);
    outputEnd = start;
    int end = start + CHUNK_BYTES;
    while (outputEnd < end && !isFinished()) {
      if (codes != null) {
        decodeSymbols(codes, input.getLoadLimit(), end);
      } else if (storedBytes > 0) {
        int count = input.readBytes(output, outputEnd, Math.min(storedBytes, end - outputEnd));
        outputEnd += count;
        storedBytes -= count;
      } else {
        readBlockHeader();
      }
    }
    input.checkNotPastEnd();
    return ByteBuffer.wrap(output, start, outputEnd - start).slice();
  }

  /** Decodes until the block ends, the input passes {@code bitLimit} or the output {@code end}. */
  private void decodeSymbols(Codes blockCodes, int bitLimit, int end) {
    byte[] in = input.buffer;
    byte[] out = output;
    int[] table = blockCodes.literals.table;
    int bitIndex = input.bitIndex;
    int position = outputEnd;
    while (position < end && bitIndex <= bitLimit) {
      long bits = (long) LONGS.get(in, bitIndex >>> 3) >>> (bitIndex & 7);
      int entry = table[(int) bits & (TABLE_SIZE - 1)];
      // Weights are mostly literals, and one load holds five codes that the table resolves.
      if ((entry & KIND_MASK) == LITERAL) {
        for (int i = 0; i < 5 && (entry & KIND_MASK) == LITERAL; i++) {
          out[position++] = (byte) (entry >>> 16);
          bitIndex += entry & LENGTH_MASK;
          bits >>>= entry;
          entry = table[(int) bits & (TABLE_SIZE - 1)];
        }
        continue;
      }
      entry = blockCodes.literals.decodeEntry(bits);
      bitIndex += entry & LENGTH_MASK;
      bits >>>= entry;
      if ((entry & KIND_MASK) == LITERAL) {
        out[position++] = (byte) (entry >>> 16);
      } else if ((entry & KIND_MASK) == END_OF_BLOCK) {
        codes = null;
        break;
      } else {
        int length = addExtraBits(entry, bits);
        bits >>>= getExtraBitCount(entry);
        int distanceEntry = blockCodes.distances.decodeEntry(bits);
        bitIndex +=
            getExtraBitCount(entry)
                + (distanceEntry & LENGTH_MASK)
                + getExtraBitCount(distanceEntry);
        copyMatch(out, position, addExtraBits(distanceEntry, bits >>> distanceEntry), length);
        position += length;
      }
    }
    input.bitIndex = bitIndex;
    outputEnd = position;
  }

  private static int getExtraBitCount(int entry) {
    return entry >>> 8 & 0xFF;
  }

  private static int addExtraBits(int entry, long bits) {
    return (entry >>> 16) + ((int) bits & ((1 << getExtraBitCount(entry)) - 1));
  }

  private static void copyMatch(byte[] out, int position, int distance, int length) {
    if (distance > position) {
      throw createDamagedException("a match that starts before the stream");
    } else if (distance >= Long.BYTES && length <= Long.BYTES) {
      LONGS.set(out, position, (long) LONGS.get(out, position - distance));
    } else {
      // An overlapping match is periodic, so each copy can double the length of the previous one.
      for (int copied = 0, count; copied < length; copied += count) {
        count = Math.min(distance + copied, length - copied);
        System.arraycopy(out, position - distance, out, position + copied, count);
      }
    }
  }

  private void readBlockHeader() throws EOFException {
    isFinalBlock = input.readBits(1) == 1;
    switch (input.readBits(2)) {
      case 0 -> {
        input.alignToByte();
        storedBytes = input.readBits(Short.SIZE);
        if ((storedBytes ^ input.readBits(Short.SIZE)) != 0xFFFF) {
          throw createDamagedException("a stored block with an invalid length");
        }
      }
      case 1 -> codes = FIXED_CODES;
      case 2 -> codes = readDynamicCodes();
      default -> throw createDamagedException("an invalid block type");
    }
  }

  private Codes readDynamicCodes() throws EOFException {
    int literalCount = 257 + input.readBits(5);
    byte[] lengths = new byte[literalCount + 1 + input.readBits(5)];
    byte[] headerLengths = new byte[CODE_LENGTH_ORDER.length];
    for (int i = 0, count = 4 + input.readBits(4); i < count; i++) {
      headerLengths[CODE_LENGTH_ORDER[i]] = (byte) input.readBits(3);
    }
    HuffmanCode headerCode = new HuffmanCode(HuffmanCode.LITERALS_AND_LENGTHS, headerLengths);
    for (int index = 0, count; index < lengths.length; index += count) {
      int entry = headerCode.decodeEntry(input.peekBits());
      input.bitIndex += entry & LENGTH_MASK;
      int symbol = entry >>> 16;
      count =
          switch (symbol) {
            case 16 -> 3 + input.readBits(2);
            case 17 -> 3 + input.readBits(3);
            case 18 -> 11 + input.readBits(7);
            default -> 1;
          };
      if (index + count > lengths.length || (symbol == 16 && index == 0)) {
        throw createDamagedException("an invalid run of code lengths");
      }
      int length = symbol == 16 ? lengths[index - 1] : symbol < 16 ? symbol : 0;
      Arrays.fill(lengths, index, index + count, (byte) length);
    }
    return createCodes(lengths, literalCount);
  }

  private static Codes createFixedCodes() {
    byte[] lengths = new byte[288 + 32];
    Arrays.fill(lengths, 0, 288, (byte) 8);
    Arrays.fill(lengths, 144, 256, (byte) 9);
    Arrays.fill(lengths, 256, 280, (byte) 7);
    Arrays.fill(lengths, 288, lengths.length, (byte) 5);
    return createCodes(lengths, 288);
  }

  private static Codes createCodes(byte[] lengths, int literalCount) {
    return new Codes(
        new HuffmanCode(HuffmanCode.LITERALS_AND_LENGTHS, Arrays.copyOf(lengths, literalCount)),
        new HuffmanCode(
            HuffmanCode.DISTANCES, Arrays.copyOfRange(lengths, literalCount, lengths.length)));
  }
}
