package io.tensorckpt.analysis;

import io.tensorckpt.tensor.SmallFloat;
import java.util.Locale;

/** A round-to-nearest quantization scheme whose error can be simulated. */
public enum Quantizer {
  INT8(Integer.MAX_VALUE),
  INT4(128),
  FP8(Integer.MAX_VALUE),
  /** As in bitsandbytes, without double quantization. Its groups continue across rows. */
  NF4(64),
  /** As in the OCP Microscaling specification. */
  MXFP4(32),
  /** With e4m3 group scales, and one float32 scale for the tensor. */
  NVFP4(16),
  Q8_0(32),
  Q4_0(32);

  private static final float MAX_E4M3 = 448;
  private static final float MIN_E4M3 = 0x1p-9f;
  private static final float MAX_E2M1 = 6;
  private static final int EXPONENT_MASK = 0x7F80_0000;

  /** The sum of this and a small value has no fraction bits, so the addition rounds. */
  private static final float ROUNDING_ADDEND = 0x1.8p23f;

  /** The elements that share a scale. The last group of a row may be shorter. */
  final int groupLength;

  Quantizer(int groupLength) {
    this.groupLength = groupLength;
  }

  /**
   * Quantizes and dequantizes the group from {@code from} to {@code to}, exclusive.
   *
   * @param output receives the results at the indices of their inputs
   * @param tensorMax the largest magnitude in the tensor
   */
  void roundGroup(float[] values, float[] output, int from, int to, float tensorMax) {
    float max = findMaxMagnitude(values, from, to);
    switch (this) {
      case INT8 -> roundToIntegers(values, output, from, to, max / 127, max / 127, 127);
      case INT4 -> roundToIntegers(values, output, from, to, max / 7, max / 7, 7);
      case Q8_0 ->
          roundToIntegers(
              values, output, from, to, max / 127, roundScale(max / 127, SmallFloat.FLOAT16), 127);
      case Q4_0 -> {
        float scale = findExtreme(values, from, max) / -8;
        roundToIntegers(values, output, from, to, scale, roundScale(scale, SmallFloat.FLOAT16), 7);
      }
      case FP8 ->
          roundToFloats(
              values, output, from, to, max / MAX_E4M3, SmallFloat.FLOAT8_E4M3FN, MAX_E4M3);
      case MXFP4 -> {
        float scale = Math.scalb(1f, Math.max(-127, Math.getExponent(max) - 2));
        roundToFloats(values, output, from, to, scale, SmallFloat.FLOAT4_E2M1FN, MAX_E2M1);
      }
      case NVFP4 -> {
        float tensorScale = tensorMax / (MAX_E4M3 * MAX_E2M1);
        float groupScale = Math.max(MIN_E4M3, Math.min(MAX_E4M3, max / MAX_E2M1 / tensorScale));
        float scale = roundScale(groupScale, SmallFloat.FLOAT8_E4M3FN) * tensorScale;
        roundToFloats(values, output, from, to, scale, SmallFloat.FLOAT4_E2M1FN, MAX_E2M1);
      }
      case NF4 -> NormalFloat.round(values, output, from, to, max);
    }
  }

  private static float findMaxMagnitude(float[] values, int from, int to) {
    int bits = 0;
    for (int i = from; i < to; i++) {
      bits = Math.max(bits, Float.floatToRawIntBits(values[i]) & Integer.MAX_VALUE);
    }
    return Float.intBitsToFloat(bits);
  }

  /** Returns the first value from index {@code from} that has this {@code magnitude}. */
  private static float findExtreme(float[] values, int from, float magnitude) {
    int index = from;
    while (Math.abs(values[index]) < magnitude) {
      index++;
    }
    return values[index];
  }

  private static float roundScale(float scale, SmallFloat type) {
    return type.decode(type.encode(scale));
  }

  private static void roundToIntegers(
      float[] values,
      float[] output,
      int from,
      int to,
      float scale,
      float storedScale,
      float maxCode) {
    float divisor = scale == 0 ? 1 : scale;
    for (int i = from; i < to; i++) {
      float code = (values[i] / divisor + ROUNDING_ADDEND) - ROUNDING_ADDEND;
      output[i] = Math.min(code, maxCode) * storedScale;
    }
  }

  private static void roundToFloats(
      float[] values,
      float[] output,
      int from,
      int to,
      float scale,
      SmallFloat type,
      float maxCode) {
    float divisor = scale > 0 ? scale : 1;
    int minNormalBits = Float.floatToRawIntBits(Math.scalb(1f, 1 - type.bias));
    float addendFactor = Math.scalb(ROUNDING_ADDEND, -type.mantissaBits);
    for (int i = from; i < to; i++) {
      float scaled = values[i] / divisor;
      int exponentBits = Math.max(Float.floatToRawIntBits(scaled) & EXPONENT_MASK, minNormalBits);
      float addend = Float.intBitsToFloat(exponentBits) * addendFactor;
      output[i] = Math.max(-maxCode, Math.min(maxCode, (scaled + addend) - addend)) * divisor;
    }
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
