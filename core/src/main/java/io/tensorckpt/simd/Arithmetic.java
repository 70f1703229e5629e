package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;

/**
 * The linear algebra operations that depend on the element type, so that the algorithms are
 * generic. The inner loops here are scalar, and subclasses override them with vectors. Not
 * thread-safe.
 *
 * @param <A> {@code float[]} or {@code double[]}
 */
public abstract class Arithmetic<A> {
  /** The maximum {@code depth} of {@link #multiplyTile}. */
  public static final int MAX_DEPTH = 512;

  /**
   * The row stride of a tile's left operand. A constant makes addressing cheap, and a power of two
   * would cause L1 conflicts.
   */
  public static final int LEFT_STRIDE = MAX_DEPTH + 16;

  /** The row and vector counts of one {@link #addDotProducts} or {@link #addWeightedRows} call. */
  public static final int ROWS = 4;

  public static final int VECTORS = 2;

  /** The panel count of one {@link #multiplyRow} call. */
  public static final int ROW_PANELS = 4;

  /** The weight count of one {@link #convolveTaps} call. */
  public static final int TAPS = 3;

  /** Runs a vector loop that the JIT would otherwise inline, which may box its vectors. */
  public static final NonInlinedCall<Runnable> NON_INLINED = new NonInlinedCall<>(Runnable::run);

  public final DType dtype;

  /** The elements in one register. */
  public final int lanes;

  /** The rows and columns of the product that one {@link #multiplyTile} covers. */
  public final int tileRows;

  public final int tileColumns;

  Arithmetic(DType dtype, int lanes) {
    this.dtype = dtype;
    this.lanes = lanes;
    // Two accumulators per row use 12 of AVX2's 16 registers; AVX-512 has 32.
    this.tileRows = lanes * dtype.unitBytes() < 64 ? 6 : 8;
    this.tileColumns = 2 * lanes;
  }

  public static Arithmetic<float[]> createForFloats() {
    return SimdProvider.getInstance().createFloatArithmetic();
  }

  public static Arithmetic<double[]> createForDoubles() {
    return SimdProvider.getInstance().createDoubleArithmetic();
  }

  public static Arithmetic<?> of(DType resultDtype) {
    return resultDtype == DType.FLOAT64 ? createForDoubles() : createForFloats();
  }

  public abstract A allocate(int length);

  public abstract double get(A array, int index);

  public abstract void set(A array, int index, double value);

  public abstract void fill(A array, int offset, int count, double value);

  /**
   * Copies {@link #tileColumns} columns of rows that are {@code stride} apart into a contiguous
   * panel.
   */
  public void packPanel(int rows, A source, int start, int stride, A target, int offset) {
    for (int i = 0; i < rows; i++) {
      set(target, offset + 2 * i, get(source, start + i * stride));
      set(target, offset + 2 * i + 1, get(source, start + i * stride + 1));
    }
  }

  /** Adds to a tile of {@code c} the product of rows of {@code a} and a panel of {@code b}. */
  public void multiplyTile(
      int depth, A a, int aOffset, A b, int bOffset, A c, int cOffset, int cStride) {
    for (int row = 0; row < tileRows; row += 2) {
      double c00 = 0;
      double c01 = 0;
      double c10 = 0;
      double c11 = 0;
      int upper = aOffset + row * LEFT_STRIDE;
      int lower = upper + LEFT_STRIDE;
      for (int i = 0; i < depth; i++) {
        double b0 = get(b, bOffset + 2 * i);
        double b1 = get(b, bOffset + 2 * i + 1);
        c00 += get(a, upper + i) * b0;
        c01 += get(a, upper + i) * b1;
        c10 += get(a, lower + i) * b0;
        c11 += get(a, lower + i) * b1;
      }
      add(c, cOffset + row * cStride, c00);
      add(c, cOffset + row * cStride + 1, c01);
      add(c, cOffset + (row + 1) * cStride, c10);
      add(c, cOffset + (row + 1) * cStride + 1, c11);
    }
  }

  /**
   * Adds to {@code sums[sumOffset + v * sumStride + r]} the dot product of row {@code r} and vector
   * {@code v}. Rows and vectors are {@code stride} apart, and {@code length} is a multiple of
   * {@link #lanes}.
   */
  public void addDotProducts(
      int length,
      int stride,
      A rows,
      int rowOffset,
      A vectors,
      int vectorOffset,
      double[] sums,
      int sumOffset,
      int sumStride) {
    for (int row = 0; row < ROWS; row++) {
      double first = 0;
      double second = 0;
      for (int i = 0; i < length; i++) {
        double value = get(rows, rowOffset + row * stride + i);
        first += value * get(vectors, vectorOffset + i);
        second += value * get(vectors, vectorOffset + stride + i);
      }
      sums[sumOffset + row] += first;
      sums[sumOffset + sumStride + row] += second;
    }
  }

  /**
   * Reduces the lanes of the eight sums of {@link #addDotProducts} in a fixed order. The order of
   * {@code reduceLanes} is unspecified, which would make results nondeterministic.
   */
  final void addLanes(A laneSums, double[] sums, int sumOffset, int sumStride) {
    for (int i = 0; i < VECTORS * ROWS; i++) {
      double sum = 0;
      for (int lane = 0; lane < lanes; lane += 2) {
        sum += get(laneSums, i * lanes + lane) + get(laneSums, i * lanes + lane + 1);
      }
      sums[sumOffset + i / ROWS * sumStride + i % ROWS] += sum;
    }
  }

  /**
   * Adds the rows to each vector, with {@code weights} indexed like the sums of {@link
   * #addDotProducts}.
   */
  public void addWeightedRows(
      int length,
      int stride,
      A rows,
      int rowOffset,
      A vectors,
      int vectorOffset,
      double[] weights,
      int weightOffset,
      int weightStride) {
    for (int vector = 0; vector < VECTORS; vector++) {
      int w = weightOffset + vector * weightStride;
      for (int i = 0; i < length; i++) {
        add(
            vectors,
            vectorOffset + vector * stride + i,
            weights[w] * get(rows, rowOffset + i)
                + weights[w + 1] * get(rows, rowOffset + stride + i)
                + weights[w + 2] * get(rows, rowOffset + 2 * stride + i)
                + weights[w + 3] * get(rows, rowOffset + 3 * stride + i));
      }
    }
  }

  /**
   * Adds {@code weights[t] * x[offset + starts[t] + i]} to {@code sums[sumOffset + i]}, for {@link
   * #TAPS} values of {@code t} from {@code tap}. {@code length} is a multiple of {@link #lanes}.
   */
  public void convolveTaps(
      int length, A x, int offset, int[] starts, A weights, int tap, A sums, int sumOffset) {
    for (int i = 0; i < length; i++) {
      add(
          sums,
          sumOffset + i,
          get(weights, tap) * get(x, offset + starts[tap] + i)
              + get(weights, tap + 1) * get(x, offset + starts[tap + 1] + i)
              + get(weights, tap + 2) * get(x, offset + starts[tap + 2] + i));
    }
  }

  /**
   * Adds to consecutive elements of {@code c} the product of one row of {@code a} and {@link
   * #ROW_PANELS} panels of {@code b}, which are {@code panelStride} apart.
   */
  public void multiplyRow(
      int depth, A a, int aOffset, A b, int bOffset, int panelStride, A c, int cOffset) {
    for (int column = 0; column < ROW_PANELS * tileColumns; column++) {
      int start = bOffset + column / tileColumns * panelStride + column % tileColumns;
      double sum = 0;
      for (int i = 0; i < depth; i++) {
        sum += get(a, aOffset + i) * get(b, start + i * tileColumns);
      }
      add(c, cOffset + column, sum);
    }
  }

  /**
   * Applies the input transform of Winograd's F(2, 3) to four rows of {@code x}, giving four rows
   * of {@code y}. {@code length} is a multiple of {@link #lanes}.
   */
  public void transformWinogradInput(
      int length, A x, int xOffset, int xStride, A y, int yOffset, int yStride) {
    for (int i = 0; i < length; i++) {
      double x1 = get(x, xOffset + xStride + i);
      double x2 = get(x, xOffset + 2 * xStride + i);
      set(y, yOffset + i, get(x, xOffset + i) - x2);
      set(y, yOffset + yStride + i, x1 + x2);
      set(y, yOffset + 2 * yStride + i, x2 - x1);
      set(y, yOffset + 3 * yStride + i, x1 - get(x, xOffset + 3 * xStride + i));
    }
  }

  /** Like {@link #transformWinogradInput}, but the output transform, which gives two rows. */
  public void transformWinogradOutput(
      int length, A x, int xOffset, int xStride, A y, int yOffset, int yStride) {
    for (int i = 0; i < length; i++) {
      double x1 = get(x, xOffset + xStride + i);
      double x2 = get(x, xOffset + 2 * xStride + i);
      set(y, yOffset + i, get(x, xOffset + i) + x1 + x2);
      set(y, yOffset + yStride + i, x1 - x2 - get(x, xOffset + 3 * xStride + i));
    }
  }

  private void add(A array, int index, double value) {
    set(array, index, get(array, index) + value);
  }

  public static int roundUp(int count, int multiple) {
    return (count + multiple - 1) / multiple * multiple;
  }
}
