package io.tensorckpt.simd;

import static jdk.incubator.vector.VectorOperators.B2I;
import static jdk.incubator.vector.VectorOperators.F2D;
import static jdk.incubator.vector.VectorOperators.I2D;
import static jdk.incubator.vector.VectorOperators.I2F;
import static jdk.incubator.vector.VectorOperators.LSHL;
import static jdk.incubator.vector.VectorOperators.MAX;
import static jdk.incubator.vector.VectorOperators.S2I;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.SmallFloat;
import jdk.incubator.vector.ByteVector;
import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorSpecies;
import org.jspecify.annotations.Nullable;

/**
 * The vector loops of {@link DecodeBatch}. A loop over small floats reports 0 elements if there is
 * a NaN or an infinity.
 *
 * <p>The loops use only part of each loaded vector, so source arrays need {@link
 * SimdProvider#ARRAY_PADDING}.
 */
final class VectorDecoding {
  private static final VectorSpecies<Integer> INTS = IntVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Double> DOUBLES = DoubleVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Byte> BYTES = ByteVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Short> SHORTS = ShortVector.SPECIES_PREFERRED;

  private static final int FLOAT16_FIELDS = 0x7FFF << 13;
  private static final int FLOAT16_INFINITY = 0x7C00 << 13;

  static final NonInlinedCall<DecodeBatch> FLOATS_TO_DOUBLES =
      new NonInlinedCall<>(VectorDecoding::widenFloats);

  private static final NonInlinedCall<DecodeBatch> BFLOAT16 =
      new NonInlinedCall<>(VectorDecoding::decodeBfloat16);
  private static final NonInlinedCall<DecodeBatch> FLOAT16 =
      new NonInlinedCall<>(VectorDecoding::decodeFloat16);
  private static final NonInlinedCall<DecodeBatch> E4M3 =
      new NonInlinedCall<>(batch -> decodeFloat8(SmallFloat.FLOAT8_E4M3FN, 0x7F, batch));
  private static final NonInlinedCall<DecodeBatch> E5M2 =
      new NonInlinedCall<>(batch -> decodeFloat8(SmallFloat.FLOAT8_E5M2, 0x7C, batch));
  private static final NonInlinedCall<DecodeBatch> BOOL =
      new NonInlinedCall<>(batch -> decodeBytes(0xFF, 1, batch));
  private static final NonInlinedCall<DecodeBatch> INT8 =
      new NonInlinedCall<>(batch -> decodeBytes(-1, 0xFF, batch));
  private static final NonInlinedCall<DecodeBatch> UINT8 =
      new NonInlinedCall<>(batch -> decodeBytes(0xFF, 0xFF, batch));
  private static final NonInlinedCall<DecodeBatch> INT16 =
      new NonInlinedCall<>(batch -> decodeShorts(-1, batch));
  private static final NonInlinedCall<DecodeBatch> UINT16 =
      new NonInlinedCall<>(batch -> decodeShorts(0xFFFF, batch));
  private static final NonInlinedCall<DecodeBatch> INT32 =
      new NonInlinedCall<>(batch -> decodeInts(0, batch));
  private static final NonInlinedCall<DecodeBatch> UINT32 =
      new NonInlinedCall<>(batch -> decodeInts(Integer.MIN_VALUE, batch));

  private VectorDecoding() {}

  static @Nullable NonInlinedCall<DecodeBatch> findLoop(DType dtype) {
    return switch (dtype) {
      case BFLOAT16 -> BFLOAT16;
      case FLOAT16 -> FLOAT16;
      case FLOAT8_E4M3FN -> E4M3;
      case FLOAT8_E5M2 -> E5M2;
      case BOOL -> BOOL;
      case INT8 -> INT8;
      case UINT8 -> UINT8;
      case INT16 -> INT16;
      case UINT16 -> UINT16;
      case INT32 -> INT32;
      case UINT32 -> UINT32;
      default -> null;
    };
  }

  /**
   * Decodes finite small floats as the smaller of their normal and subnormal interpretations.
   * Neither needs a float32 subnormal, which some processors multiply slowly.
   *
   * @param fields exponent and mantissa, with the mantissa aligned to that of a float32
   * @param signs the sign in the top bit
   */
  private static FloatVector decodeSmallFloats(IntVector fields, IntVector signs, int bias) {
    IntVector normal = fields.add((127 - bias) << 23);
    FloatVector negatedMinNormal =
        FloatVector.broadcast(FLOATS, -Float.intBitsToFloat((128 - bias) << 23));
    FloatVector subnormal =
        normal.reinterpretAsFloats().fma(FloatVector.broadcast(FLOATS, 2f), negatedMinNormal);
    return normal
        .min(subnormal.reinterpretAsInts())
        .or(signs.and(Integer.MIN_VALUE))
        .reinterpretAsFloats();
  }

  static FloatVector toFloats(IntVector integers) {
    return (FloatVector) integers.convert(I2F, 0);
  }

  static IntVector loadAsInts(byte[] source, int offset) {
    return (IntVector) ByteVector.fromArray(BYTES, source, offset).convertShape(B2I, INTS, 0);
  }

  private static IntVector loadAsInts(short[] source, int offset) {
    return (IntVector) ShortVector.fromArray(SHORTS, source, offset).convertShape(S2I, INTS, 0);
  }

  private static void decodeBfloat16(DecodeBatch batch) {
    short[] source = batch.shorts;
    float[] target = batch.floats;
    int bound = INTS.loopBound(batch.count);
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.targetOffset; i < bound; i += INTS.length()) {
      loadAsInts(source, i).lanewise(LSHL, 16).reinterpretAsFloats().intoArray(target, offset + i);
    }
  }

  private static void decodeFloat16(DecodeBatch batch) {
    short[] source = batch.shorts;
    float[] target = batch.floats;
    int bound = INTS.loopBound(batch.count);
    int bias = SmallFloat.FLOAT16.bias;
    IntVector largest = IntVector.zero(INTS);
    for (int i = 0, offset = batch.targetOffset; i < bound; i += INTS.length()) {
      IntVector code = loadAsInts(source, i);
      IntVector fields = code.lanewise(LSHL, 13).and(FLOAT16_FIELDS);
      largest = fields.max(largest);
      decodeSmallFloats(fields, code, bias).intoArray(target, offset + i);
    }
    batch.vectorCount = largest.reduceLanes(MAX) < FLOAT16_INFINITY ? bound : 0;
  }

  private static void decodeFloat8(SmallFloat layout, int firstNotFinite, DecodeBatch batch) {
    byte[] source = batch.bytes;
    float[] target = batch.floats;
    int bound = INTS.loopBound(batch.count);
    int shift = 23 - layout.mantissaBits;
    int bias = layout.bias;
    IntVector largest = IntVector.zero(INTS);
    for (int i = 0, offset = batch.targetOffset; i < bound; i += INTS.length()) {
      IntVector code = loadAsInts(source, i);
      IntVector magnitude = code.and(0x7F);
      largest = magnitude.max(largest);
      decodeSmallFloats(magnitude.lanewise(LSHL, shift), code, bias).intoArray(target, offset + i);
    }
    batch.vectorCount = largest.reduceLanes(MAX) < firstNotFinite ? bound : 0;
  }

  private static void decodeBytes(int mask, int largest, DecodeBatch batch) {
    byte[] source = batch.bytes;
    float[] target = batch.floats;
    int bound = INTS.loopBound(batch.count);
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.targetOffset; i < bound; i += INTS.length()) {
      toFloats(loadAsInts(source, i).and(mask).min(largest)).intoArray(target, offset + i);
    }
  }

  private static void decodeShorts(int mask, DecodeBatch batch) {
    short[] source = batch.shorts;
    float[] target = batch.floats;
    int bound = INTS.loopBound(batch.count);
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.targetOffset; i < bound; i += INTS.length()) {
      toFloats(loadAsInts(source, i).and(mask)).intoArray(target, offset + i);
    }
  }

  /**
   * {@code bias} shifts unsigned values into the signed range, and is subtracted after the
   * conversion.
   */
  private static void decodeInts(int bias, DecodeBatch batch) {
    int[] source = batch.ints;
    double[] target = batch.doubles;
    int bound = DOUBLES.loopBound(batch.count);
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.targetOffset; i < bound; i += DOUBLES.length()) {
      IntVector signed = IntVector.fromArray(INTS, source, i).add(bias);
      ((DoubleVector) signed.convertShape(I2D, DOUBLES, 0)).sub(bias).intoArray(target, offset + i);
    }
  }

  private static void widenFloats(DecodeBatch batch) {
    float[] source = batch.floats;
    double[] target = batch.doubles;
    int bound = DOUBLES.loopBound(batch.count);
    batch.vectorCount = bound;
    for (int i = 0, offset = batch.targetOffset; i < bound; i += DOUBLES.length()) {
      loadAsDoubles(source, i).intoArray(target, offset + i);
    }
  }

  static DoubleVector loadAsDoubles(float[] source, int offset) {
    return (DoubleVector)
        FloatVector.fromArray(FLOATS, source, offset).convertShape(F2D, DOUBLES, 0);
  }
}
