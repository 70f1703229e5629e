package io.tensorckpt.analysis;

import io.tensorckpt.kernel.Kernels;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;
import org.ejml.data.DMatrixRMaj;
import org.ejml.dense.row.CommonOps_DDRM;
import org.ejml.dense.row.SingularOps_DDRM;

/** A dense float64 matrix, for inputs and reference results. */
public record TestMatrix(int rows, int columns, double[] values) {
  public static TestMatrix generate(long seed, int rows, int columns) {
    return new TestMatrix(rows, columns, SafetensorsBuilder.generateGaussian(seed, rows * columns));
  }

  /**
   * Returns a product of Gaussian factors whose elements are about 0.0004 times the root of {@code
   * rank}.
   */
  public static TestMatrix generateLowRank(long seed, int rows, int columns, int rank) {
    return generate(1000 * seed + 1, rows, rank)
        .multiply(generate(1000 * seed + 500, rank, columns));
  }

  /** Saves a model of matrices in {@code directory}, and returns that. */
  public static Path saveModel(Path directory, DType dtype, Map<String, TestMatrix> matrices)
      throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    matrices.forEach(
        (name, it) -> builder.withTensor(name, dtype, Shape.of(it.rows, it.columns), it.values));
    return builder.save(directory.resolve("model.safetensors")).getParent();
  }

  public TestMatrix mapIndices(IntToDoubleFunction function) {
    return new TestMatrix(
        rows, columns, IntStream.range(0, values.length).mapToDouble(function).toArray());
  }

  public TestMatrix add(TestMatrix other, double factor) {
    return mapIndices(i -> values[i] + factor * other.values[i]);
  }

  public TestMatrix multiply(TestMatrix other) {
    return new TestMatrix(
        rows, other.columns, CommonOps_DDRM.mult(toDense(), other.toDense(), null).data);
  }

  public TestMatrix roundTo(DType dtype) {
    return new TestMatrix(rows, columns, Kernels.values(Kernels.of(values, dtype, rows, columns)));
  }

  public double[] computeSingularValues() {
    return SingularOps_DDRM.singularValues(toDense());
  }

  private DMatrixRMaj toDense() {
    return DMatrixRMaj.wrap(rows, columns, values.clone());
  }
}
