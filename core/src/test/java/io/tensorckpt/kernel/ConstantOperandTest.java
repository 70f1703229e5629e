package io.tensorckpt.kernel;

import static io.tensorckpt.kernel.TestTensors.assertTensorEquals;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Tag;

/** The general kernels, which other tests compare with naive loops, are the reference here. */
@Tag("numeric")
class ConstantOperandTest {
  private static ConstantOperand toConstant(Tensor tensor) {
    return new ConstantOperand(new Object(), tensor.getType(), action -> action.apply(tensor));
  }

  @Property(tries = 60, seed = "1")
  void packedProductMatchesGeneralProduct(@ForAll long seed) {
    Random random = new Random(seed);
    long depth = random.nextInt(random.nextBoolean() ? 20 : 1100);
    Tensor x = TestTensors.generate(random, 1 + random.nextInt(2), random.nextInt(5), depth);
    Tensor w = TestTensors.generate(random, depth, 1 + random.nextInt(depth < 600 ? 1200 : 90));
    Tensor expected = Kernels.matmul(x, w);
    ConstantOperand constant = toConstant(w);
    for (int repetition = 0; repetition < 2; repetition++) {
      assertTensorEquals(
          Kernels.matmul(x, constant), expected.shape().dims(), Kernels.values(expected));
    }
  }

  @Property(tries = 25, seed = "3")
  void batchedProductsAreBitIdenticalToSingleOnes(@ForAll long seed) {
    Random random = new Random(seed);
    long depth = 1L + random.nextInt(700);
    long width = 9L + random.nextInt(90);
    DType dtype = List.of(DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16).get(random.nextInt(3));
    ConstantOperand right = toConstant(generateGaussian(random, dtype, depth, width));
    ConstantOperand left = toConstant(Kernels.transpose(right.load()));
    MatmulBatch batch = new MatmulBatch();
    Map<Tensor, Tensor> expectedByActual = new HashMap<>();
    for (int i = random.nextInt(30); i >= 0; i--) {
      Tensor rows = generateGaussian(random, dtype, 1 + random.nextInt(4), depth);
      Tensor expected = Kernels.matmul(rows, right);
      expectedByActual.put(batch.enqueue(rows, right), expected);
      expectedByActual.put(
          batch.enqueue(left, Kernels.reshape(rows, -1, depth, 1)),
          Kernels.reshape(expected, -1, width, 1));
    }

    batch.flush();

    expectedByActual.forEach((actual, expected) -> {
      assertThat(actual.shape()).isEqualTo(expected.shape());
      assertThat(actual.data()).isEqualTo(expected.data());
    });
  }

  /** Unlike small integers, these values make a sum depend on the order of its terms. */
  private static Tensor generateGaussian(Random random, DType dtype, long... dims) {
    return Kernels.of((int) Shape.of(dims).numel(), index -> random.nextGaussian(), dtype, dims);
  }

  @Property(tries = 40, seed = "2")
  void winogradMatchesDirectConvolution(@ForAll long seed) {
    Random random = new Random(seed);
    long channels = 16L + random.nextInt(20);
    long filters = 16L + random.nextInt(20);
    long height = 3L + random.nextInt(12);
    long width = 3L + random.nextInt(12);
    boolean channelsLast = random.nextBoolean();
    Tensor x =
        channelsLast
            ? TestTensors.generate(random, 2, height, width, channels)
            : TestTensors.generate(random, 2, channels, height, width);
    Tensor w = TestTensors.generate(random, filters, channels, 3, 3);
    Tensor bias = random.nextBoolean() ? TestTensors.generate(random, filters) : null;
    long[] none = {};
    ConvAttributes attributes =
        new ConvAttributes(
            none,
            none,
            none,
            random.longs(4, 0, 4).toArray(),
            ConvAttributes.AutoPad.NOTSET,
            1,
            channelsLast);
    Tensor expected = Kernels.conv(x, w, bias, attributes);
    assertTensorEquals(
        Kernels.conv(x, toConstant(w), bias, attributes),
        expected.shape().dims(),
        Kernels.values(expected));
  }

  @Example
  void winogradKeepsInfinities() {
    double[] pixels = new double[16 * 36];
    pixels[14] = Double.POSITIVE_INFINITY;
    Tensor x = Kernels.of(pixels, DType.FLOAT32, 1, 16, 6, 6);
    Tensor w = Kernels.of(16 * 16 * 9, index -> 1, DType.FLOAT32, 16, 16, 3, 3);
    double[] actual =
        Kernels.values(Kernels.conv(x, toConstant(w), null, ConvAttributes.parse(Map.of())));
    assertThat(actual).containsOnly(0, Double.POSITIVE_INFINITY);
    assertThat(Arrays.stream(actual).filter(Double::isInfinite)).hasSize(16 * 9);
  }

  @Example
  void equalKeysShareOneRead() {
    AtomicInteger readCount = new AtomicInteger();
    Tensor w = TestTensors.of(new Random(3), DType.FLOAT32, 20, 20);
    for (int task = 0; task < 3; task++) {
      ConstantOperand.Source source =
          action -> {
            readCount.incrementAndGet();
            return action.apply(w);
          };
      Kernels.matmul(w, new ConstantOperand(readCount, w.getType(), source));
    }
    assertThat(readCount).hasValue(1);
  }

  @Example
  void slicesShareOneComputation() {
    AtomicInteger computationCount = new AtomicInteger();
    Tensor w = Kernels.of(6, index -> index, DType.FLOAT32, 2, 3);
    ConstantOperand transposed =
        ConstantOperand.ofComputed(
            computationCount,
            Kernels.transpose(w).getType(),
            () -> {
              computationCount.incrementAndGet();
              return Kernels.transpose(w);
            });

    for (int row = 0; row < 3; row++) {
      assertThat(Kernels.values(Kernels.slice(transposed, 0, row, row + 1L)))
          .containsExactly(row, row + 3.0);
    }

    assertThat(computationCount).hasValue(1);
  }

  @Example
  void cacheEvictsLeastRecentlyUsed() {
    ConstantCache cache = new ConstantCache(2 * (100 + ConstantCache.ENTRY_BYTES));
    for (String key : List.of("a", "b", "a", "c")) {
      cache.getOrCompute(key, 100, () -> key);
    }
    assertThat(Stream.of("a", "b", "c").map(cache::find)).containsExactly("a", null, "c");
  }
}
