package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.simd.ReflectionLoop;
import io.tensorckpt.tensor.Cancellation;
import java.util.List;

/**
 * Reduces a symmetric matrix to tridiagonal form by Householder reflections, from the last row to
 * the first. Each row of the lower triangle is overwritten by the reflector that eliminated it.
 */
final class Tridiagonalization<A> {
  /** A row whose norm is below this fraction of the trace is zero. That avoids subnormals. */
  private static final double NEGLIGIBLE_NORM = 1e-20;

  private final Arithmetic<A> arithmetic;
  private final ReflectionLoop<A> loop;
  private final List<A> rows;
  private final int side;
  private final double[] diagonal;
  private final double[] offDiagonal;
  private final double minNorm;

  /**
   * @param rows the lower triangle of a positive semidefinite matrix; row {@code i} has {@code i +
   *     1} elements
   */
  Tridiagonalization(Arithmetic<A> arithmetic, ReflectionLoop<A> loop, List<A> rows, double trace) {
    this.arithmetic = arithmetic;
    this.loop = loop;
    this.rows = rows;
    side = rows.size();
    diagonal = new double[side];
    offDiagonal = new double[side];
    minNorm = NEGLIGIBLE_NORM * trace;
    reduce();
  }

  TridiagonalMatrix getResult() {
    return new TridiagonalMatrix(diagonal, offDiagonal);
  }

  private void reduce() {
    A v = arithmetic.allocate(side);
    A w = arithmetic.allocate(side);
    A reflector = arithmetic.allocate(side);
    A product = arithmetic.allocate(side);
    for (int last = side - 1; last >= 0; last--) {
      Cancellation.throwIfCancelled();
      ReflectionLoop.Step<A> step = new ReflectionLoop.Step<>(v, w, reflector, product);
      // Only the update of this row is used; its part of the product is cleared below.
      loop.processRowTail(step, last, rows.get(last), 0, 0);
      diagonal[last] = arithmetic.get(rows.get(last), last);
      if (last > 0) {
        offDiagonal[last - 1] = replaceWithReflector(rows.get(last), last);
        System.arraycopy(rows.get(last), 0, reflector, 0, last);
        arithmetic.fill(product, 0, side, 0);
        processRows(step, last);
        computeUpdate(step, last);
        v = step.reflector();
        reflector = step.v();
      }
    }
  }

  private void processRows(ReflectionLoop.Step<A> step, int count) {
    for (int row = 0; row + 1 < count; row += 2) {
      loop.processRowPair(step, row, rows.get(row), rows.get(row + 1));
    }
    if (count % 2 == 1) {
      loop.processRowTail(step, count - 1, rows.get(count - 1), 0, 0);
    }
  }

  /**
   * Replaces the first {@code length} elements with {@code u}, such that {@code I - u u'} maps them
   * to a multiple of the last unit vector, and returns that multiple.
   */
  private double replaceWithReflector(A row, int length) {
    double norm = Math.sqrt(computeDot(row, row, length));
    if (norm <= minNorm) {
      arithmetic.fill(row, 0, length, 0);
      return 0;
    }
    double last = arithmetic.get(row, length - 1);
    double image = -Math.copySign(norm, last);
    double scale = 1 / Math.sqrt(norm * (norm + Math.abs(last)));
    for (int i = 0; i < length - 1; i++) {
      arithmetic.set(row, i, scale * arithmetic.get(row, i));
    }
    arithmetic.set(row, length - 1, scale * (last - image));
    return image;
  }

  /** Sets {@code w} such that the reflection subtracts {@code u w' + w u'} from the matrix. */
  private void computeUpdate(ReflectionLoop.Step<A> step, int length) {
    double half = computeDot(step.reflector(), step.product(), length) / 2;
    for (int i = 0; i < length; i++) {
      double value = arithmetic.get(step.product(), i) - half * arithmetic.get(step.reflector(), i);
      arithmetic.set(step.w(), i, value);
    }
  }

  private double computeDot(A left, A right, int length) {
    double sum = 0;
    for (int i = 0; i < length; i++) {
      sum += arithmetic.get(left, i) * arithmetic.get(right, i);
    }
    return sum;
  }

  /** Converts eigenvectors of the tridiagonal matrix, in place, to those of the original. */
  void transformBack(double[][] vectors) {
    double[] reflector = new double[side];
    for (int length = 1; length < side; length++) {
      Cancellation.throwIfCancelled();
      for (int i = 0; i < length; i++) {
        reflector[i] = arithmetic.get(rows.get(length), i);
      }
      for (double[] vector : vectors) {
        TridiagonalMatrix.subtractProjection(vector, reflector, length);
      }
    }
  }
}
