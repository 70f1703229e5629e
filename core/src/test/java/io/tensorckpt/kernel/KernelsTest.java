package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("numeric")
class KernelsTest {
  @Test
  void cancelledKernelThrows() {
    Tensor square = Kernels.of(new double[16], DType.FLOAT32, 4, 4);
    Runnable cancelled =
        () -> {
          throw new CancellationException();
        };
    assertThatThrownBy(
            () -> Cancellation.callWithCheck(cancelled, () -> Kernels.matmul(square, square)))
        .isInstanceOf(CancellationException.class);
    assertThatThrownBy(
            () -> Cancellation.callWithCheck(cancelled, () -> Kernels.singularValues(square, 1)))
        .isInstanceOf(CancellationException.class);
  }

  @Property(tries = 200, seed = "1")
  void transposesAsNumpy(@ForAll long seed) {
    Random random = new Random(seed);
    Tensor tensor = TestTensors.generate(random, generateDims(random));
    List<Integer> order =
        IntStream.range(0, tensor.shape().rank()).boxed().collect(Collectors.toList());
    Collections.shuffle(order, random);
    long[] dims = order.stream().mapToLong(tensor.shape()::dim).toArray();
    double[] values = TestCheckpoints.decodeValues(tensor);
    double[] expected = new double[values.length];
    for (int flat = 0; flat < values.length; flat++) {
      long[] index = TestTensors.unravelIndex(flat, tensor.shape().dims());
      expected[
              TestTensors.ravelIndex(
                  order.stream().mapToLong(axis -> index[axis]).toArray(), dims)] =
          values[flat];
    }
    int[] axes = order.stream().mapToInt(a -> random.nextBoolean() ? a : a - dims.length).toArray();
    Tensor result = Kernels.transpose(tensor, axes);
    TestTensors.assertTensorEquals(result, dims, expected);
    assertThat(result.dtype()).isIn(tensor.dtype() == DType.Q8_0 ? DType.FLOAT32 : tensor.dtype());
  }

  @Property(tries = 200, seed = "2")
  void addsWithBroadcasting(@ForAll long seed) {
    Random random = new Random(seed);
    long[] dims = generateDims(random);
    long[] first = Arrays.stream(dims).map(dim -> random.nextBoolean() ? dim : 1).toArray();
    long[] second =
        IntStream.range(0, dims.length)
            .mapToLong(i -> first[i] == dims[i] && random.nextBoolean() ? 1 : dims[i])
            .dropWhile(dim -> dim == 1)
            .toArray();
    Tensor a = TestTensors.generate(random, first);
    Tensor b = TestTensors.generate(random, second);
    double[] left = TestCheckpoints.decodeValues(a);
    double[] right = TestCheckpoints.decodeValues(b);
    double[] expected = new double[(int) Shape.of(dims).numel()];
    for (int flat = 0; flat < expected.length; flat++) {
      long[] index = TestTensors.unravelIndex(flat, dims);
      expected[flat] =
          left[TestTensors.ravelIndex(index, first)]
              - right[TestTensors.ravelIndex(index, second)] / 2;
    }
    TestTensors.assertTensorEquals(Kernels.add(a, b, -0.5), dims, expected);
  }

  @Property(tries = 100, seed = "3")
  void computesNormPerIndex(@ForAll long seed) {
    Random random = new Random(seed);
    long[] dims = random.longs(1 + random.nextInt(3), 0, 24).toArray();
    dims[random.nextInt(dims.length)] *= random.nextBoolean() ? 1 : 211;
    int axis = random.nextInt(dims.length);
    Tensor tensor = TestTensors.generate(random, dims);
    double[] values = TestCheckpoints.decodeValues(tensor);
    double[] squares = new double[(int) dims[axis]];
    for (int flat = 0; flat < values.length; flat++) {
      squares[(int) TestTensors.unravelIndex(flat, dims)[axis]] += values[flat] * values[flat];
    }
    assertThat(Kernels.norms(tensor, axis))
        .isEqualTo(Arrays.stream(squares).map(Math::sqrt).toArray());
  }

  @Example
  void normsHandleExtremeAndComplexValues() {
    double[] values = {3e300, 4e300, 3e-310, 4e-310, 1, Double.NEGATIVE_INFINITY, Double.NaN, 1};
    Tensor tensor = Kernels.of(values, DType.FLOAT64, 4, 2);
    double[] norms = Kernels.norms(tensor, 0);
    assertThat(norms[0]).isCloseTo(5e300, withinPercentage(1e-9));
    assertThat(norms[1]).isCloseTo(5e-310, withinPercentage(1e-9));
    assertThat(norms[2]).isInfinite();
    assertThat(norms[3]).isNaN();
    Tensor complex = new Tensor(DType.COMPLEX128, Shape.of(4), tensor.data());
    assertThat(Kernels.norms(complex, -1)).isEqualTo(norms);
    assertThat(Kernels.transpose(Kernels.transpose(Kernels.reshape(complex, 2, 2))).data())
        .isEqualTo(complex.data());
  }

  @Example
  void reshapesAndRejectsInvalidArguments() {
    Tensor tensor = TestTensors.generate(new Random(4), 2, 6);
    assertThat(Kernels.reshape(tensor, 3, -1).shape()).isEqualTo(Shape.of(3, 4));
    for (long[] dims : new long[][] {{5}, {-1, -1}, {5, -1}, {0, -1}, {-2, -6}}) {
      assertThatThrownBy(() -> Kernels.reshape(tensor, dims))
          .hasMessageContainingAll("[2, 6]", Arrays.toString(dims));
    }
    assertThatThrownBy(() -> Kernels.transpose(tensor, new int[] {0, -2}))
        .hasMessageContaining("each axis once");
    assertThatThrownBy(() -> Kernels.norms(tensor, 2)).hasMessageContaining("axis 2");
    assertThatThrownBy(() -> Kernels.add(tensor, Kernels.transpose(tensor), 1))
        .hasMessageContainingAll("[2, 6]", "[6, 2]", "broadcast");
  }

  private static long[] generateDims(Random random) {
    int rank = random.nextInt(5);
    return random.longs(rank, 0, rank <= 2 ? 150 : 8).toArray();
  }
}
