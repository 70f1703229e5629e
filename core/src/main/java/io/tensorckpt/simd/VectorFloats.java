package io.tensorckpt.simd;

import static jdk.incubator.vector.FloatVector.broadcast;
import static jdk.incubator.vector.FloatVector.fromArray;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * The vector loops of {@link Arithmetic}, unrolled so that the JIT keeps accumulators in registers.
 * The JIT infers the class of a loaded or loop-carried receiver from a profile that all species
 * share, and boxes if that has seen two. {@code zero.add(sum)} and {@link #castToSpecies} before a
 * store avoid this.
 */
final class VectorFloats extends FloatArithmetic {
  private static final VectorSpecies<Float> SPECIES = FloatVector.SPECIES_PREFERRED;
  private static final int LANES = SPECIES.length();
  private static final boolean HAS_EIGHT_ROWS = create().tileRows == 8;

  private final float[] laneSums = new float[VECTORS * ROWS * LANES];

  private VectorFloats() {
    super(LANES);
  }

  static Arithmetic<float[]> create() {
    return new VectorFloats();
  }

  @Override
  public void packPanel(
      int rows, float[] source, int start, int stride, float[] target, int offset) {
    for (int i = 0; i < rows; i++) {
      castToSpecies(fromArray(SPECIES, source, start + i * stride))
          .intoArray(target, offset + 2 * LANES * i);
      castToSpecies(fromArray(SPECIES, source, start + i * stride + LANES))
          .intoArray(target, offset + 2 * LANES * i + LANES);
    }
  }

  private static FloatVector castToSpecies(FloatVector vector) {
    return (FloatVector) SPECIES.vectorType().cast(vector);
  }

  @Override
  public void multiplyTile(
      int depth,
      float[] a,
      int aOffset,
      float[] b,
      int bOffset,
      float[] c,
      int cOffset,
      int cStride) {
    FloatVector zero = FloatVector.zero(SPECIES);
    FloatVector c00 = zero, c10 = zero, c20 = zero, c30 = zero, c40 = zero, c50 = zero;
    FloatVector c01 = zero, c11 = zero, c21 = zero, c31 = zero, c41 = zero, c51 = zero;
    FloatVector c60 = zero, c61 = zero, c70 = zero, c71 = zero;
    // The JIT schedules a basic block's loads first, which would spill the accumulators. The breaks
    // are never taken, but the JIT cannot prove that, and they split the block in three.
    for (int i = 0; i < depth; i++) {
      FloatVector b0 = fromArray(SPECIES, b, bOffset + 2 * LANES * i);
      FloatVector b1 = fromArray(SPECIES, b, bOffset + 2 * LANES * i + LANES);
      FloatVector x = broadcast(SPECIES, a[aOffset + i]);
      c00 = x.fma(b0, c00);
      c01 = x.fma(b1, c01);
      x = broadcast(SPECIES, a[aOffset + i + LEFT_STRIDE]);
      c10 = x.fma(b0, c10);
      c11 = x.fma(b1, c11);
      if (i == ~aOffset) {
        break;
      }
      x = broadcast(SPECIES, a[aOffset + i + 2 * LEFT_STRIDE]);
      c20 = x.fma(b0, c20);
      c21 = x.fma(b1, c21);
      x = broadcast(SPECIES, a[aOffset + i + 3 * LEFT_STRIDE]);
      c30 = x.fma(b0, c30);
      c31 = x.fma(b1, c31);
      if (i == ~bOffset) {
        break;
      }
      x = broadcast(SPECIES, a[aOffset + i + 4 * LEFT_STRIDE]);
      c40 = x.fma(b0, c40);
      c41 = x.fma(b1, c41);
      x = broadcast(SPECIES, a[aOffset + i + 5 * LEFT_STRIDE]);
      c50 = x.fma(b0, c50);
      c51 = x.fma(b1, c51);
      if (HAS_EIGHT_ROWS) {
        x = broadcast(SPECIES, a[aOffset + i + 6 * LEFT_STRIDE]);
        c60 = x.fma(b0, c60);
        c61 = x.fma(b1, c61);
        x = broadcast(SPECIES, a[aOffset + i + 7 * LEFT_STRIDE]);
        c70 = x.fma(b0, c70);
        c71 = x.fma(b1, c71);
      }
    }
    // A helper that the JIT chose not to inline would put these vectors on the heap.
    int offset = cOffset;
    fromArray(SPECIES, c, offset).add(c00).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c01).intoArray(c, offset + LANES);
    offset += cStride;
    fromArray(SPECIES, c, offset).add(c10).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c11).intoArray(c, offset + LANES);
    offset += cStride;
    fromArray(SPECIES, c, offset).add(c20).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c21).intoArray(c, offset + LANES);
    offset += cStride;
    fromArray(SPECIES, c, offset).add(c30).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c31).intoArray(c, offset + LANES);
    offset += cStride;
    fromArray(SPECIES, c, offset).add(c40).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c41).intoArray(c, offset + LANES);
    offset += cStride;
    fromArray(SPECIES, c, offset).add(c50).intoArray(c, offset);
    fromArray(SPECIES, c, offset + LANES).add(c51).intoArray(c, offset + LANES);
    if (HAS_EIGHT_ROWS) {
      offset += cStride;
      fromArray(SPECIES, c, offset).add(c60).intoArray(c, offset);
      fromArray(SPECIES, c, offset + LANES).add(c61).intoArray(c, offset + LANES);
      offset += cStride;
      fromArray(SPECIES, c, offset).add(c70).intoArray(c, offset);
      fromArray(SPECIES, c, offset + LANES).add(c71).intoArray(c, offset + LANES);
    }
  }

  @Override
  public void addDotProducts(
      int length,
      int stride,
      float[] rows,
      int rowOffset,
      float[] vectors,
      int vectorOffset,
      double[] sums,
      int sumOffset,
      int sumStride) {
    FloatVector zero = FloatVector.zero(SPECIES);
    FloatVector s00 = zero, s01 = zero, s02 = zero, s03 = zero;
    FloatVector s10 = zero, s11 = zero, s12 = zero, s13 = zero;
    for (int i = 0; i < length; i += LANES) {
      FloatVector v0 = fromArray(SPECIES, vectors, vectorOffset + i);
      FloatVector v1 = fromArray(SPECIES, vectors, vectorOffset + stride + i);
      FloatVector row = fromArray(SPECIES, rows, rowOffset + i);
      s00 = row.fma(v0, s00);
      s10 = row.fma(v1, s10);
      row = fromArray(SPECIES, rows, rowOffset + stride + i);
      s01 = row.fma(v0, s01);
      s11 = row.fma(v1, s11);
      row = fromArray(SPECIES, rows, rowOffset + 2 * stride + i);
      s02 = row.fma(v0, s02);
      s12 = row.fma(v1, s12);
      row = fromArray(SPECIES, rows, rowOffset + 3 * stride + i);
      s03 = row.fma(v0, s03);
      s13 = row.fma(v1, s13);
    }
    zero.add(s00).intoArray(laneSums, 0);
    zero.add(s01).intoArray(laneSums, LANES);
    zero.add(s02).intoArray(laneSums, 2 * LANES);
    zero.add(s03).intoArray(laneSums, 3 * LANES);
    zero.add(s10).intoArray(laneSums, 4 * LANES);
    zero.add(s11).intoArray(laneSums, 5 * LANES);
    zero.add(s12).intoArray(laneSums, 6 * LANES);
    zero.add(s13).intoArray(laneSums, 7 * LANES);
    addLanes(laneSums, sums, sumOffset, sumStride);
  }

  @Override
  public void addWeightedRows(
      int length,
      int stride,
      float[] rows,
      int rowOffset,
      float[] vectors,
      int vectorOffset,
      double[] weights,
      int weightOffset,
      int weightStride) {
    FloatVector w00 = broadcast(SPECIES, (float) weights[weightOffset]);
    FloatVector w01 = broadcast(SPECIES, (float) weights[weightOffset + 1]);
    FloatVector w02 = broadcast(SPECIES, (float) weights[weightOffset + 2]);
    FloatVector w03 = broadcast(SPECIES, (float) weights[weightOffset + 3]);
    FloatVector w10 = broadcast(SPECIES, (float) weights[weightOffset + weightStride]);
    FloatVector w11 = broadcast(SPECIES, (float) weights[weightOffset + weightStride + 1]);
    FloatVector w12 = broadcast(SPECIES, (float) weights[weightOffset + weightStride + 2]);
    FloatVector w13 = broadcast(SPECIES, (float) weights[weightOffset + weightStride + 3]);
    for (int i = 0; i < length; i += LANES) {
      FloatVector row = fromArray(SPECIES, rows, rowOffset + i);
      FloatVector v0 = row.fma(w00, fromArray(SPECIES, vectors, vectorOffset + i));
      FloatVector v1 = row.fma(w10, fromArray(SPECIES, vectors, vectorOffset + stride + i));
      row = fromArray(SPECIES, rows, rowOffset + stride + i);
      v0 = row.fma(w01, v0);
      v1 = row.fma(w11, v1);
      row = fromArray(SPECIES, rows, rowOffset + 2 * stride + i);
      v0 = row.fma(w02, v0);
      v1 = row.fma(w12, v1);
      row = fromArray(SPECIES, rows, rowOffset + 3 * stride + i);
      row.fma(w03, v0).intoArray(vectors, vectorOffset + i);
      row.fma(w13, v1).intoArray(vectors, vectorOffset + stride + i);
    }
  }

  @Override
  public void convolveTaps(
      int length,
      float[] x,
      int offset,
      int[] starts,
      float[] weights,
      int tap,
      float[] sums,
      int sumOffset) {
    FloatVector w0 = broadcast(SPECIES, weights[tap]);
    FloatVector w1 = broadcast(SPECIES, weights[tap + 1]);
    FloatVector w2 = broadcast(SPECIES, weights[tap + 2]);
    int offset0 = offset + starts[tap],
        offset1 = offset + starts[tap + 1],
        offset2 = offset + starts[tap + 2];
    for (int i = 0; i < length; i += LANES) {
      FloatVector sum =
          fromArray(SPECIES, x, offset0 + i).fma(w0, fromArray(SPECIES, sums, sumOffset + i));
      sum = fromArray(SPECIES, x, offset1 + i).fma(w1, sum);
      fromArray(SPECIES, x, offset2 + i).fma(w2, sum).intoArray(sums, sumOffset + i);
    }
  }

  @Override
  public void multiplyRow(
      int depth,
      float[] a,
      int aOffset,
      float[] b,
      int bOffset,
      int panelStride,
      float[] c,
      int cOffset) {
    FloatVector zero = FloatVector.zero(SPECIES);
    FloatVector c0 = zero, c1 = zero, c2 = zero, c3 = zero;
    FloatVector c4 = zero, c5 = zero, c6 = zero, c7 = zero;
    int b1 = bOffset + panelStride, b2 = b1 + panelStride, b3 = b2 + panelStride;
    for (int i = 0; i < depth; i++) {
      FloatVector x = broadcast(SPECIES, a[aOffset + i]);
      c0 = x.fma(fromArray(SPECIES, b, bOffset + 2 * LANES * i), c0);
      c1 = x.fma(fromArray(SPECIES, b, bOffset + 2 * LANES * i + LANES), c1);
      c2 = x.fma(fromArray(SPECIES, b, b1 + 2 * LANES * i), c2);
      c3 = x.fma(fromArray(SPECIES, b, b1 + 2 * LANES * i + LANES), c3);
      c4 = x.fma(fromArray(SPECIES, b, b2 + 2 * LANES * i), c4);
      c5 = x.fma(fromArray(SPECIES, b, b2 + 2 * LANES * i + LANES), c5);
      c6 = x.fma(fromArray(SPECIES, b, b3 + 2 * LANES * i), c6);
      c7 = x.fma(fromArray(SPECIES, b, b3 + 2 * LANES * i + LANES), c7);
    }
    fromArray(SPECIES, c, cOffset).add(c0).intoArray(c, cOffset);
    fromArray(SPECIES, c, cOffset + LANES).add(c1).intoArray(c, cOffset + LANES);
    fromArray(SPECIES, c, cOffset + 2 * LANES).add(c2).intoArray(c, cOffset + 2 * LANES);
    fromArray(SPECIES, c, cOffset + 3 * LANES).add(c3).intoArray(c, cOffset + 3 * LANES);
    fromArray(SPECIES, c, cOffset + 4 * LANES).add(c4).intoArray(c, cOffset + 4 * LANES);
    fromArray(SPECIES, c, cOffset + 5 * LANES).add(c5).intoArray(c, cOffset + 5 * LANES);
    fromArray(SPECIES, c, cOffset + 6 * LANES).add(c6).intoArray(c, cOffset + 6 * LANES);
    fromArray(SPECIES, c, cOffset + 7 * LANES).add(c7).intoArray(c, cOffset + 7 * LANES);
  }

  @Override
  public void transformWinogradInput(
      int length, float[] x, int xOffset, int xStride, float[] y, int yOffset, int yStride) {
    for (int i = 0; i < length; i += LANES) {
      FloatVector x1 = fromArray(SPECIES, x, xOffset + xStride + i);
      FloatVector x2 = fromArray(SPECIES, x, xOffset + 2 * xStride + i);
      fromArray(SPECIES, x, xOffset + i).sub(x2).intoArray(y, yOffset + i);
      x1.add(x2).intoArray(y, yOffset + yStride + i);
      x2.sub(x1).intoArray(y, yOffset + 2 * yStride + i);
      x1.sub(fromArray(SPECIES, x, xOffset + 3 * xStride + i))
          .intoArray(y, yOffset + 3 * yStride + i);
    }
  }

  @Override
  public void transformWinogradOutput(
      int length, float[] x, int xOffset, int xStride, float[] y, int yOffset, int yStride) {
    for (int i = 0; i < length; i += LANES) {
      FloatVector x1 = fromArray(SPECIES, x, xOffset + xStride + i);
      FloatVector x2 = fromArray(SPECIES, x, xOffset + 2 * xStride + i);
      fromArray(SPECIES, x, xOffset + i).add(x1).add(x2).intoArray(y, yOffset + i);
      x1.sub(x2)
          .sub(fromArray(SPECIES, x, xOffset + 3 * xStride + i))
          .intoArray(y, yOffset + yStride + i);
    }
  }
}
