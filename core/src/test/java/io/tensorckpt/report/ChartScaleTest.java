package io.tensorckpt.report;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.report.ColorScale.Interval;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class ChartScaleTest {
  @Test
  void outliersAreNotClippedAndDoNotFlattenTheOtherValues() {
    DoubleStream bulk = IntStream.range(0, 1000).mapToDouble(i -> 0.06 + i * 0.00005);
    ColorScale scale =
        new ColorScale(DoubleStream.concat(bulk, DoubleStream.of(1e-30, 0.11, 0.23, 0.33, 1e30)));
    assertThat(DoubleStream.of(1e-30, 0.06, 0.08, 0.11, 0.23, 0.33, 1e30).mapToObj(scale::getShade))
        .isSorted()
        .doesNotHaveDuplicates();
  }

  @Test
  void keyGivesTheExactRangeOfEachShade() {
    Random random = new Random(0);
    for (int trial = 0; trial < 100; trial++) {
      double spread = Math.pow(10, 4 * random.nextDouble() - 2);
      double[] values =
          DoubleStream.generate(() -> Math.exp(spread * random.nextGaussian()))
              .limit(1 + trial)
              .sorted()
              .toArray();
      ColorScale scale = new ColorScale(Arrays.stream(values));
      List<Interval> intervals = scale.getIntervals();
      assertThat(intervals).extracting(Interval::shade).isSorted().doesNotHaveDuplicates();
      double equalWidth = Math.log(values[trial] / values[0]) / ColorScale.SHADE_COUNT;
      for (Interval interval : intervals) {
        double[] members =
            Arrays.stream(values).filter(it -> scale.getShade(it) == interval.shade()).toArray();
        assertThat(members).startsWith(interval.min()).endsWith(interval.max());
        assertThat(interval.shade()).isBetween(0, ColorScale.SHADE_COUNT - 1);
        assertThat(Math.log(interval.max() / interval.min()))
            .isLessThan(1.001 * Math.max(Math.log(1.05), equalWidth));
      }
    }
  }

  @Test
  void ticksAreRoundAndWithinTheAxis() {
    assertThat(new ChartAxis(250, 6000, false).createTicks(8, 1))
        .containsExactly(1000, 2000, 3000, 4000, 5000, 6000);
    assertThat(new ChartAxis(0, 2, false).createTicks(5, 1)).containsExactly(0, 1, 2);
    assertThat(new ChartAxis(1, 576, true).createTicks(8, 1)).containsExactly(1, 10, 100);
    assertThat(new ChartAxis(3, 3, false).createTicks(5, 0)).containsExactly(3);
  }
}
