package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.onnx.GraphTensor.ResolvedTensor;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.strided.SparseSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A sparse tensor: values, each with a row-major linear index or with coordinates. */
record SparseTensorProto(TensorProto values, @Nullable TensorProto indices, List<Long> dims)
    implements GraphTensor.Source {
  private static final int VALUES = 1;
  private static final int INDICES = 2;
  private static final int DIMS = 3;

  static SparseTensorProto read(ProtobufCursor message) throws IOException {
    TensorProto values = null;
    TensorProto indices = null;
    List<Long> dims = new ArrayList<>();
    while (message.next()) {
      switch (message.getFieldNumber()) {
        case VALUES -> values = TensorProto.read(message.openMessage());
        case INDICES -> indices = TensorProto.read(message.openMessage());
        case DIMS -> TensorProto.readDims(message, dims);
        default -> {}
      }
    }
    if (values == null) {
      throw new InvalidDataException("the file is damaged: a sparse tensor has no values");
    }
    return new SparseTensorProto(values, indices, dims);
  }

  String name() {
    return values.name();
  }

  @Override
  public void addReferencedFiles(HeaderContext context) throws IOException {
    values.addReferencedFiles(context);
    if (indices != null) {
      indices.addReferencedFiles(context);
    }
  }

  @Override
  public ResolvedTensor resolve(HeaderContext context) throws IOException {
    ResolvedTensor stored = values.resolve(context);
    Shape shape = TensorProto.toShape(dims);
    long count = stored.shape().numel();
    ResolvedTensor resolvedIndices =
        indices == null
            ? new ResolvedTensor(
                DType.INT64, Shape.of(0), stored.data().slice(0, 0), stored.dataFile())
            : indices.resolve(context);
    boolean isLinear = resolvedIndices.shape().equals(Shape.of(count));
    if (resolvedIndices.dtype() != DType.INT64
        || !(isLinear || resolvedIndices.shape().equals(Shape.of(count, shape.rank())))) {
      throw new InvalidDataException(
          "the file is damaged: %s indices of shape %s do not match %d values in a tensor of shape %s",
          resolvedIndices.dtype(), resolvedIndices.shape(), count, shape);
    }
    ByteSource dense =
        isLinear
            ? SparseSource.fromLinearIndices(
                stored.dtype(), shape, resolvedIndices.data(), stored.data())
            : SparseSource.fromCoordinates(
                stored.dtype(), shape, resolvedIndices.data(), stored.data());
    return new ResolvedTensor(stored.dtype(), shape, dense, stored.dataFile());
  }
}
