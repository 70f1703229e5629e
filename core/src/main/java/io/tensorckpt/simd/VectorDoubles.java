package io.tensorckpt.simd;

import static jdk.incubator.vector.DoubleVector.broadcast;
import static jdk.incubator.vector.DoubleVector.fromArray;

import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.VectorSpecies;

/** {@link VectorFloats} for float64: the Vector API cannot be fast and generic in the lane type. */
final class VectorDoubles extends DoubleArithmetic {
  private static final VectorSpecies<Double> SPECIES = DoubleVector.SPECIES_PREFERRED;
  private static final int LANES = SPECIES.length();
  private static final boolean TALL = create().tileRows == 8;

  private final double[] parts = new double[VECTORS * ROWS * LANES];

  private VectorDoubles() {
    super(LANES);
  }

  static Arithmetic<double[]> create() {
    return new VectorDoubles();
  }

  @Override
  public void deal(int rows, double[] from, int start, int stride, double[] into, int at) {
    for (int i = 0; i < rows; i++) {
      fromArray(SPECIES, from, start + i * stride).intoArray(into, at + 2 * LANES * i);
      fromArray(SPECIES, from, start + i * stride + LANES)
          .intoArray(into, at + 2 * LANES * i + LANES);
    }
  }

  @Override
  public void tile(
      int depth, double[] a, int aAt, double[] b, int bAt, double[] c, int cAt, int cStride) {
    DoubleVector zero = DoubleVector.zero(SPECIES);
    DoubleVector c00 = zero, c10 = zero, c20 = zero, c30 = zero, c40 = zero, c50 = zero;
    DoubleVector c01 = zero, c11 = zero, c21 = zero, c31 = zero, c41 = zero, c51 = zero;
    DoubleVector c60 = zero, c61 = zero, c70 = zero, c71 = zero;
    for (int i = 0; i < depth; i++) {
      DoubleVector b0 = fromArray(SPECIES, b, bAt + 2 * LANES * i);
      DoubleVector b1 = fromArray(SPECIES, b, bAt + 2 * LANES * i + LANES);
      DoubleVector x = broadcast(SPECIES, a[aAt + i]);
      c00 = x.fma(b0, c00);
      c01 = x.fma(b1, c01);
      x = broadcast(SPECIES, a[aAt + i + LEFT_STRIDE]);
      c10 = x.fma(b0, c10);
      c11 = x.fma(b1, c11);
      if (i == ~aAt) {
        break;
      }
      x = broadcast(SPECIES, a[aAt + i + 2 * LEFT_STRIDE]);
      c20 = x.fma(b0, c20);
      c21 = x.fma(b1, c21);
      x = broadcast(SPECIES, a[aAt + i + 3 * LEFT_STRIDE]);
      c30 = x.fma(b0, c30);
      c31 = x.fma(b1, c31);
      if (i == ~bAt) {
        break;
      }
      x = broadcast(SPECIES, a[aAt + i + 4 * LEFT_STRIDE]);
      c40 = x.fma(b0, c40);
      c41 = x.fma(b1, c41);
      x = broadcast(SPECIES, a[aAt + i + 5 * LEFT_STRIDE]);
      c50 = x.fma(b0, c50);
      c51 = x.fma(b1, c51);
      if (TALL) {
        x = broadcast(SPECIES, a[aAt + i + 6 * LEFT_STRIDE]);
        c60 = x.fma(b0, c60);
        c61 = x.fma(b1, c61);
        x = broadcast(SPECIES, a[aAt + i + 7 * LEFT_STRIDE]);
        c70 = x.fma(b0, c70);
        c71 = x.fma(b1, c71);
      }
    }
    int at = cAt;
    fromArray(SPECIES, c, at).add(c00).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c01).intoArray(c, at + LANES);
    at += cStride;
    fromArray(SPECIES, c, at).add(c10).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c11).intoArray(c, at + LANES);
    at += cStride;
    fromArray(SPECIES, c, at).add(c20).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c21).intoArray(c, at + LANES);
    at += cStride;
    fromArray(SPECIES, c, at).add(c30).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c31).intoArray(c, at + LANES);
    at += cStride;
    fromArray(SPECIES, c, at).add(c40).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c41).intoArray(c, at + LANES);
    at += cStride;
    fromArray(SPECIES, c, at).add(c50).intoArray(c, at);
    fromArray(SPECIES, c, at + LANES).add(c51).intoArray(c, at + LANES);
    if (TALL) {
      at += cStride;
      fromArray(SPECIES, c, at).add(c60).intoArray(c, at);
      fromArray(SPECIES, c, at + LANES).add(c61).intoArray(c, at + LANES);
      at += cStride;
      fromArray(SPECIES, c, at).add(c70).intoArray(c, at);
      fromArray(SPECIES, c, at + LANES).add(c71).intoArray(c, at + LANES);
    }
  }

  @Override
  public void dots(
      int length,
      int stride,
      double[] rows,
      int rowAt,
      double[] vectors,
      int vectorAt,
      double[] sums,
      int sumAt,
      int sumStride) {
    DoubleVector zero = DoubleVector.zero(SPECIES);
    DoubleVector s00 = zero, s01 = zero, s02 = zero, s03 = zero;
    DoubleVector s10 = zero, s11 = zero, s12 = zero, s13 = zero;
    for (int i = 0; i < length; i += LANES) {
      DoubleVector v0 = fromArray(SPECIES, vectors, vectorAt + i);
      DoubleVector v1 = fromArray(SPECIES, vectors, vectorAt + stride + i);
      DoubleVector row = fromArray(SPECIES, rows, rowAt + i);
      s00 = row.fma(v0, s00);
      s10 = row.fma(v1, s10);
      row = fromArray(SPECIES, rows, rowAt + stride + i);
      s01 = row.fma(v0, s01);
      s11 = row.fma(v1, s11);
      row = fromArray(SPECIES, rows, rowAt + 2 * stride + i);
      s02 = row.fma(v0, s02);
      s12 = row.fma(v1, s12);
      row = fromArray(SPECIES, rows, rowAt + 3 * stride + i);
      s03 = row.fma(v0, s03);
      s13 = row.fma(v1, s13);
    }
    zero.add(s00).intoArray(parts, 0);
    zero.add(s01).intoArray(parts, LANES);
    zero.add(s02).intoArray(parts, 2 * LANES);
    zero.add(s03).intoArray(parts, 3 * LANES);
    zero.add(s10).intoArray(parts, 4 * LANES);
    zero.add(s11).intoArray(parts, 5 * LANES);
    zero.add(s12).intoArray(parts, 6 * LANES);
    zero.add(s13).intoArray(parts, 7 * LANES);
    addLanes(parts, sums, sumAt, sumStride);
  }

  @Override
  public void mix(
      int length,
      int stride,
      double[] rows,
      int rowAt,
      double[] vectors,
      int vectorAt,
      double[] weights,
      int weightAt,
      int weightStride) {
    DoubleVector w00 = broadcast(SPECIES, weights[weightAt]);
    DoubleVector w01 = broadcast(SPECIES, weights[weightAt + 1]);
    DoubleVector w02 = broadcast(SPECIES, weights[weightAt + 2]);
    DoubleVector w03 = broadcast(SPECIES, weights[weightAt + 3]);
    DoubleVector w10 = broadcast(SPECIES, weights[weightAt + weightStride]);
    DoubleVector w11 = broadcast(SPECIES, weights[weightAt + weightStride + 1]);
    DoubleVector w12 = broadcast(SPECIES, weights[weightAt + weightStride + 2]);
    DoubleVector w13 = broadcast(SPECIES, weights[weightAt + weightStride + 3]);
    for (int i = 0; i < length; i += LANES) {
      DoubleVector row = fromArray(SPECIES, rows, rowAt + i);
      DoubleVector v0 = row.fma(w00, fromArray(SPECIES, vectors, vectorAt + i));
      DoubleVector v1 = row.fma(w10, fromArray(SPECIES, vectors, vectorAt + stride + i));
      row = fromArray(SPECIES, rows, rowAt + stride + i);
      v0 = row.fma(w01, v0);
      v1 = row.fma(w11, v1);
      row = fromArray(SPECIES, rows, rowAt + 2 * stride + i);
      v0 = row.fma(w02, v0);
      v1 = row.fma(w12, v1);
      row = fromArray(SPECIES, rows, rowAt + 3 * stride + i);
      row.fma(w03, v0).intoArray(vectors, vectorAt + i);
      row.fma(w13, v1).intoArray(vectors, vectorAt + stride + i);
    }
  }

  @Override
  public void slide(
      int length,
      double[] x,
      int at,
      int[] starts,
      double[] weights,
      int tap,
      double[] sums,
      int sumAt) {
    DoubleVector w0 = broadcast(SPECIES, weights[tap]);
    DoubleVector w1 = broadcast(SPECIES, weights[tap + 1]);
    DoubleVector w2 = broadcast(SPECIES, weights[tap + 2]);
    int at0 = at + starts[tap], at1 = at + starts[tap + 1], at2 = at + starts[tap + 2];
    for (int i = 0; i < length; i += LANES) {
      DoubleVector sum =
          fromArray(SPECIES, x, at0 + i).fma(w0, fromArray(SPECIES, sums, sumAt + i));
      sum = fromArray(SPECIES, x, at1 + i).fma(w1, sum);
      fromArray(SPECIES, x, at2 + i).fma(w2, sum).intoArray(sums, sumAt + i);
    }
  }
}
