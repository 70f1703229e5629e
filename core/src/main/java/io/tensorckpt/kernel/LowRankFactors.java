package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;

/**
 * The best approximation of a matrix by a given rank: the sum of the outer products of {@code
 * left[k]} and {@code right[k]}. Both have the square root of a singular value as their norm, and
 * are zero beyond the matrix's rank.
 *
 * @param left vectors with an element for each row
 * @param right vectors with an element for each column
 * @param norm the Frobenius norm of the approximation
 */
public record LowRankFactors(float[][] left, float[][] right, double norm) {
  /**
   * Computes the truncated singular value decomposition, in two passes over {@code matrix}.
   *
   * @throws InvalidDataException if an element is NaN or infinite
   */
  public static LowRankFactors compute(StreamedMatrix matrix, int rank) {
    float[][] left = new float[rank][Math.toIntExact(matrix.rows())];
    float[][] right = new float[rank][Math.toIntExact(matrix.columns())];
    int count = (int) Math.min(rank, matrix.getShorterSide());
    boolean isWide = matrix.isWide();
    double norm =
        GramDecomposition.compute(
            matrix,
            values -> GramDecomposition.isAccurateInFloat(values, count),
            it -> fillFactors(it, count, isWide ? left : right, isWide ? right : left),
            magnitude -> magnitude);
    if (Double.isNaN(norm)) {
      throw new InvalidDataException("a matrix with NaN or Inf has no low-rank approximation");
    }
    return new LowRankFactors(left, right, norm);
  }

  /** Returns one element of the approximation. */
  public double computeElement(int row, int column) {
    double sum = 0;
    for (int k = 0; k < left.length; k++) {
      sum += (double) left[k][row] * right[k][column];
    }
    return sum;
  }

  /** Fills the first {@code maxCount} factors of both sides, and returns their product's norm. */
  private static <A> double fillFactors(
      GramDecomposition<A> decomposition, int maxCount, float[][] shorter, float[][] longer) {
    double[] values =
        Arrays.stream(decomposition.singularValues).limit(maxCount).filter(it -> it > 0).toArray();
    double[] roots = Arrays.stream(values).map(Math::sqrt).toArray();
    double[][] vectors = decomposition.computeSingularVectors(values.length);
    MatrixPanels<A> panels = decomposition.panels;
    Arithmetic<A> arithmetic = panels.arithmetic;
    int side = panels.side;
    A basis = arithmetic.allocate(values.length * side);
    for (int k = 0; k < values.length; k++) {
      for (int i = 0; i < side; i++) {
        arithmetic.set(basis, k * side + i, vectors[k][i]);
        shorter[k][i] = (float) (vectors[k][i] * roots[k]);
      }
    }
    panels.forEach(panel ->
        Product.of(arithmetic, values.length, side, panel.depth())
            .multiply(
                (row, column, count, target, offset) ->
                    System.arraycopy(basis, (int) (row * side + column), target, offset, count),
                panel.bySide(),
                (k, column, count, source, offset) -> {
                  for (int i = 0; i < count; i++) {
                    longer[k][(int) panel.start() + column + i] =
                        (float) (arithmetic.get(source, offset + i) / panels.scale / roots[k]);
                  }
                }));
    return Arrays.stream(values).reduce(0, Math::hypot);
  }
}
