package io.tensorckpt.simd;

import static jdk.incubator.vector.VectorOperators.D2F;
import static jdk.incubator.vector.VectorOperators.I2S;
import static jdk.incubator.vector.VectorOperators.LSHR;
import static jdk.incubator.vector.VectorOperators.MAX;

import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.LongVector;
import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * The vector loops of {@link EncodeBatch}. A loop to 16 bits reports 0 elements if there is a NaN.
 */
final class VectorEncoding {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Double> DOUBLES = DoubleVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Short> SHORTS = ShortVector.SPECIES_PREFERRED;

  private static final int EXPONENT = 0xFF << 23;
  private static final int FLOAT16_MIN_NORMAL = (127 - 14) << 23;
  private static final int FLOAT16_OVERFLOW = (127 + 16) << 23;

  /** All but the first 16 significant bits of a double. */
  private static final long STICKY_MASK = (1L << 37) - 1;

  static final NonInlinedCall<EncodeBatch> BFLOAT16 =
      new NonInlinedCall<>(VectorEncoding::encodeBfloat16);
  static final NonInlinedCall<EncodeBatch> FLOAT16 =
      new NonInlinedCall<>(VectorEncoding::encodeFloat16);
  static final NonInlinedCall<EncodeBatch> TO_NEAREST =
      new NonInlinedCall<>(batch -> narrowDoubles(0, batch));

  /**
   * Rounds to odd before a second rounding to 16 bits. It keeps so few bits that subnormals are
   * exact too.
   */
  static final NonInlinedCall<EncodeBatch> TO_ODD =
      new NonInlinedCall<>(batch -> narrowDoubles(STICKY_MASK, batch));

  private VectorEncoding() {}

  /**
   * ORs the bits of {@code stickyMask} into the next higher bit. Half of each store is zeros, which
   * the next overwrites: a second float species would make the JIT box other loops.
   */
  private static void narrowDoubles(long stickyMask, EncodeBatch batch) {
    double[] source = batch.doubles;
    float[] target = batch.floats;
    int bound = DOUBLES.loopBound(Math.min(batch.count, target.length - DOUBLES.length()));
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.sourceOffset; i < bound; i += DOUBLES.length()) {
      LongVector bits = DoubleVector.fromArray(DOUBLES, source, offset + i).reinterpretAsLongs();
      DoubleVector rounded =
          bits.and(stickyMask).add(stickyMask).or(bits).and(~stickyMask).reinterpretAsDoubles();
      ((FloatVector) rounded.convertShape(D2F, FLOATS, 0)).intoArray(target, i);
    }
  }

  private static void encodeBfloat16(EncodeBatch batch) {
    float[] source = batch.floats;
    short[] target = batch.codes;
    int offset = batch.sourceOffset;
    int bound = FLOATS.loopBound(batch.count);
    IntVector zero = IntVector.zero(IntVector.SPECIES_PREFERRED);
    IntVector largest = zero;
    for (int i = 0; i < bound; i += FLOATS.length()) {
      IntVector bits = FloatVector.fromArray(FLOATS, source, offset + i).reinterpretAsInts();
      largest = bits.and(Integer.MAX_VALUE).max(largest);
      storeAsShorts(
          bits.add(0x7FFF).add(bits.lanewise(LSHR, 16).and(1)).lanewise(LSHR, 16), target, i);
    }
    batch.vectorCount = zero.max(largest).reduceLanes(MAX) <= EXPONENT ? bound : 0;
  }

  /** Uses the algorithm of {@link SmallFloat#encode}. */
  private static void encodeFloat16(EncodeBatch batch) {
    float[] source = batch.floats;
    short[] target = batch.codes;
    int offset = batch.sourceOffset;
    int bound = FLOATS.loopBound(batch.count);
    IntVector zero = IntVector.zero(IntVector.SPECIES_PREFERRED);
    IntVector largest = zero;
    for (int i = 0; i < bound; i += FLOATS.length()) {
      IntVector bits = FloatVector.fromArray(FLOATS, source, offset + i).reinterpretAsInts();
      IntVector magnitude = bits.and(Integer.MAX_VALUE);
      largest = magnitude.max(largest);
      IntVector capped = magnitude.min(FLOAT16_OVERFLOW);
      IntVector exponent = capped.and(EXPONENT).max(FLOAT16_MIN_NORMAL);
      IntVector addend = exponent.add(13 << 23);
      FloatVector sum = capped.reinterpretAsFloats().add(addend.reinterpretAsFloats());
      IntVector significand = sum.reinterpretAsInts().sub(addend);
      IntVector code = significand.add(exponent.sub(FLOAT16_MIN_NORMAL).lanewise(LSHR, 13));
      storeAsShorts(code.or(bits.lanewise(LSHR, 16).and(0x8000)), target, i);
    }
    batch.vectorCount = zero.max(largest).reduceLanes(MAX) <= EXPONENT ? bound : 0;
  }

  /** Also writes zeros after the codes, which the next call overwrites. */
  private static void storeAsShorts(IntVector codes, short[] target, int offset) {
    ((ShortVector) codes.convertShape(I2S, SHORTS, 0)).intoArray(target, offset);
  }
}
