package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.roundUp;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Multiplies the row vectors of several operands by one constant matrix, which is packed once. A
 * vector's result has the same bits, whichever vectors are multiplied with it. Not thread-safe.
 */
final class ConstantProduct {
  /** More vectors are faster in tiles, although those are padded. */
  private static final int MAX_SINGLE_VECTORS = 2;

  /** Whether a thread's last product visited the panels in descending order. */
  private static final ThreadLocal<Boolean> WAS_DESCENDING = ThreadLocal.withInitial(() -> false);

  /**
   * The constant operand of a product.
   *
   * @param isOnLeft whether it multiplies column vectors, which equals multiplying row vectors by
   *     its transpose
   */
  record Weight(ConstantOperand operand, boolean isOnLeft) {
    /** Returns null if {@link ConstantProduct} does not apply to {@code a} times {@code b}. */
    static @Nullable Weight find(Operand a, Operand b) {
      if (a.dtype() == DType.FLOAT64 || b.dtype() == DType.FLOAT64) {
        return null;
      } else if (b instanceof ConstantOperand right) {
        return new Weight(right, false).filterSupported(a.shape());
      }
      int rank = b.shape().rank();
      boolean hasOneColumn = rank == 1 || (rank > 1 && b.shape().dim(rank - 1) == 1);
      return a instanceof ConstantOperand left && hasOneColumn
          ? new Weight(left, true).filterSupported(b.shape())
          : null;
    }

    private @Nullable Weight filterSupported(Shape vectors) {
      boolean isSupported =
          operand.shape().rank() == 2
              && vectors.numel() > 0
              && getColumnCount() > MatvecProduct.MAX_COLUMNS
              && ConstantOperand.canCache(operand.shape().numel())
              && ConstantOperand.canCache(countPackedBytes());
      return isSupported ? this : null;
    }

    private long getDepth() {
      return operand.shape().dim(isOnLeft ? 1 : 0);
    }

    private long getColumnCount() {
      return operand.shape().dim(isOnLeft ? 0 : 1);
    }

    long countPackedBytes() {
      return PackedMatrix.countBytes(Arithmetic.createForFloats(), getDepth(), getColumnCount());
    }
  }

  /** The cached form of a weight on the left. */
  private record PackedTranspose(PackedMatrix<float[]> matrix) {}

  /** An operand's vectors, of which the first has the index {@code firstVector} in the product. */
  private record Request(Values vectors, int firstVector, ResultBuffer output) {}

  private final Arithmetic<float[]> arithmetic = Arithmetic.createForFloats();
  private final int depth;
  private final int columns;
  private final PackedMatrix<float[]> packed;
  private final List<Request> requests = new ArrayList<>();
  private int vectorCount;

  @SuppressWarnings("unchecked")
  ConstantProduct(Weight weight) {
    depth = (int) weight.getDepth();
    columns = (int) weight.getColumnCount();
    ConstantOperand operand = weight.operand();
    long byteCount = weight.countPackedBytes();
    packed =
        weight.isOnLeft()
            ? operand
                .getForm(
                    PackedTranspose.class,
                    byteCount,
                    () -> new PackedTranspose(pack(Kernels.transpose(operand.load()))))
                .matrix()
            : operand.getForm(PackedMatrix.class, byteCount, () -> pack(operand.load()));
  }

  private PackedMatrix<float[]> pack(Tensor matrix) {
    return PackedMatrix.of(
        arithmetic, Matmul.viewAsMatrix(Values.of(matrix), 0, columns), depth, columns);
  }

  /** Returns a tensor of {@code resultShape}, which {@link #compute} fills. */
  Tensor enqueue(Operand vectors, Shape resultShape) {
    Values values = Values.of(vectors.dtype(), vectors.openWindow());
    ResultBuffer output = new ResultBuffer(DType.FLOAT32, resultShape);
    requests.add(new Request(values, vectorCount, output));
    vectorCount += (int) (resultShape.numel() / columns);
    return output.tensor;
  }

  int getVectorCount() {
    return vectorCount;
  }

  /** Computes all enqueued products. It may be called once. */
  void compute() {
    if (vectorCount > MAX_SINGLE_VECTORS) {
      PackedProduct.createForPackedOperand(arithmetic, vectorCount, depth, columns)
          .multiply(viewVectors(), packed, this::writeResult);
      return;
    }
    float[] vector = new float[depth];
    for (int index = 0; index < vectorCount; index++) {
      readVector(index, 0, depth, vector, 0);
      writeResult(index, 0, columns, multiplyVector(vector), 0);
    }
  }

  /** A single operand may be read from a file, so it gets the product's hints. */
  private Product.Matrix<float[]> viewVectors() {
    return requests.size() == 1
        ? Matmul.viewAsMatrix(requests.get(0).vectors, 0, depth)
        : this::readVector;
  }

  private void readVector(long index, long start, int count, float[] target, int offset) {
    Request request = findRequest((int) index);
    request.vectors.read((index - request.firstVector) * depth + start, target, offset, count);
  }

  private void writeResult(int index, int column, int count, float[] source, int offset) {
    Request request = findRequest(index);
    request.output.write(
        (long) (index - request.firstVector) * columns + column, count, source, offset);
  }

  private Request findRequest(int vectorIndex) {
    // Each request has at least one vector, and usually exactly one.
    int index = Math.min(vectorIndex, requests.size() - 1);
    while (requests.get(index).firstVector > vectorIndex) {
      index--;
    }
    return requests.get(index);
  }

  /** Alternates the order of the panels, so that it starts with those still in the L2 cache. */
  private float[] multiplyVector(float[] vector) {
    int groupWidth = Arithmetic.ROW_PANELS * arithmetic.tileColumns;
    float[] sums = new float[roundUp(columns, groupWidth)];
    boolean isDescending = !WAS_DESCENDING.get();
    WAS_DESCENDING.set(isDescending);
    for (int visited = 0; visited < sums.length; visited += groupWidth) {
      int column = isDescending ? sums.length - groupWidth - visited : visited;
      for (int start = 0; start < depth; start += PackedProduct.PACKED_OPERAND_STEP) {
        arithmetic.multiplyRow(
            Math.min(PackedProduct.PACKED_OPERAND_STEP, depth - start),
            vector,
            start,
            packed.panels(),
            packed.getOffset(start, column),
            packed.panelSize(),
            sums,
            column);
      }
    }
    return sums;
  }
}
