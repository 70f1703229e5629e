package io.tensorckpt.transform.compute;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.List;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * Lazy products of an adapter's factors, in float32. Axes after the first are flattened. The caller
 * checks that the factors are not empty and that their shapes fit.
 */
public final class FactorMath {
  /** The limit for a factor that is held in memory. */
  private static final long MAX_FACTOR_ELEMENTS = 1 << 25;

  private FactorMath() {}

  /** Returns the matrix {@code left * right}. */
  public static TensorDescriptor multiply(TensorDescriptor left, TensorDescriptor right) {
    return left.withData(
        DType.FLOAT32,
        Shape.of(left.shape().dim(0), right.shape().stride(0)),
        createLowRankUpdate(null, List.of(left, right), 1));
  }

  /**
   * Returns {@code core[i, j, kernel...]} with its second axis contracted with {@code inputs[j,
   * n]}, as a matrix of shape {@code [i, n * kernel]}.
   */
  public static TensorDescriptor contractCore(TensorDescriptor core, TensorDescriptor inputs) {
    Shape flattened = Shape.of(1, inputs.shape().dim(1) * core.shape().stride(1));
    return TensorMath.concatenateRows(
        LongStream.range(0, core.shape().dim(0))
            .mapToObj(i -> multiply(inputs.transpose(), core.selectRow(i)))
            .map(row -> row.withData(row.dtype(), flattened, row.data()))
            .toList());
  }

  /**
   * Returns {@code matrix} plus {@code scale} times the elementwise product of low-rank products.
   *
   * @param factors the left and the right factor of each product
   */
  public static TensorDescriptor addHadamardProduct(
      TensorDescriptor matrix, List<TensorDescriptor> factors, double scale) {
    return addDelta(matrix, values -> createLowRankUpdate(values, factors, scale));
  }

  /** Returns {@code matrix + scale * kron(outer, inner)}. */
  public static TensorDescriptor addKroneckerProduct(
      TensorDescriptor matrix, TensorDescriptor outer, TensorDescriptor inner, double scale) {
    requireSmall(outer);
    requireSmall(inner);
    return addDelta(
        matrix,
        values ->
            new KroneckerUpdate(
                values,
                ComputedFloats.toFloat32(outer),
                (int) outer.shape().stride(0),
                ComputedFloats.toFloat32(inner),
                (int) inner.shape().stride(0),
                scale));
  }

  /**
   * Returns a matrix whose row {@code i} has every {@code partCount}-th element from {@code i} on.
   */
  public static TensorDescriptor deinterleave(TensorDescriptor tensor, int partCount) {
    return tensor.withData(
        DType.FLOAT32,
        Shape.of(partCount, tensor.numel() / partCount),
        new DeinterleavedSource(ComputedFloats.toFloat32(tensor), partCount));
  }

  static void requireSmall(TensorDescriptor factor) {
    if (factor.numel() > MAX_FACTOR_ELEMENTS) {
      throw InvalidDataException.limitExceeded(
          "the adapter's factor '%s' has %d elements; the limit is %d",
          factor.name(), factor.numel(), MAX_FACTOR_ELEMENTS);
    }
  }

  static ByteSource createLowRankUpdate(
      @Nullable ByteSource matrix, List<TensorDescriptor> factors, double scale) {
    int[] ranks = new int[factors.size() / 2];
    for (int i = 0; i < ranks.length; i++) {
      TensorDescriptor right = factors.get(2 * i + 1);
      requireSmall(right);
      ranks[i] = (int) right.shape().dim(0);
    }
    return new LowRankUpdate(
        matrix, factors.stream().map(ComputedFloats::toFloat32).toList(), ranks, scale);
  }

  /**
   * @param update adds the delta to float32 values, or to zeros if its argument is null
   */
  private static TensorDescriptor addDelta(
      TensorDescriptor matrix, Function<@Nullable ByteSource, ByteSource> update) {
    boolean isFloat64 = matrix.dtype() == DType.FLOAT64;
    TensorDescriptor result =
        matrix.withData(
            DType.FLOAT32,
            matrix.shape(),
            update.apply(isFloat64 ? null : ComputedFloats.toFloat32(matrix)));
    return isFloat64 ? TensorMath.computeWeightedSum(List.of(matrix, result), 1, 1) : result;
  }
}
