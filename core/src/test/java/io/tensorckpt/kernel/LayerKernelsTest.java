package io.tensorckpt.kernel;

import static io.tensorckpt.kernel.TestTensors.assertTensorEquals;
import static io.tensorckpt.kernel.TestTensors.ravelIndex;
import static io.tensorckpt.kernel.TestTensors.unravelIndex;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Tag;

/** Compares the kernels of a network's layers with naive references. */
@Tag("numeric")
class LayerKernelsTest {
  @Property(tries = 200, seed = "1")
  void reduceMatchesReference(@ForAll long seed) {
    Random random = new Random(seed);
    long[] dims = random.longs(random.nextInt(5), 1, 7).toArray();
    if (dims.length > 0 && random.nextInt(8) == 0) {
      dims[random.nextInt(dims.length)] = 1100;
    }
    int[] axes = IntStream.range(0, dims.length).filter(i -> random.nextBoolean()).toArray();
    long[] keptDims = dims.clone();
    Arrays.stream(axes).forEach(axis -> keptDims[axis] = 1);
    Tensor x = TestTensors.generate(random, dims);
    double[] values = Kernels.values(x);
    DoubleSummaryStatistics[] groups =
        new DoubleSummaryStatistics[(int) Shape.of(keptDims).numel()];
    Arrays.setAll(groups, i -> new DoubleSummaryStatistics());
    for (int i = 0; i < values.length; i++) {
      groups[ravelIndex(unravelIndex(i, dims), keptDims)].accept(values[i]);
    }
    for (Reduction kind : Reduction.values()) {
      Tensor actual = Kernels.reduce(x, kind, axes);
      assertThat(actual.shape().rank()).isEqualTo(dims.length - axes.length);
      assertThat(Kernels.values(actual))
          .containsExactly(
              Arrays.stream(groups).mapToDouble(group -> select(kind, group)).toArray(),
              within(1e-6));
    }
  }

  private static double select(Reduction kind, DoubleSummaryStatistics group) {
    return switch (kind) {
      case SUM -> group.getSum();
      case MEAN -> group.getAverage();
      case MAX -> group.getMax();
      case MIN -> group.getMin();
    };
  }

  @Property(tries = 150, seed = "2")
  void poolMatchesReference(@ForAll long seed) {
    Random random = new Random(seed);
    int rank = 1 + random.nextInt(3);
    long[] kernel = random.longs(rank, 2, 4).toArray();
    long[] strides = random.longs(rank, 1, 4).toArray();
    long[] dilations = random.longs(rank, 1, 3).toArray();
    long[] pads = random.longs(2L * rank, 0, 2).toArray();
    long[] dims = LongStream.concat(random.longs(2, 1, 4), random.longs(rank, 5, 9)).toArray();
    Tensor x = TestTensors.of(random, DType.BFLOAT16, dims);
    double[] values = Kernels.values(x);
    long[] outputDims = dims.clone();
    for (int i = 0; i < rank; i++) {
      long span = dims[i + 2] + pads[i] + pads[rank + i] - (kernel[i] - 1) * dilations[i] - 1;
      outputDims[i + 2] = span / strides[i] + 1;
    }
    Pooling kind = random.nextBoolean() ? Pooling.MAX : Pooling.AVERAGE;
    double[] expected = new double[(int) Shape.of(outputDims).numel()];
    for (int offset = 0; offset < expected.length; offset++) {
      DoubleSummaryStatistics window = new DoubleSummaryStatistics();
      for (int flatTap = 0; flatTap < Shape.of(kernel).numel(); flatTap++) {
        long[] index = unravelIndex(offset, outputDims);
        long[] tap = unravelIndex(flatTap, kernel);
        boolean isInside = true;
        for (int i = 0; i < rank; i++) {
          index[i + 2] = index[i + 2] * strides[i] + tap[i] * dilations[i] - pads[i];
          isInside &= index[i + 2] >= 0 && index[i + 2] < dims[i + 2];
        }
        if (isInside) {
          window.accept(values[ravelIndex(index, dims)]);
        }
      }
      expected[offset] = kind == Pooling.MAX ? window.getMax() : window.getAverage();
    }
    boolean channelsLast = random.nextBoolean();
    int[] order =
        IntStream.range(0, rank + 2)
            .map(i -> i == 0 || !channelsLast ? i : i % (rank + 1) + 1)
            .toArray();
    Tensor actual =
        Kernels.pool(
            Kernels.transpose(x, order),
            kind,
            new ConvAttributes(
                kernel, strides, dilations, pads, ConvAttributes.AutoPad.NOTSET, 1, channelsLast));
    Tensor reference = Kernels.transpose(Kernels.of(expected, DType.FLOAT32, outputDims), order);
    assertThat(actual.shape()).isEqualTo(reference.shape());
    assertThat(Kernels.values(actual)).containsExactly(Kernels.values(reference), within(1e-6));
  }

  @Property(tries = 300, seed = "3")
  void sliceMatchesReference(@ForAll long seed) {
    Random random = new Random(seed);
    long[] dims = random.longs(1 + random.nextInt(3), 1, 6).toArray();
    dims[dims.length - 1] *= new long[] {1, 32, 320}[random.nextInt(3)];
    int axis = random.nextInt(dims.length);
    long start = random.nextLong(dims[axis] + 1);
    long end = random.nextLong(dims[axis] + 3);
    Tensor x = TestTensors.generate(random, dims);
    double[] values = Kernels.values(x);
    long[] outputDims = dims.clone();
    outputDims[axis] = Math.max(0, Math.min(end, dims[axis]) - start);
    double[] expected =
        IntStream.range(0, values.length)
            .filter(i -> unravelIndex(i, dims)[axis] >= start && unravelIndex(i, dims)[axis] < end)
            .mapToDouble(i -> values[i])
            .toArray();
    long givenStart = start < dims[axis] && random.nextBoolean() ? start - dims[axis] : start;
    assertTensorEquals(Kernels.slice(x, axis - dims.length, givenStart, end), outputDims, expected);
  }

  @Property(tries = 50, seed = "4")
  void batchNormAndMultiplyMatchReference(@ForAll long seed) {
    Random random = new Random(seed);
    int channels = 1 + random.nextInt(5);
    int length = random.nextBoolean() ? 1 : 1 + random.nextInt(700);
    Tensor x = TestTensors.generate(random, 2, channels, length);
    Tensor[] parameters = new Tensor[3];
    Arrays.setAll(parameters, i -> TestTensors.generate(random, channels));
    double[] variances = random.doubles(channels).toArray();
    double[] values = Kernels.values(x);
    double[][] vectors = Arrays.stream(parameters).map(Kernels::values).toArray(double[][]::new);
    double[] products = new double[values.length];
    double[] normalized = new double[values.length];
    for (int i = 0; i < values.length; i++) {
      int c = i / length % channels;
      products[i] = values[i] * vectors[0][c];
      normalized[i] =
          (values[i] - vectors[2][c]) / Math.sqrt(variances[c] + 0.25) * vectors[0][c]
              + vectors[1][c];
    }
    assertTensorEquals(
        Kernels.multiply(x, Kernels.reshape(parameters[0], -1, 1)), x.shape().dims(), products);
    Tensor variance = Kernels.of(variances, DType.FLOAT64, -1);
    assertThat(
            Kernels.values(
                Kernels.batchNorm(x, parameters[0], parameters[1], parameters[2], variance, 0.25)))
        .containsExactly(normalized, within(1e-12));
  }

  @Example
  void activationsMatchTorch() {
    Tensor x = Kernels.of(new double[] {-1000, -1, 2, 1000}, DType.FLOAT64, 2, 2);
    Map.of(
            Activation.RELU, new double[] {0, 0, 2, 1000},
            Activation.GELU, new double[] {0, -0.15865525393145707, 1.9544997361036416, 1000},
            Activation.SILU, new double[] {0, -0.2689414213699951, 1.7615941559557646, 1000},
            Activation.SIGMOID, new double[] {0, 0.2689414213699951, 0.8807970779778823, 1},
            Activation.TANH, new double[] {-1, -0.7615941559557649, 0.9640275800758169, 1},
            Activation.SOFTMAX, new double[] {0, 1, 0, 1})
        .forEach((kind, expected) ->
            assertThat(Kernels.values(Kernels.activation(x, kind)))
                .as(kind.name())
                .containsExactly(expected, within(1e-15)));
  }

  @Example
  void float32ActivationsAreWithinTwoUlpsOfFloat64() {
    DoubleStream edges =
        DoubleStream.of(
            0, 1e-30, -1e-30, 8, -8, Math.nextDown(8f), 25, -25, Double.POSITIVE_INFINITY);
    double[] inputs = DoubleStream.concat(edges, new Random(1).doubles(20_000, -9, 9)).toArray();
    Tensor x = Kernels.of(inputs, DType.FLOAT32, -1);
    for (Activation kind :
        List.of(Activation.GELU, Activation.SILU, Activation.SIGMOID, Activation.TANH)) {
      double[] actual = Kernels.values(Kernels.activation(x, kind));
      double[] expected = Kernels.values(Kernels.activation(Kernels.cast(x, DType.FLOAT64), kind));
      for (int i = 0; i < inputs.length; i++) {
        if (actual[i] != expected[i]
            && !(Math.abs(actual[i] - expected[i]) <= 2 * Math.ulp((float) expected[i]))) {
          assertThat(actual[i]).as("%s of %s", kind, inputs[i]).isEqualTo(expected[i]);
        }
      }
    }
  }

  @Example
  void nanPropagatesAndSoftmaxOfScalarIsOne() {
    Tensor x = Kernels.of(new double[] {1, Double.NaN, 3}, DType.FLOAT32, 1, 1, 3);
    ConvAttributes window = ConvAttributes.parse(Map.of("kernel_shape", "3"));
    assertThat(Kernels.values(Kernels.activation(x, Activation.RELU))[1]).isNaN();
    assertThat(Kernels.values(Kernels.reduce(x, Reduction.MAX, -1))[0]).isNaN();
    assertThat(Kernels.values(Kernels.pool(x, Pooling.MAX, window))[0]).isNaN();
    Tensor scalar = Kernels.of(new double[] {5}, DType.FLOAT32);
    assertThat(Kernels.values(Kernels.activation(scalar, Activation.SOFTMAX))).containsExactly(1);
  }

  @Example
  void errorsNameCause() {
    Tensor x = Kernels.of(new double[2], DType.FLOAT32, 1, 1, 2);
    assertThatThrownBy(() -> Kernels.reduce(x, Reduction.SUM, 2, -1))
        .hasMessageContaining("repeat");
    assertThatThrownBy(() -> Kernels.reduce(Kernels.slice(x, 2, 0, 0), Reduction.MAX, 2))
        .hasMessageContaining("no elements");
    assertThatThrownBy(() -> Kernels.batchNorm(x, x, x, x, x, 0))
        .hasMessageContaining("scale must have shape [1]");
    ConvAttributes padded = ConvAttributes.parse(Map.of("kernel_shape", "2", "pads", "2,0"));
    assertThatThrownBy(() -> Kernels.pool(x, Pooling.MAX, padded))
        .hasMessageContaining("only padding");
  }
}
