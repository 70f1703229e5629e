package io.tensorckpt.format.pickle;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.Map;

/** Parses torch's dtype names. One torch element is one storage unit of the dtype. */
public final class TorchType {
  private static final Map<String, DType> STORAGES =
      Map.ofEntries(
          Map.entry("Double", DType.FLOAT64),
          Map.entry("Float", DType.FLOAT32),
          Map.entry("Half", DType.FLOAT16),
          Map.entry("BFloat16", DType.BFLOAT16),
          Map.entry("Long", DType.INT64),
          Map.entry("Int", DType.INT32),
          Map.entry("Short", DType.INT16),
          Map.entry("Char", DType.INT8),
          Map.entry("Byte", DType.UINT8),
          Map.entry("Untyped", DType.UINT8),
          Map.entry("_Untyped", DType.UINT8),
          Map.entry("Bool", DType.BOOL),
          Map.entry("ComplexFloat", DType.COMPLEX64),
          Map.entry("ComplexDouble", DType.COMPLEX128),
          Map.entry("QInt8", DType.INT8),
          Map.entry("QUInt8", DType.UINT8),
          Map.entry("QInt32", DType.INT32),
          Map.entry("QUInt4x2", DType.UINT4),
          Map.entry("QUInt2x4", DType.UINT2));

  private TorchType() {}

  /** Parses a storage class such as {@code torch.FloatStorage}. */
  public static DType ofStorage(Object storageClass) {
    String name = PickleValues.cast(Global.class, storageClass, "a storage class").name();
    DType dtype = STORAGES.get(name.replace("Storage", ""));
    if (dtype == null) {
      throw InvalidDataException.unsupported("the storage class %s is unsupported", storageClass);
    }
    return dtype;
  }

  /**
   * Parses a name such as {@code torch.float32}. Rejects torch's padded sub-byte types, such as
   * uint4.
   */
  public static DType of(Object torchDtype) {
    String name = PickleValues.cast(Global.class, torchDtype, "a dtype").name();
    if (name.equals("float4_e2m1fn_x2")) {
      return DType.FLOAT4_E2M1FN;
    }
    return DType.find(name)
        .filter(dtype -> dtype.unitElements() == 1 && dtype != DType.STRING)
        .orElseThrow(
            () -> InvalidDataException.unsupported("the dtype %s is unsupported", torchDtype));
  }

  /**
   * Converts a shape in torch elements, which may each pack several values, to a shape in values.
   */
  public static Shape unpackShape(DType dtype, Shape shape) {
    if (dtype.unitElements() == 1) {
      return shape;
    }
    long[] dims = shape.rank() == 0 ? new long[] {1} : shape.dims();
    dims[dims.length - 1] = Shape.of(dims[dims.length - 1], dtype.unitElements()).numel();
    return Shape.of(dims);
  }
}
