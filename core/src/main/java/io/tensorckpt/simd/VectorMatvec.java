package io.tensorckpt.simd;

import static jdk.incubator.vector.FloatVector.broadcast;
import static jdk.incubator.vector.FloatVector.fromArray;

import io.tensorckpt.tensor.Operand;
import java.nio.ByteBuffer;
import java.util.Arrays;
import jdk.incubator.vector.ByteVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * Multiplies a float32 matrix and a vector, in either order, reading the matrix in place. These
 * products are memory-bound, and copying the rows first would more than double their time.
 */
@SuppressWarnings("ByteBufferBackingArray") // A window's buffer wraps a whole array.
final class VectorMatvec {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Byte> BYTES = FLOATS.withLanes(byte.class);
  private static final int LANES = FLOATS.length();
  private static final int ROWS = 4;

  /** The columns summed in float32 before the sum moves to float64. */
  private static final int BATCH_SIZE = 4096;

  private final Operand.Window window;
  private final long start;
  private final int rows;
  private final int columns;
  private final float[] laneSums = new float[ROWS * LANES];

  /** The current rows, from the buffer's position. */
  private ByteBuffer band = ByteBuffer.allocate(0);

  /** The matrix begins at element {@code start} of {@code window}. */
  private VectorMatvec(Operand.Window window, long start, int rows, int columns) {
    this.window = window;
    this.start = start;
    this.rows = rows;
    this.columns = columns;
  }

  static float[] multiply(
      Operand.Window window,
      long start,
      int rows,
      int columns,
      float[] vector,
      boolean isMatrixOnLeft) {
    VectorMatvec matrix = new VectorMatvec(window, start, rows, columns);
    return isMatrixOnLeft
        ? matrix.multiplyMatrixVector(vector)
        : matrix.multiplyVectorMatrix(vector);
  }

  private float[] multiplyMatrixVector(float[] vector) {
    int bound = FLOATS.loopBound(columns);
    float[] result = new float[rows];
    double[] sums = new double[ROWS];
    Runnable dotProductLoop =
        () -> {
          for (int from = 0; from < bound; from += BATCH_SIZE) {
            addDotProducts(from, Math.min(from + BATCH_SIZE, bound), vector, sums);
          }
        };
    for (int firstRow = 0; firstRow < rows; firstRow += ROWS) {
      int height = fetchBand(firstRow);
      Arrays.fill(sums, 0);
      if (height == ROWS) {
        Arithmetic.NON_INLINED.run(dotProductLoop);
      }
      for (int row = 0; row < height; row++) {
        for (int column = height == ROWS ? bound : 0; column < columns; column++) {
          sums[row] += getElement(row, column) * vector[column];
        }
        result[firstRow + row] = (float) sums[row];
      }
    }
    return result;
  }

  private float[] multiplyVectorMatrix(float[] vector) {
    int bound = FLOATS.loopBound(columns);
    float[] sums = new float[columns];
    for (int firstRow = 0; firstRow < rows; firstRow += ROWS) {
      int bandStart = firstRow;
      int height = fetchBand(firstRow);
      if (height == ROWS) {
        Arithmetic.NON_INLINED.run(() -> addWeightedRows(bandStart, bound, vector, sums));
      }
      for (int row = 0; row < height; row++) {
        for (int column = height == ROWS ? bound : 0; column < columns; column++) {
          sums[column] += getElement(row, column) * vector[firstRow + row];
        }
      }
    }
    return sums;
  }

  /** Fetches the band that starts at {@code firstRow}, and returns its row count. */
  private int fetchBand(int firstRow) {
    int height = Math.min(ROWS, rows - firstRow);
    band =
        window.fetch(
            (start + (long) firstRow * columns) * Float.BYTES, height * columns * Float.BYTES);
    return height;
  }

  private void addDotProducts(int from, int to, float[] vector, double[] sums) {
    byte[] bytes = band.array();
    int offset = band.position();
    int stride = columns * Float.BYTES;
    FloatVector zero = FloatVector.zero(FLOATS);
    FloatVector s0 = zero, s1 = zero, s2 = zero, s3 = zero;
    for (int i = from; i < to; i += LANES) {
      FloatVector x = fromArray(FLOATS, vector, i);
      s0 = x.fma(loadFloats(bytes, offset + Float.BYTES * i), s0);
      s1 = x.fma(loadFloats(bytes, offset + stride + Float.BYTES * i), s1);
      s2 = x.fma(loadFloats(bytes, offset + 2 * stride + Float.BYTES * i), s2);
      s3 = x.fma(loadFloats(bytes, offset + 3 * stride + Float.BYTES * i), s3);
    }
    zero.add(s0).intoArray(laneSums, 0);
    zero.add(s1).intoArray(laneSums, LANES);
    zero.add(s2).intoArray(laneSums, 2 * LANES);
    zero.add(s3).intoArray(laneSums, 3 * LANES);
    for (int i = 0; i < laneSums.length; i++) {
      sums[i / LANES] += laneSums[i];
    }
  }

  private void addWeightedRows(int row, int to, float[] vector, float[] sums) {
    byte[] bytes = band.array();
    int offset = band.position();
    int stride = columns * Float.BYTES;
    FloatVector w0 = broadcast(FLOATS, vector[row]);
    FloatVector w1 = broadcast(FLOATS, vector[row + 1]);
    FloatVector w2 = broadcast(FLOATS, vector[row + 2]);
    FloatVector w3 = broadcast(FLOATS, vector[row + 3]);
    for (int i = 0; i < to; i += LANES) {
      FloatVector sum =
          w0.fma(loadFloats(bytes, offset + Float.BYTES * i), fromArray(FLOATS, sums, i));
      sum = w1.fma(loadFloats(bytes, offset + stride + Float.BYTES * i), sum);
      sum = w2.fma(loadFloats(bytes, offset + 2 * stride + Float.BYTES * i), sum);
      w3.fma(loadFloats(bytes, offset + 3 * stride + Float.BYTES * i), sum).intoArray(sums, i);
    }
  }

  private static FloatVector loadFloats(byte[] bytes, int offset) {
    return ByteVector.fromArray(BYTES, bytes, offset).reinterpretAsFloats();
  }

  private float getElement(int row, int column) {
    return band.getFloat(band.position() + (row * columns + column) * Float.BYTES);
  }
}
