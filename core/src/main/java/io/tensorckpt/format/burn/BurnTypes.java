package io.tensorckpt.format.burn;

import static java.util.Map.entry;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Locale;
import java.util.Map;

/** Burn's dtype tags. A variant with content is written here as {@code Bool(U32)}. */
final class BurnTypes {
  private static final String WIDE_BOOL = "Bool(U32)";

  private static final Map<String, DType> DTYPES =
      Map.ofEntries(
          entry("F64", DType.FLOAT64),
          entry("F32", DType.FLOAT32),
          entry("Flex32", DType.FLOAT32),
          entry("F16", DType.FLOAT16),
          entry("BF16", DType.BFLOAT16),
          entry("I64", DType.INT64),
          entry("I32", DType.INT32),
          entry("I16", DType.INT16),
          entry("I8", DType.INT8),
          entry("U64", DType.UINT64),
          entry("U32", DType.UINT32),
          entry("U16", DType.UINT16),
          entry("U8", DType.UINT8),
          entry("Bool", DType.BOOL),
          entry("Bool(Native)", DType.BOOL),
          entry("Bool(U8)", DType.BOOL),
          entry(WIDE_BOOL, DType.BOOL));

  private BurnTypes() {}

  static String formatVariant(String name, String content) {
    return name + "(" + content + ")";
  }

  /** Returns the tag of a Rust type such as {@code half::binary16::f16}. */
  static String toTag(String rustType) {
    return rustType.substring(rustType.lastIndexOf(':') + 1).toUpperCase(Locale.ROOT);
  }

  static DType parseDtype(String tag) {
    DType dtype = DTYPES.get(tag);
    if (dtype != null) {
      return dtype;
    }
    throw tag.startsWith("QFloat")
        ? InvalidDataException.unsupported("quantized tensors (QFloat) are unsupported")
        : InvalidDataException.unsupported("unsupported dtype '%.40s'", tag);
  }

  static void addTensor(
      HeaderContext context, String name, String tag, long[] dims, ByteSource stored) {
    DType dtype;
    Shape shape;
    try {
      dtype = parseDtype(tag);
      shape = Shape.of(dims);
      Tensor.checkLength(tag.equals(WIDE_BOOL) ? DType.UINT32 : dtype, shape, stored.length());
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
    context
        .output()
        .addTensor(
            name, dtype, shape, tag.equals(WIDE_BOOL) ? new Uint32BoolSource(stored) : stored);
  }
}
