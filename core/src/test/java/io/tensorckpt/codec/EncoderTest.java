package io.tensorckpt.codec;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.stream.DoubleStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

@Tag("numeric")
class EncoderTest {
  private static final double INF = Double.POSITIVE_INFINITY;

  @ParameterizedTest
  @EnumSource(mode = EnumSource.Mode.MATCH_ANY, names = "B?FLOAT(4|8|16).*")
  void roundsEveryTieToEvenAndItsNeighboursToNearest(DType dtype) {
    double[] representable = listPositiveValues(dtype);
    DoubleStream.Builder inputs = DoubleStream.builder();
    DoubleStream.Builder expectedValues = DoubleStream.builder();
    for (int code = 0; code + 1 < representable.length; code++) {
      double low = representable[code];
      double high = representable[code + 1];
      double tie = (low + high) / 2;
      // Without a mantissa every significand is 1, and the even one is the next power's 2.
      boolean up = code % 2 == 1 || dtype == DType.FLOAT8_E8M0FNU;
      inputs.add(low).add(Math.nextDown(tie)).add(tie).add(Math.nextUp(tie)).add(high);
      expectedValues.add(low).add(low).add(up ? high : low).add(high).add(high);
    }
    double[] values = inputs.build().toArray();
    double[] expected = expectedValues.build().toArray();
    assertThat(roundTrip(dtype, values)).isEqualTo(expected);
    if (dtype != DType.FLOAT8_E8M0FNU) {
      double[] negated = roundTrip(dtype, Arrays.stream(values).map(v -> -v).toArray());
      assertThat(Arrays.stream(negated).map(v -> 0 - v).toArray()).isEqualTo(expected);
    }
  }

  @Test
  void encodesOverflowPerDtype() {
    assertRoundTrip(DType.FLOAT16, 65519.99, 65504);
    assertRoundTrip(DType.FLOAT16, 65520, INF);
    assertRoundTrip(DType.FLOAT16, -1e300, -INF);
    assertRoundTrip(DType.FLOAT16, -0.0, -0.0);
    assertRoundTrip(DType.BFLOAT16, 3.4e38, INF);
    assertRoundTrip(DType.FLOAT8_E5M2, 61440, INF);
    assertRoundTrip(DType.FLOAT8_E4M3FN, 464, 448);
    assertRoundTrip(DType.FLOAT8_E4M3FN, 465, Double.NaN);
    assertRoundTrip(DType.FLOAT8_E4M3FNUZ, 248, Double.NaN);
    assertRoundTrip(DType.FLOAT8_E5M2FNUZ, -1e-30, 0);
    assertRoundTrip(DType.FLOAT8_E8M0FNU, -1, Double.NaN);
    assertRoundTrip(DType.FLOAT4_E2M1FN, -1e9, -6);
    for (DType dtype : DType.values()) {
      if (dtype.kind() == DType.Kind.FLOAT && dtype != DType.FLOAT4_E2M1FN) {
        assertRoundTrip(dtype, Double.NaN, Double.NaN);
        assertThat(roundTrip(dtype, INF)[0]).isIn(INF, Double.NaN);
      }
    }
    assertThatThrownBy(() -> roundTrip(DType.FLOAT4_E2M1FN, Double.NaN))
        .hasMessageContaining("NaN");
  }

  @Test
  void roundsIntegersAndRejectsOutOfRangeValues() {
    assertThat(roundTrip(DType.INT4, -8, 7, 2.5, 3.5, -0.4)).containsExactly(-8, 7, 2, 4, 0);
    assertThat(roundTrip(DType.UINT2, 3, 0, 1, 2, 3)).containsExactly(3, 0, 1, 2, 3);
    assertThat(roundTrip(DType.BOOL, 0, 1e-300, -2)).containsExactly(0, 1, 1);
    assertRoundTrip(DType.UINT16, 65535, 65535);
    assertRoundTrip(DType.UINT32, 4294967295.0, 4294967295.0);
    assertRoundTrip(DType.INT64, -0x1p63, -0x1p63);
    assertRoundTrip(DType.UINT64, 0x1.8p63, 0x1.8p63);
    assertThatThrownBy(() -> roundTrip(DType.INT8, 127.5)).hasMessageContaining("range of int8");
    assertThatThrownBy(() -> roundTrip(DType.UINT8, -1)).hasMessageContaining("range of uint8");
    assertThatThrownBy(() -> roundTrip(DType.INT64, 0x1p63)).hasMessageContaining("range");
    assertThatThrownBy(() -> roundTrip(DType.INT32, Double.NaN)).hasMessageContaining("NaN");
  }

  @Test
  void convertsLongIntegersWithOneRounding() {
    long justOverATie = (1L << 60) + (1L << 36) + 1;
    assertThat(convert(justOverATie, DType.FLOAT32).getFloat()).isEqualTo(0x1.000002p60f);
    assertThat(convert(Long.MIN_VALUE, DType.FLOAT32).getFloat()).isEqualTo(-0x1p63f);
    assertThat(convert(justOverATie, DType.UINT64).getLong()).isEqualTo(justOverATie);
    assertThatThrownBy(() -> convert(-1, DType.UINT64)).hasMessageContaining("-1");
    assertThatThrownBy(() -> convert(1, DType.Q4_0)).hasMessageContaining("cannot be cast to q4_0");
  }

  private static ByteBuffer convert(long value, DType to) {
    ByteBuffer source = ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(0, value);
    ByteBuffer target = ByteBuffer.allocate(8);
    new Converter(DType.INT64, to).convert(source, 1, target);
    return target.flip();
  }

  /** Enough copies to fill a vector and leave a tail. */
  private static void assertRoundTrip(DType dtype, double value, double expected) {
    double[] values = new double[19];
    double[] expectedValues = new double[19];
    Arrays.fill(values, value);
    Arrays.fill(expectedValues, expected);
    assertThat(roundTrip(dtype, values)).as("%s as %s", value, dtype).isEqualTo(expectedValues);
  }

  private static double[] roundTrip(DType dtype, double... values) {
    ByteBuffer bytes = ByteBuffer.allocate((int) dtype.byteCount(values.length));
    new Encoder(dtype).encode(values, 0, values.length, bytes);
    assertThat(bytes.hasRemaining()).isFalse();
    double[] decoded = new double[values.length];
    new Decoder(dtype).decode(bytes.flip(), decoded, 0, decoded.length);
    return decoded;
  }

  private static double[] listPositiveValues(DType dtype) {
    Decoder decoder = new Decoder(dtype);
    DoubleStream.Builder representable = DoubleStream.builder();
    double[] value = new double[1];
    double previous = -1;
    for (short code = 0; ; code++) {
      ByteBuffer bytes = ByteBuffer.allocate(2).order(ByteOrder.LITTLE_ENDIAN).putShort(0, code);
      decoder.decode(bytes, value, 0, 1);
      if (!(value[0] > previous && value[0] < INF)) {
        return representable.build().toArray();
      }
      previous = value[0];
      representable.add(previous);
    }
  }
}
