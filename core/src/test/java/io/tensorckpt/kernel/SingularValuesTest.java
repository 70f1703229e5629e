package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.function.IntToDoubleFunction;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.ejml.data.DMatrixRMaj;
import org.ejml.dense.row.SingularOps_DDRM;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("numeric")
class SingularValuesTest {
  private final Random random = new Random(1);

  @Test
  void matchesDenseDecompositionOnFlatSpectra() {
    for (int i = 0; i < 30; i++) {
      assertMatchesReference(
          generateGaussian(1 + random.nextInt(90), 1 + random.nextInt(90)), 1 + random.nextInt(20));
    }
    assertMatchesReference(generateGaussian(1500, 200), 8);
    assertMatchesReference(generateGaussian(250, 300), 1);
    assertMatchesReference(generateGaussian(3, 270_000), 8);
  }

  @Test
  void findsRepeatedClusteredAndTinyValues() {
    assertFindsSpectrum(i -> 1);
    assertFindsSpectrum(i -> i < 5 ? 2 : 1 - i / 300.0);
    assertFindsSpectrum(i -> i == 0 ? 1.001 : 1);
    assertFindsSpectrum(i -> i == 0 ? 1.0005 : i < 200 ? 1 : (300 - i) / 1000.0);
    assertFindsSpectrum(i -> 1 - 1e-5 * i);
    assertFindsSpectrum(i -> i < 2 ? 1 : 0);
    assertFindsSpectrum(i -> i == 0 ? 1 : 3e-4 * (1 - i / 300.0));
    assertFindsSpectrum(i -> Math.pow(0.1, i));
  }

  @Test
  void fullSpectrumMatchesDenseDecomposition() {
    for (int[] dims : new int[][] {{1, 1}, {2, 7}, {61, 1100}, {1030, 47}, {97, 97}}) {
      Tensor matrix = generateGaussian(dims[0], dims[1]);
      assertClose(SingularValues.computeAll(toMatrix(matrix), 0), computeReference(matrix, 100));
    }
    Tensor rankThree = Kernels.matmul(generateGaussian(80, 3), generateGaussian(3, 60));
    assertThat(
            Arrays.stream(SingularValues.computeAll(toMatrix(rankThree), 0)).filter(it -> it > 0))
        .hasSize(3);
    assertThatThrownBy(() ->
            SingularValues.computeAll(new StreamedMatrix(40_000, 40_000, Values.of(rankThree)), 0))
        .hasMessageContaining("32768");
  }

  @Test
  void scalesExtremeValues() {
    double[] values = Kernels.values(generateGaussian(50, 40));
    double[] expected = computeReference(Kernels.of(values, DType.FLOAT64, 50, 40), 3);
    for (double scale : new double[] {1e-310, 1e-41, 1e-20, 1e15, 5e37, 1e300}) {
      DType dtype = scale > 1e-45 && scale < 1e38 ? DType.FLOAT32 : DType.FLOAT64;
      Tensor scaled =
          Kernels.of(DoubleStream.of(values).map(v -> v * scale).toArray(), dtype, 50, 40);
      double[] actual = Kernels.singularValues(scaled, 3);
      assertClose(DoubleStream.of(actual).map(v -> v / scale).toArray(), expected);
      assertClose(SingularValues.computeByLanczos(toMatrix(scaled), 3), actual);
    }
  }

  @Test
  void handlesZeroEmptyAndNonFiniteMatrices() {
    double[] values = new double[50 * 40];
    assertThat(Kernels.singularValues(Kernels.of(values, DType.FLOAT16, 50, 40), 2))
        .containsExactly(0, 0);
    assertThat(Kernels.singularValues(Kernels.of(new double[0], DType.INT8, 0, 4), 2)).isEmpty();
    for (double nonFinite : new double[] {Double.NaN, Double.NEGATIVE_INFINITY}) {
      values[777] = nonFinite;
      assertThat(Kernels.singularValues(Kernels.of(values, DType.FLOAT16, 50, 40), 2))
          .containsExactly(Double.NaN, Double.NaN);
    }
    assertThatThrownBy(() -> Kernels.singularValues(generateGaussian(2, 2), 0))
        .hasMessageContaining("from 1");
  }

  @Test
  void streamsDifferenceTooLargeToCache(@TempDir Path directory) throws IOException {
    int rows = 8200;
    int columns = 1027;
    byte[] codes = new byte[rows * columns];
    random.nextBytes(codes);
    Tensor base = new Tensor(DType.INT8, Shape.of(rows, columns), codes);
    byte[] changed = codes.clone();
    changed[5] = (byte) (codes[5] + (codes[5] < 0 ? 3 : -3));
    changed[codes.length - 1] ^= 1;
    ByteSource stored = TestCheckpoints.writeSource(directory.resolve("x"), changed);
    TensorDescriptor x =
        new TensorDescriptor(
            "x",
            DType.INT8,
            base.shape(),
            stored,
            TestCheckpoints.ACCESS
                .findFile(TestCheckpoints.ACCESS.qualify(directory + "/x"))
                .orElseThrow());
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      Values difference = Values.of(x, session).minus(Values.of(base));
      assertClose(
          SingularValues.computeByLanczos(new StreamedMatrix(rows, columns, difference), 2),
          new double[] {3, 1});
      assertThat(session.bytesRead()).isGreaterThan(codes.length);
    }
  }

  private Tensor generateGaussian(int rows, int columns) {
    double[] values =
        DoubleStream.generate(random::nextGaussian).limit(rows * (long) columns).toArray();
    return Kernels.of(values, DType.FLOAT32, rows, columns);
  }

  /** A diagonal matrix between two reflections, which keep its singular values. */
  private void assertFindsSpectrum(IntToDoubleFunction value) {
    int size = 300;
    double[] diagonal = new double[size * size];
    for (int i = 0; i < size; i++) {
      diagonal[i * size + i] = value.applyAsDouble(i);
    }
    Tensor matrix = Kernels.of(diagonal, DType.FLOAT64, size, size);
    for (int side = 0; side < 2; side++) {
      Tensor normal = generateGaussian(size, 1);
      Tensor image = Kernels.matmul(normal, Kernels.matmul(Kernels.transpose(normal), matrix));
      double factor = -2 / Math.pow(Kernels.norms(normal, 1)[0], 2);
      matrix = Kernels.transpose(Kernels.add(matrix, image, factor));
    }
    double[] expected = new double[8];
    Arrays.setAll(expected, value);
    Tensor rounded = Kernels.cast(matrix, DType.FLOAT32);
    assertClose(Kernels.singularValues(rounded, 8), expected);
    assertClose(SingularValues.computeByLanczos(toMatrix(rounded), 8), expected);
    assertIsBestApproximation(rounded, 8);
    double[] all = IntStream.range(0, size).mapToDouble(value).toArray();
    assertThat(SingularValues.computeAll(toMatrix(rounded), 0))
        .containsExactly(all, within(1e-3 * all[0]));
  }

  private static void assertMatchesReference(Tensor matrix, int count) {
    double[] actual = Kernels.singularValues(matrix, count);
    assertClose(actual, computeReference(matrix, count));
    assertThat(Kernels.singularValues(matrix, count)).isEqualTo(actual);
    assertClose(SingularValues.computeByLanczos(toMatrix(matrix), actual.length), actual);
    assertIsBestApproximation(matrix, count);
  }

  private static StreamedMatrix toMatrix(Tensor tensor) {
    return new StreamedMatrix(tensor.shape().dim(0), tensor.shape().dim(1), Values.of(tensor));
  }

  /** The residual's squared norm must be that of the omitted singular values. */
  private static void assertIsBestApproximation(Tensor matrix, int rank) {
    LowRankFactors factors = LowRankFactors.compute(toMatrix(matrix), rank);
    double[] values = TestCheckpoints.decodeValues(matrix);
    int columns = factors.right()[0].length;
    double squaredResidual = 0;
    for (int i = 0; i < values.length; i++) {
      double residual = values[i];
      for (int k = 0; k < rank; k++) {
        residual -= (double) factors.left()[k][i / columns] * factors.right()[k][i % columns];
      }
      squaredResidual += residual * residual;
    }
    double squaredNorm = Arrays.stream(values).map(value -> value * value).sum();
    double squaredTop =
        Arrays.stream(Kernels.singularValues(matrix, rank)).map(value -> value * value).sum();
    assertThat(squaredResidual).isCloseTo(squaredNorm - squaredTop, within(1e-5 * squaredTop));
    assertThat(factors.norm()).isCloseTo(Math.sqrt(squaredTop), within(1e-5 * factors.norm()));
  }

  private static double[] computeReference(Tensor matrix, int count) {
    DMatrixRMaj dense =
        DMatrixRMaj.wrap(
            (int) matrix.shape().dim(0),
            (int) matrix.shape().dim(1),
            TestCheckpoints.decodeValues(matrix));
    return Arrays.stream(SingularOps_DDRM.singularValues(dense)).limit(count).toArray();
  }

  private static void assertClose(double[] actual, double[] expected) {
    assertThat(actual).containsExactly(expected, within(1e-4 * expected[0]));
  }
}
