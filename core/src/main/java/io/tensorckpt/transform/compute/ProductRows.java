package io.tensorckpt.transform.compute;

import io.tensorckpt.kernel.Values;
import java.util.Arrays;

/** Computes rows of {@code left * right}. The right factor is held in memory; the left streams. */
final class ProductRows {
  private final Values left;
  private final int rank;
  private final float[][] right;
  private final float[] leftRow;
  private final float[] product;

  ProductRows(Values left, Values rightValues, int rank, int columnCount) {
    this.left = left;
    this.rank = rank;
    // Zero rows pad it to a multiple of four. Each row is an array of its own, because the JIT
    // vectorizes a loop only if all its arrays take the same index.
    right = new float[(rank + 3) / 4 * 4][columnCount];
    for (int k = 0; k < rank; k++) {
      rightValues.read((long) k * columnCount, right[k], 0, columnCount);
    }
    leftRow = new float[right.length];
    product = new float[columnCount];
  }

  /** Returns a reused array whose columns in {@code [from, to)} hold those of {@code row}. */
  float[] computeRow(long row, int from, int to) {
    left.read(row * rank, leftRow, 0, rank);
    Arrays.fill(product, from, to, 0);
    for (int k = 0; k < rank; k += 4) {
      addFourRows(leftRow, right, k, product, from, to);
    }
    return product;
  }

  private static void addFourRows(
      float[] factors, float[][] rows, int k, float[] sums, int from, int to) {
    float[] a = rows[k];
    float[] b = rows[k + 1];
    float[] c = rows[k + 2];
    float[] d = rows[k + 3];
    float fa = factors[k];
    float fb = factors[k + 1];
    float fc = factors[k + 2];
    float fd = factors[k + 3];
    for (int i = from; i < to; i++) {
      sums[i] += (fa * a[i] + fb * b[i]) + (fc * c[i] + fd * d[i]);
    }
  }
}
