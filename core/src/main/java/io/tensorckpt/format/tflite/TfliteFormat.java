package io.tensorckpt.format.tflite;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.TypeCodes;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** A TensorFlow Lite model. Tensors without data are activations, and are omitted. */
public final class TfliteFormat extends FormatReader {
  private static final TypeCodes DTYPES =
      new TypeCodes(
          "TFLite",
          "float32 float16 int32 uint8 int64 - bool int16 complex64 int8 float64 complex128 uint64"
              + " - - uint32 uint16 int4 bfloat16");
  private static final int MAX_NAME_BYTES = 1 << 20;

  // The slots of the schema's tables.
  private static final int SUBGRAPHS = 2;
  private static final int BUFFERS = 4;
  private static final int TENSORS = 0;
  private static final int SHAPE = 0;
  private static final int TYPE = 1;
  private static final int BUFFER = 2;
  private static final int NAME = 3;
  private static final int QUANTIZATION = 4;
  private static final int SPARSITY = 6;
  private static final int EXTERNAL_BUFFER = 10;
  private static final int DATA = 0;
  private static final int OFFSET = 1;
  private static final int SIZE = 2;
  private static final int SCALES = 2;
  private static final int ZERO_POINTS = 3;
  private static final int DETAILS = 4;
  private static final int AXIS = 6;

  public TfliteFormat() {
    super("tflite", "tflite");
  }

  @Override
  public boolean mayHoldNonModelData() {
    return true;
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return context.readHeadText().startsWith("TFL3", 4);
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    FlatTable model = FlatTable.fromPointer(context.openInput(context.bytes()), 0);
    long tensorCount = 0;
    for (long i = 0, subgraphCount = model.seekVector(SUBGRAPHS, Integer.BYTES);
        i < subgraphCount;
        i++) {
      FlatTable subgraph = model.getTableElement(SUBGRAPHS, i);
      for (long j = 0, subgraphTensorCount = subgraph.seekVector(TENSORS, Integer.BYTES);
          j < subgraphTensorCount;
          j++) {
        context.limits().checkTensorCount(++tensorCount);
        FlatTable tensor = subgraph.getTableElement(TENSORS, j);
        int nameBytes = (int) Math.min(MAX_NAME_BYTES, tensor.seekVector(NAME, 1));
        String name = new String(tensor.in().readBytes(nameBytes), StandardCharsets.UTF_8);
        try {
          FlatTable buffer =
              model.getTableElement(BUFFERS, tensor.readUnsigned(BUFFER, Integer.BYTES));
          addTensor(context, buffer, tensor, context.output().makeUniqueName(name));
        } catch (InvalidDataException e) {
          throw e.withTensorName(name);
        }
      }
    }
    return context.output().build();
  }

  private static void addTensor(
      HeaderContext context, FlatTable buffer, FlatTable tensor, String name) throws IOException {
    long offset = buffer.readUnsigned(OFFSET, Long.BYTES);
    ByteSource data =
        offset > 1
            ? context.bytes().slice(offset, buffer.readUnsigned(SIZE, Long.BYTES))
            : buffer.sliceVector(DATA, 1);
    FlatTable quantization = tensor.findTable(QUANTIZATION);
    if (tensor.seekField(SPARSITY)
        || tensor.readUnsigned(EXTERNAL_BUFFER, Integer.BYTES) != 0
        || (quantization != null && quantization.readUnsigned(DETAILS, 1) != 0)) {
      throw InvalidDataException.unsupported(
          "sparse, external and block-quantized tensors of TFLite are unsupported");
    } else if (data.length() == 0) {
      return;
    }
    long type = tensor.readUnsigned(TYPE, 1);
    DType dtype = DTYPES.find(type);
    if (dtype == null) {
      context.output().addEntry(name, "bytes", data.length() + " bytes of TFLite's type " + type);
      context.output().addOpaqueValue(name, data);
      return;
    }
    long[] dims = new long[Shape.checkRank(tensor.seekVector(SHAPE, Integer.BYTES))];
    for (int axis = 0; axis < dims.length; axis++) {
      dims[axis] = tensor.in().readInt();
    }
    Shape shape = Shape.of(dims);
    context.output().addTensor(name, dtype, shape, data);
    long scaleCount = quantization == null ? 0 : quantization.seekVector(SCALES, Float.BYTES);
    if (quantization != null && scaleCount > 0) {
      Shape parameterShape =
          scaleCount == 1
              ? Shape.of()
              : shape.toChannelShape(
                  shape.rank() == 1 ? 0 : quantization.readUnsigned(AXIS, Integer.BYTES));
      context
          .output()
          .addTensor(
              context.output().makeUniqueName(name + ".q_scale"),
              DType.FLOAT32,
              parameterShape,
              quantization.sliceVector(SCALES, Float.BYTES));
      ByteSource zeroPoints = quantization.sliceVector(ZERO_POINTS, Long.BYTES);
      if (zeroPoints.length() > 0) {
        // A single zero point is broadcast to all channels.
        long[] strides =
            zeroPoints.length() == Long.BYTES
                ? new long[parameterShape.rank()]
                : parameterShape.strides();
        context
            .output()
            .addTensor(
                context.output().makeUniqueName(name + ".q_zero_point"),
                DType.INT64,
                parameterShape,
                StridedSource.of(zeroPoints, Long.BYTES, 0, parameterShape, strides));
      }
    }
  }
}
