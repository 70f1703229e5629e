package io.tensorckpt.format.pickle;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.ByteSwap;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A NumPy element type.
 *
 * @param unicode for strings, whether they are UTF-32 instead of bytes
 */
public record NumpyType(DType dtype, int itemBytes, boolean bigEndian, boolean unicode) {
  private static final Pattern DESCR = Pattern.compile("([<>|=]?)([biufcSU])(\\d{1,8})");

  /** Parses a type descriptor such as {@code <f4}. */
  public static NumpyType parse(String descr) {
    Matcher parts = DESCR.matcher(descr);
    if (!parts.matches()) {
      throw unsupported(descr);
    }
    int size = Integer.parseInt(parts.group(3));
    String name =
        switch (parts.group(2)) {
          case "b" -> size == 1 ? "bool" : "";
          case "i" -> "int" + size * Byte.SIZE;
          case "u" -> "uint" + size * Byte.SIZE;
          case "f" -> "float" + size * Byte.SIZE;
          case "c" -> "complex" + size * Byte.SIZE;
          default -> "string";
        };
    DType dtype = DType.find(name).orElseThrow(() -> unsupported(descr));
    boolean unicode = parts.group(2).equals("U");
    return new NumpyType(
        dtype, unicode ? size * Integer.BYTES : size, parts.group(1).equals(">"), unicode);
  }

  static InvalidDataException unsupported(String descr) {
    return InvalidDataException.unsupported(
        "the NumPy dtype '%.80s' is unsupported: records, dates and raw items are not tensors",
        descr);
  }

  public long computeByteCount(Shape shape) {
    return Shape.of(shape.numel(), itemBytes).numel();
  }

  /**
   * Describes an array over {@code stored}. String data is read here to compute its decoded length.
   */
  public UnnamedTensor createTensor(
      ReadSession session, ByteSource stored, Shape shape, long[] strides) throws IOException {
    int width = unicode ? Integer.BYTES : Math.max(1, dtype.getComponentType().unitBytes());
    ByteSource items =
        StridedSource.of(ByteSwap.of(stored, bigEndian ? width : 1), itemBytes, 0, shape, strides);
    return new UnnamedTensor(
        dtype,
        shape,
        dtype == DType.STRING
            ? new PaddedStringCodec(itemBytes, unicode, shape.numel()).createSource(session, items)
            : items);
  }

  public static long[] computeStrides(Shape shape, boolean fortranOrder) {
    long[] strides = shape.strides();
    for (int axis = 0; fortranOrder && axis < strides.length; axis++) {
      strides[axis] = axis == 0 ? 1 : strides[axis - 1] * shape.dim(axis - 1);
    }
    return strides;
  }
}
