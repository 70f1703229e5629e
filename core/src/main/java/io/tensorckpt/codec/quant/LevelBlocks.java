package io.tensorckpt.codec.quant;

import static io.tensorckpt.codec.quant.Dequantizer.extractBitField;

import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;

/** Blocks in which a nibble selects one of 16 unevenly spaced levels. */
final class LevelBlocks {
  private static final byte[] IQ4 = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
  };

  /** The float4_e2m1fn values, doubled to make them integers. */
  private static final byte[] FLOAT4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

  private static final float[] E4M3 = CodeTable.of(DType.FLOAT8_E4M3FN);

  private LevelBlocks() {}

  static void unpackIq4Nl(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, decoder.readFloat16(inputOffset));
    lookUpLevels(decoder, IQ4, inputOffset + 2, 16, outputIndex);
  }

  static void unpackIq4Xs(Dequantizer decoder, int inputOffset, int outputIndex) {
    for (int group = 0; group < 8; group++) {
      int scale =
          decoder.readNibble(inputOffset + 4, group)
              | extractBitField(decoder.readUint16(inputOffset + 2), group, 2) << 4;
      decoder.setScale(
          outputIndex + 32 * group, 32, decoder.readFloat16(inputOffset) * (scale - 32));
      lookUpLevels(decoder, IQ4, inputOffset + 8 + 16 * group, 16, outputIndex + 32 * group);
    }
  }

  static void unpackMxfp4(Dequantizer decoder, int inputOffset, int outputIndex) {
    decoder.setScale(outputIndex, 32, Math.scalb(0.5f, decoder.readUint8(inputOffset) - 127));
    lookUpLevels(decoder, FLOAT4, inputOffset + 1, 16, outputIndex);
  }

  static void unpackNvfp4(Dequantizer decoder, int inputOffset, int outputIndex) {
    for (int group = 0; group < 4; group++) {
      int code = decoder.readUint8(inputOffset + group);
      // ggml ignores the sign bit and has no NaN here: 0x7F is zero, and 0xFF the next step up.
      float scale = code == 0x7F ? 0 : code == 0xFF ? 480 : E4M3[code & 0x7F];
      decoder.setScale(outputIndex + 16 * group, 16, scale / 2);
      lookUpLevels(decoder, FLOAT4, inputOffset + 4 + 8 * group, 8, outputIndex + 16 * group);
    }
  }

  private static void lookUpLevels(
      Dequantizer decoder, byte[] levels, int inputOffset, int bytes, int outputIndex) {
    for (int i = 0; i < bytes; i++) {
      int packed = decoder.readUint8(inputOffset + i);
      decoder.setCode(outputIndex + i, levels[packed & 15]);
      decoder.setCode(outputIndex + bytes + i, levels[packed >> 4]);
    }
  }
}
