package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.strided.SparseSource;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/** Presents torch's five sparse layouts as dense tensors. */
final class TorchSparse {
  private static final int BATCH_HEAP_BYTES = 512;

  private TorchSparse() {}

  static UnnamedTensor toDense(TorchTensors tensors, PickleNode call, PickleSession pickles)
      throws IOException {
    String layout =
        call.getArgument(0) instanceof Global global
            ? global.toString()
            : PickleValues.asString(PickleNode.from(call.getArgument(0)).getArgument(0));
    List<Object> data = PickleValues.asSequence(call.getArgument(1));
    UnnamedTensor first = requireComponent(tensors, PickleValues.getItem(data, 0), pickles);
    UnnamedTensor second = requireComponent(tensors, PickleValues.getItem(data, 1), pickles);
    if (layout.equals("torch.sparse_coo")) {
      return densifyCoo(first, second, PickleValues.asShape(PickleValues.getItem(data, 2)));
    }
    if (!layout.matches("torch\\.sparse_[cb]s[rc]")) {
      throw InvalidDataException.unsupported("the sparse layout '%s' is unsupported", layout);
    }
    UnnamedTensor values = requireComponent(tensors, PickleValues.getItem(data, 2), pickles);
    Shape shape = PickleValues.asShape(PickleValues.getItem(data, 3));
    return densifyCompressed(layout, first, second, values, shape, pickles);
  }

  /**
   * Checks the expansion limit, since zero strides let a small storage declare any number of
   * entries.
   */
  private static UnnamedTensor requireComponent(
      TorchTensors tensors, Object value, PickleSession pickles) throws IOException {
    UnnamedTensor part = tensors.require(value);
    long[] stored = {0};
    part.data().collectFileRanges(0, part.data().length(), range -> stored[0] += range.length());
    pickles.limits.checkExpansion(part.data().length(), stored[0]);
    return part;
  }

  private static UnnamedTensor densifyCoo(
      UnnamedTensor indices, UnnamedTensor values, Shape shape) {
    checkConsistent(indices.shape().rank() == 2 && indices.shape().dim(0) <= shape.rank());
    List<SparseSource.Index> axes = new ArrayList<>();
    long count = indices.shape().dim(0);
    for (int axis = 0; axis < count; axis++) {
      axes.add(createIndex(indices, axis, count, shape.dim(axis), false));
    }
    return new UnnamedTensor(
        values.dtype(), shape, SparseSource.of(values.dtype(), shape.numel(), axes, values.data()));
  }

  /**
   * Builds each batch as [block rows, block columns, block], then permutes it to row-major order.
   */
  private static UnnamedTensor densifyCompressed(
      String layout,
      UnnamedTensor pointers,
      UnnamedTensor plainIndices,
      UnnamedTensor values,
      Shape shape,
      PickleSession pickles) {
    DType dtype = values.dtype();
    if (shape.numel() == 0) {
      return new UnnamedTensor(dtype, shape, ConcatenatedSource.of(List.of()));
    }
    int row = pointers.shape().rank() - 1;
    boolean isBlocked = layout.contains("_b");
    checkConsistent(
        row >= 0 && row + 2 <= shape.rank() && (!isBlocked || row + 3 <= values.shape().rank()));
    long height = isBlocked ? values.shape().dim(row + 1) : 1;
    long width = isBlocked ? values.shape().dim(row + 2) : 1;
    checkConsistent(
        height > 0 && width > 0 && shape.dim(row) % height + shape.dim(row + 1) % width == 0);
    long rows = shape.dim(row) / height;
    long columns = shape.dim(row + 1) / width;
    long inner = shape.stride(row + 1);
    long numel = shape.dim(row) * shape.stride(row);
    long batches = shape.numel() / numel;
    List<ByteSource> parts = new ArrayList<>();
    for (long batch = 0; batch < batches; batch++) {
      pickles.reserveHeap(BATCH_HEAP_BYTES);
      boolean byRow = layout.endsWith("r");
      List<SparseSource.Index> axes =
          List.of(
              createIndex(byRow ? pointers : plainIndices, batch, batches, rows, byRow),
              createIndex(byRow ? plainIndices : pointers, batch, batches, columns, !byRow));
      parts.add(SparseSource.of(dtype, numel, axes, slicePart(values, batch, batches)));
    }
    long block = height * width * inner;
    ByteSource data =
        StridedSource.of(
            ConcatenatedSource.of(parts),
            dtype.unitBytes(),
            0,
            Shape.of(batches * rows, height, columns, width * inner),
            new long[] {columns * block, width * inner, block, 1});
    return new UnnamedTensor(dtype, shape, data);
  }

  private static SparseSource.Index createIndex(
      UnnamedTensor indices, long part, long parts, long size, boolean compressed) {
    checkConsistent(indices.dtype() == DType.INT64 || indices.dtype() == DType.INT32);
    return new SparseSource.Index(
        slicePart(indices, part, parts), indices.dtype().unitBytes(), size, compressed);
  }

  private static ByteSource slicePart(UnnamedTensor tensor, long part, long parts) {
    checkConsistent(tensor.shape().numel() % parts == 0);
    long length = tensor.data().length() / parts;
    return tensor.data().slice(part * length, length);
  }

  private static void checkConsistent(boolean condition) {
    if (!condition) {
      throw new InvalidDataException(
          "the file is damaged: a sparse tensor's indices, values and shape are inconsistent");
    }
  }
}
