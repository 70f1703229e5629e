package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.simd.InPlaceMatvec;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;

/** Applies NumPy's rules for vectors and batches on top of {@link Product}. */
final class Matmul {
  /** Reading a matrix in place is no faster if either dimension is below this. */
  private static final int MIN_IN_PLACE_DIM = 64;

  private final Values left;
  private final Values right;
  private final BroadcastView leftLayout;
  private final BroadcastView rightLayout;
  private final Shape batch;
  private final long rows;
  private final long depth;
  private final long columns;
  private final ResultBuffer output;

  /** How many left matrices share one right matrix, and so are multiplied as one stacked matrix. */
  private final long stackedCount;

  private Matmul(Operand a, Operand b) {
    TensorType result = ResultTypes.matmul(a.getType(), b.getType());
    int leftRank = a.shape().rank();
    int rightRank = b.shape().rank();

    rows = leftRank > 1 ? a.shape().dim(leftRank - 2) : 1;
    depth = a.shape().dim(leftRank - 1);
    columns = rightRank > 1 ? b.shape().dim(rightRank - 1) : 1;

    Shape rightBatch = ResultTypes.getBatchShape(b.shape());
    batch = ResultTypes.broadcastBatchShapes(a.shape(), b.shape());
    leftLayout = BroadcastView.broadcastTo(ResultTypes.getBatchShape(a.shape()), batch);
    rightLayout = BroadcastView.broadcastTo(rightBatch, batch);
    stackedCount = rightBatch.numel() == 1 ? batch.numel() : 1;

    left = Values.of(a.dtype(), a.openWindow());
    right = Values.of(b.dtype(), b.openWindow());
    output = new ResultBuffer(result.dtype(), result.shape());
  }

  static Tensor of(Operand a, Operand b) {
    Matmul matmul = new Matmul(a, b);
    Tensor result = matmul.output.tensor;
    if (result.shape().numel() == 0 || matmul.depth == 0) {
      return result;
    }
    InPlaceMatvec matvec = SimdProvider.getInstance().findInPlaceMatvec();
    if (matvec != null && matmul.columns == 1 && matmul.isReadInPlace(a, matmul.rows)) {
      matmul.computeInPlace(matvec, a, true);
    } else if (matvec != null && matmul.rows == 1 && matmul.isReadInPlace(b, matmul.columns)) {
      matmul.computeInPlace(matvec, b, false);
    } else {
      matmul.compute(Arithmetic.of(result.dtype()));
    }
    return result;
  }

  private boolean isReadInPlace(Operand matrix, long outerDim) {
    return matrix.dtype() == DType.FLOAT32
        && output.tensor.dtype() == DType.FLOAT32
        && Math.min(depth, outerDim) >= MIN_IN_PLACE_DIM
        && (columns == 1 || stackedCount == 1);
  }

  private void computeInPlace(InPlaceMatvec matvec, Operand matrices, boolean isMatrixOnLeft) {
    Operand.Window window = matrices.openWindow();
    float[] vector = new float[(int) depth];
    for (long index = 0; index < batch.numel(); index++) {
      (isMatrixOnLeft ? right : left)
          .read(
              isMatrixOnLeft ? getRightOffset(index) : getLeftOffset(index),
              vector,
              0,
              vector.length);
      float[] product =
          isMatrixOnLeft
              ? matvec.multiply(window, getLeftOffset(index), (int) rows, (int) depth, vector, true)
              : matvec.multiply(
                  window, getRightOffset(index), (int) depth, (int) columns, vector, false);
      output.write(index * product.length, product.length, product, 0);
    }
  }

  private long getLeftOffset(long index) {
    return leftLayout.getOffset(index) * rows * depth;
  }

  private long getRightOffset(long index) {
    return rightLayout.getOffset(index) * depth * columns;
  }

  private <A> void compute(Arithmetic<A> arithmetic) {
    Product<A> product = Product.of(arithmetic, (int) (stackedCount * rows), depth, (int) columns);
    for (long index = 0; index < batch.numel(); index += stackedCount) {
      long start = index * rows * columns;
      Product.Matrix<A> a = viewAsMatrix(left, getLeftOffset(index), depth);
      Product.Matrix<A> b = viewAsMatrix(right, getRightOffset(index), columns);
      boolean symmetric =
          Symmetry.isTransposePair(arithmetic, a, b, stackedCount * rows, depth, columns);
      product.multiply(
          a,
          b,
          new Product.Result<>() {
            @Override
            public void write(int row, int column, int count, A source, int offset) {
              output.write(start + row * columns + column, count, source, offset);
            }

            @Override
            public int getRequiredColumnCount(int row) {
              return symmetric ? row + 1 : Integer.MAX_VALUE;
            }
          });
      if (symmetric) {
        Symmetry.mirrorLowerTriangle(output.tensor, (int) start, (int) columns);
      }
    }
  }

  /** Returns the row-major matrix that starts at element {@code start} of {@code values}. */
  static <A> Product.Matrix<A> viewAsMatrix(Values values, long start, long columns) {
    return new Product.Matrix<>() {
      @Override
      public void read(long row, long column, int count, A target, int offset) {
        Cancellation.throwIfCancelled();
        ValueReader.readInto(values, start + row * columns + column, target, offset, count);
      }

      @Override
      public void pinRows(long row, long count) {
        values.pinRange(start + row * columns, count * columns);
      }
    };
  }
}
