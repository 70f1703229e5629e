package io.tensorckpt.codec;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Tag("numeric")
class BfloatToHalfTest {
  @ParameterizedTest
  @ValueSource(ints = {0, 1, 15})
  void matchesConversionThroughFloat32ForEveryCode(int first) {
    int count = (1 << 16) - first;
    ByteBuffer source = ByteBuffer.allocate(2 * count).order(ByteOrder.LITTLE_ENDIAN);
    for (int i = 0; i < count; i++) {
      source.putShort((short) (first + i));
    }
    ByteBuffer wide = ByteBuffer.allocate(4 * count);
    ByteBuffer expected = ByteBuffer.allocate(2 * count);
    new Converter(DType.BFLOAT16, DType.FLOAT32).convert(source.flip(), count, wide);
    new Converter(DType.FLOAT32, DType.FLOAT16).convert(wide.flip(), count, expected);

    ByteBuffer direct = ByteBuffer.allocate(2 * count).order(ByteOrder.LITTLE_ENDIAN);
    new BfloatToHalf().convert(source.flip(), count, direct);
    assertThat(direct.array()).isEqualTo(expected.array());
    assertThat(source.remaining() + direct.remaining()).isZero();
  }
}
