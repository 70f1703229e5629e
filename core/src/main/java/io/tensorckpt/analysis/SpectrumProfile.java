package io.tensorckpt.analysis;

import java.io.Serializable;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * Enough singular values to draw a spectrum on a logarithmic axis.
 *
 * @param positions ascending, with 1 for the largest value
 */
public record SpectrumProfile(int[] positions, double[] values) implements Serializable {
  /** Each power of two, a common rank of an adapter, is sampled together with its successor. */
  private static final int SAMPLES_PER_OCTAVE = 4;

  /** Samples singular values that are in descending order. */
  public static SpectrumProfile of(double[] singularValues) {
    int count = singularValues.length;
    int[] positions =
        IntStream.range(0, SAMPLES_PER_OCTAVE * (Integer.SIZE - 2))
            .flatMap(i -> {
              int position = (int) Math.round(Math.pow(2, (double) i / SAMPLES_PER_OCTAVE));
              return IntStream.of(position, position + (i % SAMPLES_PER_OCTAVE == 0 ? 1 : 0));
            })
            .map(position -> Math.min(position, count))
            .filter(position -> position > 0)
            .distinct()
            .sorted()
            .toArray();
    return new SpectrumProfile(
        positions, Arrays.stream(positions).mapToDouble(it -> singularValues[it - 1]).toArray());
  }
}
