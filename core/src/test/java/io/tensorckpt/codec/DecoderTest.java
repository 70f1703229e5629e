package io.tensorckpt.codec;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.SmallFloat;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import net.jqwik.api.Example;
import net.jqwik.api.Tag;

@Tag("numeric")
class DecoderTest {
  private static final int COUNT = Decoder.BATCH_SIZE + 77;

  @Example
  void decodesIntegersLikeBigInteger() {
    for (DType dtype : DType.values()) {
      if (dtype.isInteger() && dtype.unitElements() == 1) {
        byte[] bytes = new byte[COUNT * dtype.unitBytes()];
        new Random(1).nextBytes(bytes);
        double[] expected = new double[COUNT];
        Arrays.setAll(expected, i -> readInteger(dtype, bytes, i));
        assertThat(decodeAll(dtype, ByteBuffer.wrap(bytes))).as("%s", dtype).isEqualTo(expected);
      }
    }
  }

  /**
   * Excludes NaN and Inf, which would make a batch fall back to the table that is the reference
   * here.
   */
  @Example
  void decodesEveryFiniteSmallFloat() {
    for (DType dtype : new DType[] {DType.FLOAT16, DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2}) {
      SmallFloat layout = SmallFloat.of(dtype);
      for (int first = 0; first < 1 << (8 * dtype.unitBytes()); first += COUNT) {
        byte[] bytes = new byte[COUNT * dtype.unitBytes()];
        double[] expected = new double[COUNT];
        for (int i = 0; i < COUNT; i++) {
          int code = Float.isFinite(layout.decode(first + i)) ? first + i : 0;
          expected[i] = layout.decode(code);
          for (int byteIndex = 0; byteIndex < dtype.unitBytes(); byteIndex++) {
            bytes[i * dtype.unitBytes() + byteIndex] = (byte) (code >> (8 * byteIndex));
          }
        }
        assertThat(decodeAll(dtype, ByteBuffer.wrap(bytes))).as("%s", dtype).isEqualTo(expected);
      }
    }
  }

  private static double[] decodeAll(DType dtype, ByteBuffer bytes) {
    double[] values = new double[3 + COUNT];
    new Decoder(dtype).decode(bytes, values, 3, COUNT);
    assertThat(bytes.remaining()).isZero();
    return Arrays.copyOfRange(values, 3, values.length);
  }

  private static double readInteger(DType dtype, byte[] bytes, int index) {
    byte[] bigEndian = new byte[dtype.unitBytes()];
    for (int i = 0; i < bigEndian.length; i++) {
      bigEndian[i] = bytes[(index + 1) * bigEndian.length - 1 - i];
    }
    BigInteger value =
        dtype.kind() == DType.Kind.SIGNED
            ? new BigInteger(bigEndian)
            : new BigInteger(1, bigEndian);
    return dtype == DType.BOOL ? value.signum() : value.doubleValue();
  }
}
