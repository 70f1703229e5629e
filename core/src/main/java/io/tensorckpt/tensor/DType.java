package io.tensorckpt.tensor;

import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * An element type. Its <em>unit</em> is the shortest sequence of elements that fills whole bytes:
 * one float32, two int4, or a block of 256 q4_k.
 */
public enum DType {
  BOOL(Kind.UNSIGNED, 1, 1),
  INT2(Kind.SIGNED, 4, 1),
  INT4(Kind.SIGNED, 2, 1),
  INT8(Kind.SIGNED, 1, 1),
  INT16(Kind.SIGNED, 1, 2),
  INT32(Kind.SIGNED, 1, 4),
  INT64(Kind.SIGNED, 1, 8),
  UINT2(Kind.UNSIGNED, 4, 1),
  UINT4(Kind.UNSIGNED, 2, 1),
  UINT8(Kind.UNSIGNED, 1, 1),
  UINT16(Kind.UNSIGNED, 1, 2),
  UINT32(Kind.UNSIGNED, 1, 4),
  UINT64(Kind.UNSIGNED, 1, 8),
  FLOAT4_E2M1FN(Kind.FLOAT, 2, 1),
  FLOAT8_E4M3FN(Kind.FLOAT, 1, 1),
  FLOAT8_E4M3FNUZ(Kind.FLOAT, 1, 1),
  FLOAT8_E5M2(Kind.FLOAT, 1, 1),
  FLOAT8_E5M2FNUZ(Kind.FLOAT, 1, 1),
  FLOAT8_E8M0FNU(Kind.FLOAT, 1, 1),
  FLOAT16(Kind.FLOAT, 1, 2),
  BFLOAT16(Kind.FLOAT, 1, 2),
  FLOAT32(Kind.FLOAT, 1, 4),
  FLOAT64(Kind.FLOAT, 1, 8),
  COMPLEX32(Kind.COMPLEX, 1, 4),
  COMPLEX64(Kind.COMPLEX, 1, 8),
  COMPLEX128(Kind.COMPLEX, 1, 16),
  Q4_0(Kind.BLOCK, 32, 18),
  Q4_1(Kind.BLOCK, 32, 20),
  Q5_0(Kind.BLOCK, 32, 22),
  Q5_1(Kind.BLOCK, 32, 24),
  Q8_0(Kind.BLOCK, 32, 34),
  Q8_1(Kind.BLOCK, 32, 36),
  Q1_0(Kind.BLOCK, 128, 18),
  Q2_0(Kind.BLOCK, 64, 18),
  Q2_K(Kind.BLOCK, 256, 84),
  Q3_K(Kind.BLOCK, 256, 110),
  Q4_K(Kind.BLOCK, 256, 144),
  Q5_K(Kind.BLOCK, 256, 176),
  Q6_K(Kind.BLOCK, 256, 210),
  Q8_K(Kind.BLOCK, 256, 292),
  IQ1_S(Kind.BLOCK, 256, 50),
  IQ1_M(Kind.BLOCK, 256, 56),
  IQ2_XXS(Kind.BLOCK, 256, 66),
  IQ2_XS(Kind.BLOCK, 256, 74),
  IQ2_S(Kind.BLOCK, 256, 82),
  IQ3_XXS(Kind.BLOCK, 256, 98),
  IQ3_S(Kind.BLOCK, 256, 110),
  IQ4_NL(Kind.BLOCK, 32, 18),
  IQ4_XS(Kind.BLOCK, 256, 136),
  TQ1_0(Kind.BLOCK, 256, 54),
  TQ2_0(Kind.BLOCK, 256, 66),
  MXFP4(Kind.BLOCK, 32, 17),
  NVFP4(Kind.BLOCK, 64, 36),
  PTQ1_0(Kind.BLOCK, 128, 28),
  /** Each element is a 4-byte length and that many bytes, so it has no fixed size. */
  STRING(Kind.STRING, 1, 0);

  public enum Kind {
    SIGNED,
    UNSIGNED,
    FLOAT,
    COMPLEX,
    BLOCK,
    STRING
  }

  private static final Map<String, DType> BY_LABEL =
      Arrays.stream(values()).collect(Collectors.toMap(DType::toString, Function.identity()));

  private static final Map<String, String> SHORT_LABELS =
      Map.of("bf16", "bfloat16", "fp16", "float16", "fp32", "float32", "fp64", "float64");

  private final String label = name().toLowerCase(Locale.ROOT);
  private final Kind kind;
  private final int unitElements;
  private final int unitBytes;

  DType(Kind kind, int unitElements, int unitBytes) {
    this.kind = kind;
    this.unitElements = unitElements;
    this.unitBytes = unitBytes;
  }

  public static Optional<DType> find(String label) {
    return Optional.ofNullable(BY_LABEL.get(SHORT_LABELS.getOrDefault(label, label)));
  }

  public static DType parse(String label) {
    return find(label)
        .orElseThrow(() ->
            new InvalidDataException(
                "unknown dtype '%s'; the dtypes are %s", label, Arrays.toString(values())));
  }

  public Kind kind() {
    return kind;
  }

  public int unitElements() {
    return unitElements;
  }

  public int unitBytes() {
    return unitBytes;
  }

  public boolean isInteger() {
    return kind == Kind.SIGNED || kind == Kind.UNSIGNED;
  }

  /** Whether this is a floating-point or a block-quantized type. */
  public boolean isFloating() {
    return kind == Kind.FLOAT || kind == Kind.BLOCK;
  }

  /** Whether float32 represents every value exactly. */
  public boolean fitsFloat() {
    return kind == Kind.BLOCK || this == FLOAT32 || isNarrow();
  }

  /** Whether this is a real number type of 16 bits or fewer. */
  public boolean isNarrow() {
    return (isInteger() || kind == Kind.FLOAT) && unitBytes <= 2;
  }

  /**
   * Returns the type of a complex type's real and imaginary parts, or this type if it is not
   * complex.
   */
  public DType getComponentType() {
    return switch (this) {
      case COMPLEX32 -> FLOAT16;
      case COMPLEX64 -> FLOAT32;
      case COMPLEX128 -> FLOAT64;
      default -> this;
    };
  }

  /** Returns the size in bytes of {@code elements} elements, rounded up to a whole unit. */
  public long byteCount(long elements) {
    long units = elements / unitElements + (elements % unitElements == 0 ? 0 : 1);
    if (unitBytes > 0 && units > Long.MAX_VALUE / unitBytes) {
      throw new InvalidDataException("a shape of %d %s elements is too large", elements, this);
    }
    return units * unitBytes;
  }

  @Override
  public String toString() {
    return label;
  }
}
