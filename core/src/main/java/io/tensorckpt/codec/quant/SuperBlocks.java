package io.tensorckpt.codec.quant;

import static io.tensorckpt.codec.quant.Dequantizer.extractBitField;
import static io.tensorckpt.codec.quant.Dequantizer.subtractFromBytes;

/** The k-quants: 256 elements, in groups whose scales are quantized too. */
final class SuperBlocks {
  private static final long LOW_NIBBLES = 0x0F0F0F0F0F0F0F0FL;

  private SuperBlocks() {}

  static void unpackQ2(Dequantizer decoder, int inputOffset, int outputIndex) {
    float scale = decoder.readFloat16(inputOffset + 80);
    float minimum = decoder.readFloat16(inputOffset + 82);
    for (int group = 0; group < 16; group++) {
      int packed = decoder.readUint8(inputOffset + group);
      decoder.setScale(outputIndex + 16 * group, 16, scale * (packed & 15));
      decoder.setMinimum(outputIndex + 16 * group, 16, minimum * (packed >> 4));
    }
    for (int i = 0; i < 256; i += 8) {
      decoder.setCodes(outputIndex + i, readBitPairs(decoder, inputOffset + 16, i));
    }
  }

  static void unpackQ3(Dequantizer decoder, int inputOffset, int outputIndex) {
    float scale = decoder.readFloat16(inputOffset + 108);
    for (int group = 0; group < 16; group++) {
      int low = extractBitField(decoder.readUint8(inputOffset + 96 + (group & 7)), group >> 3, 4);
      int high = extractBitField(decoder.readUint8(inputOffset + 104 + (group & 3)), group >> 2, 2);
      decoder.setScale(outputIndex + 16 * group, 16, scale * ((low | high << 4) - 32));
    }
    for (int i = 0; i < 256; i += 8) {
      decoder.setCodes(
          outputIndex + i,
          subtractFromBytes(
              readBitPairs(decoder, inputOffset + 32, i)
                  | readHighBits(decoder, inputOffset, i) << 2,
              4));
    }
  }

  static void unpackQ4(Dequantizer decoder, int inputOffset, int outputIndex) {
    unpackSixBitScales(decoder, inputOffset, outputIndex);
    for (int i = 0; i < 128; i += 32) {
      for (int j = 0; j < 32; j += 8) {
        long packed = decoder.readInt64(inputOffset + 16 + i + j);
        decoder.setCodes(outputIndex + 2 * i + j, packed & LOW_NIBBLES);
        decoder.setCodes(outputIndex + 2 * i + j + 32, packed >>> 4 & LOW_NIBBLES);
      }
    }
  }

  static void unpackQ5(Dequantizer decoder, int inputOffset, int outputIndex) {
    unpackSixBitScales(decoder, inputOffset, outputIndex);
    for (int i = 0; i < 256; i += 8) {
      long low =
          decoder.readBitFields(inputOffset + 48 + (i >> 6 << 5) + (i & 31), (i & 32) >> 3, 4);
      decoder.setCodes(outputIndex + i, low | readHighBits(decoder, inputOffset + 16, i) << 4);
    }
  }

  static void unpackQ6(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setByteScales(outputIndex, decoder.readFloat16(inputOffset + 208), inputOffset + 192);
    unpackSixBitCodes(decoder, inputOffset, inputOffset + 128, outputIndex);
    unpackSixBitCodes(decoder, inputOffset + 64, inputOffset + 160, outputIndex + 128);
  }

  static void unpackQ8(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 256, Float.intBitsToFloat(decoder.readInt32(inputOffset)));
    LinearBlocks.copyByteCodes(decoder, inputOffset + 4, outputIndex, 256);
  }

  /** Two bits of eight elements. Every 32 bytes hold 128 elements, the first 32 in bits 0 and 1. */
  static long readBitPairs(Dequantizer decoder, int inputOffset, int element) {
    return decoder.readBitFields(
        inputOffset + (element >> 7 << 5) + (element & 31), (element & 96) >> 4, 2);
  }

  private static void unpackSixBitCodes(
      Dequantizer decoder, int lowBitsOffset, int highBitsOffset, int outputIndex) {
    for (int i = 0; i < 32; i += 8) {
      long first = decoder.readInt64(lowBitsOffset + i);
      long second = decoder.readInt64(lowBitsOffset + i + 32);
      long high = decoder.readInt64(highBitsOffset + i);
      decoder.setCodes(outputIndex + i, combineSixBits(first, high << 4));
      decoder.setCodes(outputIndex + i + 32, combineSixBits(second, high << 2));
      decoder.setCodes(outputIndex + i + 64, combineSixBits(first >>> 4, high));
      decoder.setCodes(outputIndex + i + 96, combineSixBits(second >>> 4, high >>> 2));
    }
  }

  private static long combineSixBits(long low, long high) {
    return subtractFromBytes((low & LOW_NIBBLES) | (high & 0x3030303030303030L), 32);
  }

  private static long readHighBits(Dequantizer decoder, int inputOffset, int element) {
    return decoder.readBitFields(inputOffset + (element & 31), element >> 5, 1);
  }

  /**
   * Eight scales and eight minimums in 12 bytes; the last four store their high bits in the bytes
   * of the first four.
   */
  private static void unpackSixBitScales(Dequantizer decoder, int inputOffset, int outputIndex) {
    float scale = decoder.readFloat16(inputOffset);
    float minimum = decoder.readFloat16(inputOffset + 2);
    for (int i = 0; i < 4; i++) {
      int first = decoder.readUint8(inputOffset + 4 + i);
      int second = decoder.readUint8(inputOffset + 8 + i);
      int rest = decoder.readUint8(inputOffset + 12 + i);
      int to = outputIndex + 32 * i;
      decoder.setScale(to, 32, scale * (first & 63));
      decoder.setMinimum(to, 32, minimum * (second & 63));
      decoder.setScale(to + 128, 32, scale * ((rest & 15) | first >> 6 << 4));
      decoder.setMinimum(to + 128, 32, minimum * (rest >> 4 | second >> 6 << 4));
    }
  }
}
