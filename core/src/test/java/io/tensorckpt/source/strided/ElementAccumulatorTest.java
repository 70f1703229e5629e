package io.tensorckpt.source.strided;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.util.Random;
import org.junit.jupiter.api.Test;

class ElementAccumulatorTest {
  @Test
  void integerSumsCarryAndWrap() {
    int elementCount = 100;
    byte[] sums = new byte[Long.BYTES * elementCount];
    ElementAccumulator accumulator = new ElementAccumulator(DType.INT64, sums);
    long[] expected = new long[elementCount];
    Random random = new Random(1);
    for (int termIndex = 0; termIndex < 3; termIndex++) {
      byte[] terms = new byte[sums.length];
      random.nextBytes(terms);
      accumulator.add(terms, 0, 0, terms.length);
      for (int i = 0; i < elementCount; i++) {
        expected[i] += asLongs(terms).get(i);
      }
    }
    assertThat(asLongs(sums)).isEqualTo(LongBuffer.wrap(expected));
  }

  private static LongBuffer asLongs(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
  }
}
