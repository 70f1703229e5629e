package io.tensorckpt.format;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import org.jspecify.annotations.Nullable;

/** Maps a format's type codes, which start at 0, to dtypes. */
public final class TypeCodes {
  private final String formatName;
  private final String[] dtypeNames;

  /**
   * @param dtypeNames the dtype names in code order, separated by spaces, with "-" for a
   *     non-numeric type
   */
  public TypeCodes(String formatName, String dtypeNames) {
    this.formatName = formatName;
    this.dtypeNames = dtypeNames.split(" ", -1);
  }

  /** Returns null for a non-numeric type. Throws for an unknown code, which may denote weights. */
  public @Nullable DType find(long code) {
    if (code < 0 || code >= dtypeNames.length) {
      throw InvalidDataException.unsupported("%s's type %d is unsupported", formatName, code);
    }
    return DType.find(dtypeNames[(int) code]).orElse(null);
  }
}
