package io.tensorckpt.codec.quant;

import static io.tensorckpt.codec.quant.Dequantizer.expandBitsToBytes;
import static io.tensorckpt.codec.quant.Dequantizer.extractBitField;
import static io.tensorckpt.codec.quant.Dequantizer.subtractFromBytes;

/** Blocks with evenly spaced levels and one scale. Type 1 adds an offset to type 0. */
final class LinearBlocks {
  private LinearBlocks() {}

  static void unpackQ1Type0(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 128, decoder.readFloat16(inputOffset));
    for (int i = 0; i < 16; i++) {
      decoder.setCodes(
          outputIndex + 8 * i,
          subtractFromBytes(2 * expandBitsToBytes(decoder.readUint8(inputOffset + 2 + i)), 1));
    }
  }

  static void unpackQ2Type0(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 64, decoder.readFloat16(inputOffset));
    for (int i = 0; i < 64; i++) {
      decoder.setCode(
          outputIndex + i,
          extractBitField(decoder.readUint8(inputOffset + 2 + i / 4), i & 3, 2) - 1);
    }
  }

  static void unpackQ4Type0(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    unpackNibbles(decoder, inputOffset + 2, outputIndex, 0, 8);
  }

  static void unpackQ4Type1(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    decoder.setMinimum(outputIndex, 32, -decoder.readFloat16(inputOffset + 2));
    unpackNibbles(decoder, inputOffset + 4, outputIndex, 0, 0);
  }

  static void unpackQ5Type0(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    unpackNibbles(decoder, inputOffset + 6, outputIndex, decoder.readInt32(inputOffset + 2), 16);
  }

  static void unpackQ5Type1(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    decoder.setMinimum(outputIndex, 32, -decoder.readFloat16(inputOffset + 2));
    unpackNibbles(decoder, inputOffset + 8, outputIndex, decoder.readInt32(inputOffset + 4), 0);
  }

  static void unpackQ8Type0(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    copyByteCodes(decoder, inputOffset + 2, outputIndex, 32);
  }

  /** Its second field is the block's sum, which only a dot product needs. */
  static void unpackQ8Type1(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    copyByteCodes(decoder, inputOffset + 4, outputIndex, 32);
  }

  static void unpackTq1(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 256, decoder.readFloat16(inputOffset + 52));
    unpackTrits(decoder, inputOffset, 32, 5, outputIndex);
    unpackTrits(decoder, inputOffset + 32, 16, 5, outputIndex + 160);
    unpackTrits(decoder, inputOffset + 48, 4, 4, outputIndex + 240);
  }

  static void unpackPtq1(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 128, decoder.readFloat16(inputOffset + 26));
    unpackTrits(decoder, inputOffset, 16, 5, outputIndex);
    unpackTrits(decoder, inputOffset + 16, 8, 5, outputIndex + 80);
    unpackTrits(decoder, inputOffset + 24, 2, 4, outputIndex + 120);
  }

  static void unpackTq2(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 256, decoder.readFloat16(inputOffset + 64));
    for (int i = 0; i < 256; i += 8) {
      decoder.setCodes(
          outputIndex + i, subtractFromBytes(SuperBlocks.readBitPairs(decoder, inputOffset, i), 1));
    }
  }

  static void copyByteCodes(Dequantizer decoder, int inputOffset, int outputIndex, int count) {
    for (int i = 0; i < count; i += 8) {
      decoder.setCodes(outputIndex + i, decoder.readInt64(inputOffset + i));
    }
  }

  private static void unpackNibbles(
      Dequantizer decoder, int inputOffset, int outputIndex, int fifthBits, int bias) {
    for (int i = 0; i < 32; i += 8) {
      long low = decoder.readBitFields(inputOffset + (i & 8), i >> 4 << 2, 4);
      decoder.setCodes(
          outputIndex + i, subtractFromBytes(low | expandBitsToBytes(fifthBits >>> i) << 4, bias));
    }
  }

  /** A byte is a base-3 fraction, so multiplying by 3 brings the next digit to the top. */
  private static void unpackTrits(
      Dequantizer decoder, int inputOffset, int bytes, int digits, int outputIndex) {
    for (int i = 0; i < bytes; i++) {
      int fraction = decoder.readUint8(inputOffset + i);
      for (int digit = 0; digit < digits; digit++) {
        fraction = 3 * (fraction & 0xFF);
        decoder.setCode(outputIndex + digit * bytes + i, (fraction >> 8) - 1);
      }
    }
  }
}
