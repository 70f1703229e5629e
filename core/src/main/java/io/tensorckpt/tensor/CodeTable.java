package io.tensorckpt.tensor;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The value of every bit pattern of a narrow dtype. The tables are shared and must not be modified.
 */
public final class CodeTable {
  private static final Map<DType, float[]> TABLES = new ConcurrentHashMap<>();

  private CodeTable() {}

  public static float[] of(DType dtype) {
    return TABLES.computeIfAbsent(dtype, CodeTable::buildTable);
  }

  private static float[] buildTable(DType dtype) {
    int bits = 8 * dtype.unitBytes() / dtype.unitElements();
    float[] table = new float[1 << bits];
    SmallFloat layout = dtype.isInteger() || dtype == DType.BFLOAT16 ? null : SmallFloat.of(dtype);
    for (int code = 0; code < table.length; code++) {
      if (layout != null) {
        table[code] = layout.decode(code);
      } else if (dtype == DType.BFLOAT16) {
        table[code] = Float.intBitsToFloat(code << 16);
      } else if (dtype.kind() == DType.Kind.SIGNED) {
        table[code] = (float) (code << -bits >> -bits);
      } else {
        table[code] = (float) (dtype == DType.BOOL ? Math.min(code, 1) : code);
      }
    }
    return table;
  }
}
