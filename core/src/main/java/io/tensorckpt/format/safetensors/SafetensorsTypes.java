package io.tensorckpt.format.safetensors;

import static java.util.Map.entry;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Map;
import java.util.stream.Collectors;

/** The format's constants. */
final class SafetensorsTypes {
  static final String METADATA = "__metadata__";
  static final String DTYPE = "dtype";
  static final String SHAPE = "shape";
  static final String OFFSETS = "data_offsets";

  static final Map<String, DType> DTYPES =
      Map.ofEntries(
          entry("BOOL", DType.BOOL),
          entry("U8", DType.UINT8),
          entry("I8", DType.INT8),
          entry("U16", DType.UINT16),
          entry("I16", DType.INT16),
          entry("U32", DType.UINT32),
          entry("I32", DType.INT32),
          entry("U64", DType.UINT64),
          entry("I64", DType.INT64),
          entry("F16", DType.FLOAT16),
          entry("BF16", DType.BFLOAT16),
          entry("F32", DType.FLOAT32),
          entry("F64", DType.FLOAT64),
          entry("C64", DType.COMPLEX64),
          entry("F8_E4M3", DType.FLOAT8_E4M3FN),
          entry("F8_E5M2", DType.FLOAT8_E5M2),
          entry("F8_E8M0", DType.FLOAT8_E8M0FNU),
          entry("F8_E4M3FNUZ", DType.FLOAT8_E4M3FNUZ),
          entry("F8_E5M2FNUZ", DType.FLOAT8_E5M2FNUZ),
          entry("F4", DType.FLOAT4_E2M1FN));

  static final Map<DType, String> CODES =
      DTYPES.entrySet().stream().collect(Collectors.toMap(Map.Entry::getValue, Map.Entry::getKey));

  private SafetensorsTypes() {}

  static DType parseDtype(String code) {
    DType dtype = DTYPES.get(code);
    if (dtype == null) {
      throw InvalidDataException.unsupported("unsupported dtype '%.40s'", code);
    }
    return dtype;
  }
}
