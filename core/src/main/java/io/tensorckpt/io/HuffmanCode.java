package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;

/**
 * A canonical Huffman code of DEFLATE (RFC 1951, section 3.2.2). Immutable.
 *
 * <p>Decoding yields an <em>entry</em>: the symbol's value in bits 16 to 31, its count of extra
 * bits in bits 8 to 15, its kind in bits 6 and 7, and its code length in bits 0 to 5.
 */
final class HuffmanCode {
  static final int KIND_MASK = 0xC0;
  static final int LITERAL = 0;

  /** A match length or distance: a base value, to which the extra bits are added. */
  static final int BASE = 0x40;

  static final int END_OF_BLOCK = 0x80;

  /** In {@link #table}, a prefix that needs {@link #decodeLongCode}. */
  static final int UNRESOLVED = 0xC0;

  static final int LENGTH_MASK = 0x3F;
  static final int TABLE_SIZE = 1 << 11;
  private static final int MAX_CODE_LENGTH = 15;

  /** The entry of each symbol of an alphabet, without a code length. */
  static final int[] LITERALS_AND_LENGTHS = new int[288];

  static final int[] DISTANCES = new int[32];

  static {
    Arrays.setAll(LITERALS_AND_LENGTHS, symbol -> symbol < 256 ? symbol << 16 : UNRESOLVED);
    LITERALS_AND_LENGTHS[256] = END_OF_BLOCK;
    fillBases(LITERALS_AND_LENGTHS, 257, 28, 3, 4);
    LITERALS_AND_LENGTHS[285] = 258 << 16 | BASE;
    Arrays.fill(DISTANCES, UNRESOLVED);
    fillBases(DISTANCES, 0, 30, 1, 2);
  }

  /** Entries, indexed by the next bits of the input. */
  final int[] table = new int[TABLE_SIZE];

  private final int[] countsByLength = new int[MAX_CODE_LENGTH + 1];
  private final int[] entriesInCodeOrder;

  /** Builds the code in which symbol i of {@code alphabet} has {@code codeLengths[i]} bits. */
  HuffmanCode(int[] alphabet, byte[] codeLengths) {
    for (byte length : codeLengths) {
      countsByLength[length]++;
    }
    int[] nextCodes = new int[MAX_CODE_LENGTH + 1];
    int[] nextIndices = new int[MAX_CODE_LENGTH + 1];
    for (int length = 1, code = 0, index = 0; length <= MAX_CODE_LENGTH; length++, code <<= 1) {
      nextCodes[length] = code;
      nextIndices[length] = index;
      code += countsByLength[length];
      index += countsByLength[length];
      if (code > 1 << length) {
        throw createDamagedException("an oversubscribed Huffman code");
      }
    }
    entriesInCodeOrder = new int[codeLengths.length];
    Arrays.fill(table, UNRESOLVED);
    for (int symbol = 0; symbol < codeLengths.length; symbol++) {
      int length = codeLengths[symbol];
      if (length > 0) {
        int entry = alphabet[symbol] | length;
        entriesInCodeOrder[nextIndices[length]++] = entry;
        int prefix = Integer.reverse(nextCodes[length]++) >>> -length;
        for (int i = prefix; 1 << length <= TABLE_SIZE && i < TABLE_SIZE; i += 1 << length) {
          table[i] = entry;
        }
      }
    }
  }

  /** After the first two groups, each group of {@code groupSize} symbols has one more extra bit. */
  private static void fillBases(int[] alphabet, int first, int count, int base, int groupSize) {
    for (int i = 0; i < count; i++) {
      int extraBitCount = Math.max(0, i / groupSize - 1);
      alphabet[first + i] = base << 16 | extraBitCount << 8 | BASE;
      base += 1 << extraBitCount;
    }
  }

  /** Returns the entry of the code in the low end of {@code bits}. */
  int decodeEntry(long bits) {
    int entry = table[(int) bits & (TABLE_SIZE - 1)];
    return (entry & KIND_MASK) == UNRESOLVED ? decodeLongCode(bits) : entry;
  }

  private int decodeLongCode(long bits) {
    // The rank of the prefix among the codes and code prefixes of its length.
    int rank = 0;
    for (int length = 1, index = 0; length <= MAX_CODE_LENGTH; length++, bits >>>= 1) {
      rank = rank << 1 | ((int) bits & 1);
      if (rank < countsByLength[length]) {
        int entry = entriesInCodeOrder[index + rank];
        if ((entry & KIND_MASK) == UNRESOLVED) {
          break;
        }
        return entry;
      }
      rank -= countsByLength[length];
      index += countsByLength[length];
    }
    throw createDamagedException("an undefined symbol");
  }

  static InvalidDataException createDamagedException(String defect) {
    return new InvalidDataException(
        "the file is truncated or damaged: its compressed data has %s", defect);
  }
}
