package io.tensorckpt.aggregate;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ZeroRunsTest {
  private static final int ROW_LENGTH = 100;
  private static final int ELEMENT_COUNT = 150 * ROW_LENGTH;

  @TempDir Path directory;

  private static ZeroRuns.Result findRunsNaively(double[] values) {
    List<ZeroRuns.Run> unalignedRuns = new ArrayList<>();
    long runElementCount = 0;
    for (int start = 0, end; start < values.length; start = end + 1) {
      end = start;
      while (end < values.length && values[end] == 0) {
        end++;
      }
      if (end - start >= ZeroRuns.MIN_RUN_LENGTH) {
        runElementCount += end - start;
        if (start % ROW_LENGTH != 0 || end % ROW_LENGTH != 0) {
          unalignedRuns.add(
              new ZeroRuns.Run(
                  start,
                  end,
                  start == 0 ? 0 : (float) values[start - 1],
                  end == values.length ? 0 : (float) values[end]));
        }
      }
    }
    return new ZeroRuns.Result(ROW_LENGTH, unalignedRuns, runElementCount, null);
  }

  @Test
  void mergedStatesMatchNaiveSearch() throws IOException {
    Random random = new Random(1);
    for (int trial = 0; trial < 200; trial++) {
      double[] values = SafetensorsBuilder.generateGaussian(trial, ELEMENT_COUNT);
      for (int run = 0; run < 10; run++) {
        int start = random.nextInt(-1000, ELEMENT_COUNT);
        int end = start + (run < 2 ? random.nextInt(5000) : random.nextInt(30, 35));
        Arrays.fill(values, Math.max(0, start), Math.max(0, Math.min(end, ELEMENT_COUNT)), 0);
      }
      assertThat(findRuns(values, random.nextInt(1, ELEMENT_COUNT)))
          .isEqualTo(findRunsNaively(values));
    }
  }

  @ParameterizedTest
  @CsvSource({"0, 40", "30, 70", "50, 100"})
  void findsColumnsOnlyIfZeroInEveryRow(int start, int end) throws IOException {
    double[] values = new double[ELEMENT_COUNT];
    Arrays.setAll(values, i -> i % ROW_LENGTH >= start && i % ROW_LENGTH < end ? 0 : 1);
    for (int split : new int[] {1, 735, 800, ELEMENT_COUNT - 1}) {
      assertThat(findRuns(values, split).zeroColumns())
          .isEqualTo(new ZeroRuns.ColumnRange(start, end));
    }
    Arrays.fill(values, 0, ROW_LENGTH, 1);
    assertThat(findRuns(values, 735).zeroColumns()).isNull();
  }

  /** Merges the states of the elements before and after {@code split}. */
  private ZeroRuns.Result findRuns(double[] values, int split) throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("w", DType.FLOAT32, Shape.of(150, ROW_LENGTH), values)
            .save(Files.createTempDirectory(directory, null).resolve("w.safetensors"));
    TensorDescriptor tensor = TestCheckpoints.discover(file).checkpoints().get(0).tensors().get(0);
    StatsAggregator aggregator =
        new StatsAggregator(tensor, new StatsRequest(false, new double[0], 0, null, 0, true));

    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      StatsAggregator.State merged =
          aggregator.merge(
              aggregator.aggregate(session, 0, split),
              aggregator.aggregate(session, split, ELEMENT_COUNT - split));
      return merged.rowStatistics().computeZeroRuns();
    }
  }
}
