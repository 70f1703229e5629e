package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.onnx.GraphTensor.ResolvedTensor;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A dense tensor, whose values are raw, in a typed field or in another file. */
final class TensorProto implements GraphTensor.Source {
  static final int DIMS = 1;
  static final int DATA_TYPE = 2;
  static final int SEGMENT = 3;
  static final int FLOAT_DATA = 4;
  static final int INT32_DATA = 5;
  static final int STRING_DATA = 6;
  static final int INT64_DATA = 7;
  static final int NAME = 8;
  static final int RAW_DATA = 9;
  static final int DOUBLE_DATA = 10;
  static final int UINT64_DATA = 11;
  static final int EXTERNAL_DATA = 13;
  static final int DATA_LOCATION = 14;

  private static final int EXTERNAL = 1;

  /** The dtypes in the order of their codes, which start at 1. */
  private static final List<DType> DTYPES =
      List.of(
          DType.FLOAT32,
          DType.UINT8,
          DType.INT8,
          DType.UINT16,
          DType.INT16,
          DType.INT32,
          DType.INT64,
          DType.STRING,
          DType.BOOL,
          DType.FLOAT16,
          DType.FLOAT64,
          DType.UINT32,
          DType.UINT64,
          DType.COMPLEX64,
          DType.COMPLEX128,
          DType.BFLOAT16,
          DType.FLOAT8_E4M3FN,
          DType.FLOAT8_E4M3FNUZ,
          DType.FLOAT8_E5M2,
          DType.FLOAT8_E5M2FNUZ,
          DType.UINT4,
          DType.INT4,
          DType.FLOAT4_E2M1FN,
          DType.FLOAT8_E8M0FNU,
          DType.UINT2,
          DType.INT2);

  private final List<Long> dims = new ArrayList<>();
  private final TypedFields typed;
  private ExternalData external = ExternalData.NONE;
  private String name = "";
  private long dataType;
  private boolean segmented;
  private boolean isExternal;
  private @Nullable ByteSource raw;

  private TensorProto(ProtobufCursor message) {
    this.typed = new TypedFields(message);
  }

  static TensorProto read(ProtobufCursor message) throws IOException {
    TensorProto tensor = new TensorProto(message);
    while (message.next()) {
      switch (message.getFieldNumber()) {
        case DIMS -> readDims(message, tensor.dims);
        case DATA_TYPE -> tensor.dataType = message.getVarint();
        case SEGMENT -> tensor.segmented = true;
        case NAME -> tensor.name = message.readString();
        case RAW_DATA -> tensor.raw = message.sliceValue();
        case EXTERNAL_DATA ->
            tensor.external = tensor.external.with(Property.read(message.openMessage()));
        case DATA_LOCATION -> tensor.isExternal = message.getVarint() == EXTERNAL;
        case FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, DOUBLE_DATA, UINT64_DATA ->
            tensor.typed.recordEntry(message);
        default -> {}
      }
    }
    return tensor;
  }

  static void readDims(ProtobufCursor message, List<Long> dims) throws IOException {
    message.forEachVarint(dim -> {
      dims.add(dim);
      Shape.checkRank(dims.size());
    });
  }

  static Shape toShape(List<Long> dims) {
    return Shape.of(dims.stream().mapToLong(Long::longValue).toArray());
  }

  String name() {
    return name;
  }

  @Override
  public void addReferencedFiles(HeaderContext context) throws IOException {
    if (isExternal) {
      external.addReferencedFile(context);
    }
  }

  @Override
  public ResolvedTensor resolve(HeaderContext context) throws IOException {
    if (segmented) {
      throw InvalidDataException.unsupported("tensors stored in segments are unsupported");
    }
    if (dataType < 1 || dataType > DTYPES.size()) {
      throw InvalidDataException.unsupported(
          "ONNX data type %d is unknown or unsupported", dataType);
    }
    DType dtype = DTYPES.get((int) dataType - 1);
    Shape shape = toShape(dims);
    if (isExternal) {
      return external.resolve(context, dtype, shape);
    }
    if (raw == null || raw.length() == 0 || dtype == DType.STRING) {
      ByteSource data = typed.getData(getTypedFieldNumber(dtype), dtype, shape);
      return new ResolvedTensor(dtype, shape, data, context.file());
    }
    Tensor.checkLength(dtype, shape, raw.length());
    return new ResolvedTensor(dtype, shape, raw, context.file());
  }

  private static int getTypedFieldNumber(DType dtype) {
    return switch (dtype) {
      case FLOAT32, COMPLEX64 -> FLOAT_DATA;
      case FLOAT64, COMPLEX128 -> DOUBLE_DATA;
      case INT64 -> INT64_DATA;
      case UINT32, UINT64 -> UINT64_DATA;
      case STRING -> STRING_DATA;
      default -> INT32_DATA;
    };
  }
}
