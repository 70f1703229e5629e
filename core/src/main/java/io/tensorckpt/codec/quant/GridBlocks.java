package io.tensorckpt.codec.quant;

import static io.tensorckpt.codec.quant.Dequantizer.expandBitsToBytes;
import static io.tensorckpt.codec.quant.Dequantizer.extractBitField;
import static io.tensorckpt.codec.quant.Dequantizer.subtractFromBytes;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;

/** The i-quants below four bits: an index selects a point of four or eight elements from a grid. */
final class GridBlocks {
  private static final List<String> GRID_LINES = readGridLines();
  private static final long[] IQ1 = parseGrid("iq1_s");
  private static final long[] IQ2_XXS = parseGrid("iq2_xxs");
  private static final long[] IQ2_XS = parseGrid("iq2_xs");
  private static final long[] IQ2_S = parseGrid("iq2_s");
  private static final long[] IQ3_XXS = parseGrid("iq3_xxs");
  private static final long[] IQ3_S = parseGrid("iq3_s");

  private GridBlocks() {}

  static void unpackIq1S(Dequantizer decoder, int inputOffset, int outputIndex) {
    for (int i = 0; i < 32; i++) {
      int shared = decoder.readUint16(inputOffset + 34 + 2 * (i >> 2));
      int index = decoder.readUint8(inputOffset + 2 + i) | extractBitField(shared, i & 3, 3) << 8;
      decoder.setScale(
          outputIndex + 16 * (i >> 1),
          16,
          decoder.readFloat16(inputOffset) * toOdd(shared >> 12 & 7) / 8);
      decoder.setCodes(outputIndex + 8 * i, getShiftedPoint(index, shared >> 15));
    }
  }

  static void unpackIq1M(Dequantizer decoder, int inputOffset, int outputIndex) {
    // The block's scale is spread over the top nibbles of the four words of group scales.
    int bits = 0;
    for (int word = 0; word < 4; word++) {
      bits |= decoder.readUint16(inputOffset + 48 + 2 * word) >> 12 << (4 * word);
    }
    for (int group = 0; group < 16; group++) {
      int scale =
          extractBitField(decoder.readUint16(inputOffset + 48 + 2 * (group >> 2)), group & 3, 3);
      decoder.setScale(
          outputIndex + 16 * group, 16, Dequantizer.decodeFloat16(bits) * toOdd(scale) / 8);
    }
    for (int i = 0; i < 32; i++) {
      int high = decoder.readNibble(inputOffset + 32, i);
      decoder.setCodes(
          outputIndex + 8 * i,
          getShiftedPoint(decoder.readUint8(inputOffset + i) | (high & 7) << 8, high >> 3));
    }
  }

  static void unpackIq2Xxs(Dequantizer decoder, int inputOffset, int outputIndex) {
    for (int i = 0; i < 32; i++) {
      int group = inputOffset + 2 + 8 * (i >> 2);
      int shared = decoder.readInt32(group + 4);
      long point = IQ2_XXS[decoder.readUint8(group + (i & 3))];
      decoder.setScale(
          outputIndex + 16 * (i >> 1),
          16,
          decoder.readFloat16(inputOffset) * toOdd(shared >>> 28) / 8);
      decoder.setCodes(
          outputIndex + 8 * i, applySigns(point, withParity(extractBitField(shared, i & 3, 7))));
    }
  }

  static void unpackIq2Xs(Dequantizer decoder, int inputOffset, int outputIndex) {
    unpackNibbleScales(
        decoder, decoder.readFloat16(inputOffset) / 8, inputOffset + 66, 16, outputIndex);
    for (int i = 0; i < 32; i++) {
      int word = decoder.readUint16(inputOffset + 2 + 2 * i);
      decoder.setCodes(outputIndex + 8 * i, applySigns(IQ2_XS[word & 511], withParity(word >> 9)));
    }
  }

  static void unpackIq2S(Dequantizer decoder, int inputOffset, int outputIndex) {
    unpackNibbleScales(
        decoder, decoder.readFloat16(inputOffset) / 8, inputOffset + 74, 16, outputIndex);
    for (int i = 0; i < 32; i++) {
      int high = extractBitField(decoder.readUint8(inputOffset + 66 + (i >> 2)), i & 3, 2);
      decoder.setCodes(
          outputIndex + 8 * i,
          applySigns(
              IQ2_S[decoder.readUint8(inputOffset + 2 + i) | high << 8],
              decoder.readUint8(inputOffset + 34 + i)));
    }
  }

  static void unpackIq3Xxs(Dequantizer decoder, int inputOffset, int outputIndex) {
    for (int i = 0; i < 32; i++) {
      int shared = decoder.readInt32(inputOffset + 66 + 4 * (i >> 2));
      long points =
          IQ3_XXS[decoder.readUint8(inputOffset + 2 + 2 * i)]
              | IQ3_XXS[decoder.readUint8(inputOffset + 3 + 2 * i)] << 32;
      decoder.setScale(
          outputIndex + 16 * (i >> 1),
          16,
          decoder.readFloat16(inputOffset) * toOdd(shared >>> 28) / 4);
      decoder.setCodes(
          outputIndex + 8 * i, applySigns(points, withParity(extractBitField(shared, i & 3, 7))));
    }
  }

  static void unpackIq3S(Dequantizer decoder, int inputOffset, int outputIndex) {
    unpackNibbleScales(
        decoder, decoder.readFloat16(inputOffset), inputOffset + 106, 32, outputIndex);
    for (int i = 0; i < 32; i++) {
      int high = extractBitField(decoder.readUint8(inputOffset + 66 + (i >> 2)), i & 3, 2);
      long first = IQ3_S[decoder.readUint8(inputOffset + 2 + 2 * i) | (high & 1) << 8];
      long second = IQ3_S[decoder.readUint8(inputOffset + 3 + 2 * i) | (high & 2) << 7];
      decoder.setCodes(
          outputIndex + 8 * i,
          applySigns(first | second << 32, decoder.readUint8(inputOffset + 74 + i)));
    }
  }

  private static void unpackNibbleScales(
      Dequantizer decoder, float scale, int inputOffset, int elements, int outputIndex) {
    for (int group = 0; group < 256 / elements; group++) {
      decoder.setScale(
          outputIndex + elements * group,
          elements,
          scale * toOdd(decoder.readNibble(inputOffset, group)));
    }
  }

  private static int toOdd(int n) {
    return 2 * n + 1;
  }

  /** A point of -1, 0 and 1 (listed as 0, 1 and 2), moved up or down by an eighth, in eighths. */
  private static long getShiftedPoint(int index, int down) {
    return subtractFromBytes(8 * IQ1[index], 7 + 2 * down);
  }

  /** No coordinate is zero, so negating one never carries into the next. */
  private static long applySigns(long magnitudes, int signs) {
    long negative = expandBitsToBytes(signs);
    return (magnitudes ^ negative * 0xFF) + negative;
  }

  /** Seven signs are stored, and the eighth makes the count of negatives even. */
  private static int withParity(int bits) {
    return bits | (Integer.bitCount(bits) & 1) << 7;
  }

  private static long[] parseGrid(String name) {
    return GRID_LINES.stream()
        .filter(line -> line.startsWith(name + " "))
        .flatMap(line -> Arrays.stream(line.split(" ", -1)).skip(1))
        .mapToLong(HexFormat::fromHexDigitsToLong)
        .toArray();
  }

  private static List<String> readGridLines() {
    try (InputStream stream = GridBlocks.class.getResourceAsStream("grids.txt")) {
      byte[] text = Objects.requireNonNull(stream).readAllBytes();
      return new String(text, StandardCharsets.US_ASCII).lines().toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
