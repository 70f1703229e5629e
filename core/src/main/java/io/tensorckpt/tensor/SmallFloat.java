package io.tensorckpt.tensor;

/** The bit layouts of float16 and of the 8-bit and 4-bit floating types. */
public enum SmallFloat {
  FLOAT16(5, 10, 15),
  FLOAT8_E5M2(5, 2, 15),
  FLOAT8_E5M2FNUZ(5, 2, 16),
  FLOAT8_E4M3FN(4, 3, 7),
  FLOAT8_E4M3FNUZ(4, 3, 8),
  FLOAT8_E8M0FNU(8, 0, 127),
  FLOAT4_E2M1FN(2, 1, 1);

  private static final int FLOAT_MANTISSA_BITS = 23;

  private final int exponentBits;
  public final int mantissaBits;
  public final int bias;

  SmallFloat(int exponentBits, int mantissaBits, int bias) {
    this.exponentBits = exponentBits;
    this.mantissaBits = mantissaBits;
    this.bias = bias;
  }

  public static SmallFloat of(DType dtype) {
    return valueOf(dtype.name());
  }

  public float decode(int code) {
    int signBit = 1 << (exponentBits + mantissaBits);
    int magnitude = code & (signBit - 1);
    int exponent = magnitude >> mantissaBits;
    int mantissa = magnitude & ((1 << mantissaBits) - 1);
    boolean topExponent = exponent == (1 << exponentBits) - 1;
    boolean nan =
        switch (this) {
          case FLOAT16, FLOAT8_E5M2 -> topExponent && mantissa != 0;
          case FLOAT8_E4M3FN, FLOAT8_E8M0FNU -> magnitude == signBit - 1;
          case FLOAT8_E4M3FNUZ, FLOAT8_E5M2FNUZ -> code == signBit;
          case FLOAT4_E2M1FN -> false;
        };
    float value;
    if (nan) {
      return Float.NaN;
    } else if (topExponent && (this == FLOAT16 || this == FLOAT8_E5M2)) {
      value = Float.POSITIVE_INFINITY;
    } else if (exponent == 0 && this != FLOAT8_E8M0FNU) {
      value = Math.scalb((float) mantissa, 1 - bias - mantissaBits);
    } else {
      value = Math.scalb((float) (mantissa | 1 << mantissaBits), exponent - bias - mantissaBits);
    }
    return (code & signBit) == 0 ? value : -value;
  }

  /** Returns the code of the nearest value, with ties to even. */
  public int encode(float value) {
    int signBit = 1 << (exponentBits + mantissaBits);
    int bits = Float.floatToRawIntBits(value);
    int sign = bits >> 31 & signBit;
    int infinity = signBit - (1 << mantissaBits);
    if (this == FLOAT8_E8M0FNU) {
      return value >= 0 ? Math.min(encodePowerOfTwo(Math.abs(value)), signBit - 1) : signBit - 1;
    }
    int magnitude = encodeMagnitude(bits & Integer.MAX_VALUE);
    return switch (this) {
      case FLOAT8_E4M3FN -> sign | Math.min(magnitude, signBit - 1);
      case FLOAT8_E4M3FNUZ, FLOAT8_E5M2FNUZ ->
          magnitude >= signBit ? signBit : magnitude == 0 ? 0 : sign | magnitude;
      case FLOAT4_E2M1FN -> {
        if (!Float.isFinite(value)) {
          throw InvalidDataException.outOfRange(value, DType.FLOAT4_E2M1FN);
        }
        yield sign | Math.min(magnitude, signBit - 1);
      }
      default ->
          sign
              | (Float.isNaN(value)
                  ? infinity | 1 << (mantissaBits - 1)
                  : Math.min(magnitude, infinity));
    };
  }

  /** Returns the code of a magnitude, which may exceed the largest finite code. */
  private int encodeMagnitude(int floatBits) {
    int dropped = FLOAT_MANTISSA_BITS - mantissaBits;
    int minNormal = (128 - bias) << FLOAT_MANTISSA_BITS;
    int capped = Math.min(floatBits, minNormal + (1 << (exponentBits + FLOAT_MANTISSA_BITS)));
    int exponent = Math.max(capped & -(1 << FLOAT_MANTISSA_BITS), minNormal);
    // Adding a power of two with this type's ulp makes the processor do the rounding.
    int addend = exponent + (dropped << FLOAT_MANTISSA_BITS);
    float sum = Float.intBitsToFloat(capped) + Float.intBitsToFloat(addend);
    return Float.floatToRawIntBits(sum) - addend + ((exponent - minNormal) >> dropped);
  }

  private static int encodePowerOfTwo(float value) {
    int half = 1 << (FLOAT_MANTISSA_BITS - 1);
    return value < 0x1.8p-127f ? 0 : (Float.floatToRawIntBits(value) + half) >> FLOAT_MANTISSA_BITS;
  }
}
