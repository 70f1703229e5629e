package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.CancellationException;
import java.util.stream.LongStream;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Tag;

@Tag("numeric")
class MatmulTest {
  @Property(tries = 300, seed = "1")
  void matchesReferenceForBroadcastBatches(@ForAll long seed) {
    Random random = new Random(seed);
    long[] batch = random.longs(random.nextInt(3), 1, 4).toArray();
    long rows = generateDim(random);
    long depth = generateDim(random);
    long columns = generateDim(random);
    assertMatchesReference(
        TestTensors.generate(random, generateOperandDims(random, batch, rows, depth)),
        TestTensors.generate(random, generateOperandDims(random, batch, depth, columns)));
  }

  @Example
  void matchesReferenceAcrossBlockBoundaries() {
    Random random = new Random(2);
    long[][] sizes = {
      {1063, 5, 1031}, {7, 530, 1290}, {1070, 260, 9}, {13, 2100, 40}, {4100, 33, 3},
      {6, 16400, 2}, {3, 261, 4110}, {1, 16400, 1}, {2200, 520, 140}, {5, 3, 1}
    };
    for (long[] size : sizes) {
      for (DType dtype : new DType[] {DType.BFLOAT16, DType.FLOAT64}) {
        assertMatchesReference(
            TestTensors.of(random, dtype, size[0], size[1]),
            TestTensors.generate(random, size[1], size[2]));
      }
    }
  }

  @Example
  void matchesReferenceForInPlaceFloat32() {
    Random random = new Random(4);
    assertMatchesReference(
        TestTensors.of(random, DType.FLOAT32, 2, 67, 4133),
        TestTensors.of(random, DType.INT8, 2, 4133, 1));
    assertMatchesReference(
        TestTensors.of(random, DType.INT4, 1, 67),
        TestTensors.of(random, DType.FLOAT32, 3, 67, 133));
  }

  @Example
  void matchesReferenceForSymmetricAndAlmostSymmetricProducts() {
    Random random = new Random(5);
    for (long[] dims : new long[][] {{1, 1100, 40}, {2, 201, 530}, {1, 600, 530}}) {
      Tensor a = TestTensors.generate(random, dims);
      Tensor b = Kernels.transpose(a, new int[] {0, 2, 1});
      assertMatchesReference(a, b);
      double[] values = Kernels.values(b);
      values[values.length - 1]++;
      assertMatchesReference(a, Kernels.of(values, DType.FLOAT32, b.shape().dims()));
    }
  }

  @Property(tries = 60, seed = "3")
  void infinityAffectsOnlyItsRowAndColumn(@ForAll long seed) {
    Random random = new Random(seed);
    long depth = 1 + generateDim(random);
    assertMatchesReference(
        generateWithInfinity(random, 1 + generateDim(random), depth),
        generateWithInfinity(random, depth, 1 + generateDim(random)));
  }

  @Example
  void dropsImplicitDimensionOfVector() {
    Tensor vector = Kernels.of(new double[] {1, 2}, DType.FLOAT32, 2);
    Tensor batch = Kernels.of(new double[] {1, 2, 3, 4, 5, 6, 7, 8}, DType.INT8, 2, 2, 2);
    TestTensors.assertTensorEquals(Kernels.matmul(vector, vector), new long[0], new double[] {5});
    long[] square = {2, 2};
    TestTensors.assertTensorEquals(
        Kernels.matmul(vector, batch), square, new double[] {7, 10, 19, 22});
    TestTensors.assertTensorEquals(
        Kernels.matmul(batch, vector), square, new double[] {5, 11, 17, 23});
  }

  @Example
  void errorsNameBothShapes() {
    assertThatThrownBy(() -> Kernels.matmul(createZeros(2, 3), createZeros(4, 5)))
        .hasMessageContainingAll("[2, 3]", "[4, 5]", "inner");
    assertThatThrownBy(() -> Kernels.matmul(createZeros(2, 1, 3), createZeros(3, 3, 1)))
        .hasMessageContainingAll("[2, 1, 3]", "[3, 3, 1]", "broadcast");
    assertThatThrownBy(() -> Kernels.matmul(createZeros(50_000, 1), createZeros(1, 60_000)))
        .hasMessageContainingAll("[50000, 1]", "[1, 60000]", "too large");
    assertThatThrownBy(() -> Kernels.matmul(createZeros(), createZeros(1)))
        .hasMessageContaining("dimension");
  }

  @Example
  void stopsWhenInterrupted() {
    Tensor square = createZeros(20, 20);
    Thread.currentThread().interrupt();
    try {
      assertThatThrownBy(() -> Kernels.matmul(square, square))
          .isInstanceOf(CancellationException.class);
    } finally {
      Thread.interrupted();
    }
  }

  private static Tensor createZeros(long... dims) {
    return ResultBuffer.allocate(DType.FLOAT32, Shape.of(dims));
  }

  private static Tensor generateWithInfinity(Random random, long rows, long columns) {
    double[] values = Kernels.values(TestTensors.of(random, DType.FLOAT32, rows, columns));
    values[random.nextInt(values.length)] = Double.POSITIVE_INFINITY;
    return Kernels.of(values, DType.FLOAT32, rows, columns);
  }

  private static long generateDim(Random random) {
    return switch (random.nextInt(4)) {
      case 0 -> random.nextInt(6);
      case 1 -> 8L * (1 + random.nextInt(4));
      default -> 1 + random.nextInt(50);
    };
  }

  private static long[] generateOperandDims(Random random, long[] batch, long rows, long columns) {
    LongStream batchDims = Arrays.stream(batch).skip(random.nextInt(batch.length + 1));
    return LongStream.concat(
            batchDims.map(dim -> random.nextInt(3) == 0 ? 1 : dim), LongStream.of(rows, columns))
        .toArray();
  }

  private static void assertMatchesReference(Tensor a, Tensor b) {
    long[] aBatch = Arrays.copyOf(a.shape().dims(), a.shape().rank() - 2);
    long[] bBatch = Arrays.copyOf(b.shape().dims(), b.shape().rank() - 2);
    long[] batch = new long[Math.max(aBatch.length, bBatch.length)];
    for (long[] operandBatch : new long[][] {aBatch, bBatch}) {
      for (int i = 1; i <= operandBatch.length; i++) {
        batch[batch.length - i] =
            Math.max(batch[batch.length - i], operandBatch[operandBatch.length - i]);
      }
    }
    int rows = (int) a.shape().dim(aBatch.length);
    int depth = (int) b.shape().dim(bBatch.length);
    int columns = (int) b.shape().dim(bBatch.length + 1);
    long[] dims = LongStream.concat(Arrays.stream(batch), LongStream.of(rows, columns)).toArray();
    double[] left = TestCheckpoints.decodeValues(a);
    double[] right = TestCheckpoints.decodeValues(b);
    double[] expected = new double[(int) Shape.of(dims).numel()];
    for (int n = 0; n < Shape.of(batch).numel(); n++) {
      int aOffset =
          TestTensors.ravelIndex(TestTensors.unravelIndex(n, batch), aBatch) * rows * depth;
      int bOffset =
          TestTensors.ravelIndex(TestTensors.unravelIndex(n, batch), bBatch) * depth * columns;
      for (int i = 0; i < rows; i++) {
        for (int k = 0; k < depth; k++) {
          for (int j = 0; j < columns; j++) {
            expected[(n * rows + i) * columns + j] +=
                left[aOffset + i * depth + k] * right[bOffset + k * columns + j];
          }
        }
      }
    }
    Tensor product = Kernels.matmul(a, b);
    boolean wide = a.dtype() == DType.FLOAT64 || b.dtype() == DType.FLOAT64;
    assertThat(product.dtype()).isEqualTo(wide ? DType.FLOAT64 : DType.FLOAT32);
    TestTensors.assertTensorEquals(product, dims, expected);
  }
}
