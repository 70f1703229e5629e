package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.Random;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;

class AxisSlicesTest {
  @Property(tries = 200, seed = "1")
  void slicesCoverRangeWithAxisIndexOfEachElement(@ForAll long seed) {
    Random random = new Random(seed);
    int indexCount = 1 + random.nextInt(5);
    long sliceLength = 1L + random.nextInt(7);
    long offset = random.nextInt(100) + (random.nextBoolean() ? 0 : 1L << 40);
    long length = random.nextInt(60);
    AxisSlices slices = new AxisSlices(indexCount, sliceLength, offset, length);
    long position = 0;
    while (slices.next()) {
      assertThat(slices.getStart()).isEqualTo(position);
      for (; position < slices.getEnd(); position++) {
        assertThat((long) slices.getIndex())
            .isEqualTo((offset + position) / sliceLength % indexCount);
      }
      assertThat(position == length || (offset + position) % sliceLength == 0).isTrue();
    }
    assertThat(position).isEqualTo(length);
  }
}
