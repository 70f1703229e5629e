package io.tensorckpt.transform.compute;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.Arrays;
import java.util.List;

/**
 * Lazy arithmetic on floating-point tensors. A result has the name of the first operand. It is
 * float64 if any operand is, and float32 otherwise.
 */
public final class TensorMath {
  private TensorMath() {}

  /** Returns {@code sum(weights[i] * terms[i])} of terms of one shape. */
  public static TensorDescriptor computeWeightedSum(
      List<TensorDescriptor> terms, double... weights) {
    return computeQuotient(terms, weights.clone(), 1);
  }

  /** Returns the mean of terms of one shape. */
  public static TensorDescriptor computeMean(List<TensorDescriptor> terms) {
    // Weights that are a power of two add no rounding error and keep the sum from overflowing.
    double[] weights = new double[terms.size()];
    Arrays.fill(weights, 1.0 / Integer.highestOneBit(2 * terms.size() - 1));
    return computeQuotient(terms, weights, terms.size() * weights[0]);
  }

  private static TensorDescriptor computeQuotient(
      List<TensorDescriptor> terms, double[] weights, double divisor) {
    DType dtype = getResultDtype(terms);
    List<ByteSource> inputs = convertAll(terms, dtype);
    return terms
        .get(0)
        .withData(
            dtype,
            terms.get(0).shape(),
            dtype == DType.FLOAT64
                ? ComputedDoubles.computeWeightedSum(inputs, weights, divisor)
                : new WeightedSum(inputs, weights, (float) divisor));
  }

  /** Returns {@code matrix + scale * left * right}. Axes after the first are flattened. */
  public static TensorDescriptor addLowRankProduct(
      TensorDescriptor matrix, TensorDescriptor left, TensorDescriptor right, double scale) {
    FactorMath.requireSmall(right);
    List<TensorDescriptor> operands = List.of(matrix, left, right);
    DType dtype = getResultDtype(operands);
    List<ByteSource> inputs = convertAll(operands, dtype);
    int rank = (int) right.shape().dim(0);
    return matrix.withData(
        dtype,
        matrix.shape(),
        dtype == DType.FLOAT64
            ? ComputedDoubles.addLowRankProduct(
                inputs.get(0), inputs.get(1), inputs.get(2), rank, scale)
            : FactorMath.createLowRankUpdate(inputs.get(0), List.of(left, right), scale));
  }

  /**
   * Returns {@code matrix} with each row, or each column, scaled to its L2 norm in {@code norms}.
   */
  public static TensorDescriptor scaleToNorms(
      TensorDescriptor matrix, TensorDescriptor norms, boolean byColumn) {
    int columnCount = Math.toIntExact(matrix.shape().stride(0));
    long expectedCount = byColumn ? columnCount : matrix.shape().dim(0);
    if (norms.numel() != expectedCount) {
      throw new InvalidDataException(
          "'%s' has %d magnitudes; expected %d", norms.name(), norms.numel(), expectedCount);
    }
    DType dtype = getResultDtype(List.of(matrix, norms));
    List<ByteSource> inputs = convertAll(List.of(matrix, norms), dtype);
    return matrix.withData(
        dtype,
        matrix.shape(),
        dtype == DType.FLOAT64
            ? ComputedDoubles.scaleToNorms(inputs.get(0), columnCount, inputs.get(1), byColumn)
            : new DoraNormalizedSource(inputs.get(0), columnCount, inputs.get(1), byColumn));
  }

  /**
   * Returns {@code tensor} times {@code vector} along one axis.
   *
   * @param stride the stride of that axis
   */
  public static TensorDescriptor scaleAlongAxis(
      TensorDescriptor tensor, TensorDescriptor vector, long stride) {
    FactorMath.requireSmall(vector);
    DType dtype = getResultDtype(List.of(tensor, vector));
    List<ByteSource> inputs = convertAll(List.of(tensor, vector), dtype);
    return tensor.withData(
        dtype,
        tensor.shape(),
        dtype == DType.FLOAT64
            ? ComputedDoubles.scaleAlongAxis(inputs.get(0), inputs.get(1), stride)
            : new AxisScaledSource(inputs.get(0), inputs.get(1), stride));
  }

  /** Concatenates along the first axis. The other axes must be equal. */
  public static TensorDescriptor concatenateRows(List<TensorDescriptor> parts) {
    DType dtype = getResultDtype(parts);
    long[] dims = parts.get(0).shape().dims();
    dims[0] = parts.stream().mapToLong(part -> part.shape().dim(0)).sum();
    return parts
        .get(0)
        .withData(dtype, Shape.of(dims), ConcatenatedSource.of(convertAll(parts, dtype)));
  }

  private static DType getResultDtype(List<TensorDescriptor> operands) {
    return operands.stream().anyMatch(operand -> operand.dtype() == DType.FLOAT64)
        ? DType.FLOAT64
        : DType.FLOAT32;
  }

  private static List<ByteSource> convertAll(List<TensorDescriptor> operands, DType dtype) {
    return operands.stream().map(operand -> ConvertedSource.of(operand, dtype)).toList();
  }
}
