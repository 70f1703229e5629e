package io.tensorckpt.format.pickle;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** Interprets the pickled calls that reconstruct NumPy arrays and scalars. */
final class NumpyArrays {
  static final String SCALAR = "numpy._core.multiarray.scalar";
  static final String MASK_KEY = "mask";
  private static final String MASKED_ARRAY = "numpy.ma.core._mareconstruct";

  private NumpyArrays() {}

  /** Returns the array, or null if {@code call} builds an object array or no array. */
  static @Nullable UnnamedTensor find(PickleNode call, PickleSession pickles) throws IOException {
    if (call.getCalleeName().equals("numpy._core.numeric._frombuffer")) {
      return fromBuffer(call, pickles);
    }
    List<Object> state = getArrayState(call);
    if (state.isEmpty() || findObjectItems(call) != null) {
      return null;
    }
    Shape shape = PickleValues.asShape(state.get(0));
    long[] strides = NumpyType.computeStrides(shape, PickleValues.isTrue(state.get(2)));
    return createTensor(pickles, state.get(1), state.get(3), shape, strides);
  }

  /**
   * Returns an object array's list, or its only item at rank 0. Returns null for any other call.
   */
  static @Nullable Object findObjectItems(PickleNode call) {
    List<Object> state = getArrayState(call);
    if (state.isEmpty()
        || !(state.get(3) instanceof PickleNode list && list.kind == PickleNode.Kind.LIST)) {
      return null;
    }
    return PickleValues.asShape(state.get(0)).rank() == 0
        ? PickleValues.getItem(list.items(), 0)
        : list;
  }

  /** Returns the mask of a masked array, or null for any other value. */
  static @Nullable UnnamedTensor findMask(Object value) throws IOException {
    if (!(value instanceof PickleNode call && call.getCalleeName().equals(MASKED_ARRAY))) {
      return null;
    }
    // The state of an ndarray is followed by the mask, in the same order as the data.
    List<Object> state = PickleValues.asSequence(call.state);
    Shape shape = PickleValues.asShape(PickleValues.getItem(state, 1));
    long[] strides =
        NumpyType.computeStrides(shape, PickleValues.isTrue(PickleValues.getItem(state, 3)));
    ByteSource stored =
        PickleValues.asByteString(PickleValues.getItem(state, 5)).toDecodedBytes(shape.numel());
    return new UnnamedTensor(DType.BOOL, shape, StridedSource.of(stored, 1, 0, shape, strides));
  }

  /** Returns a NumPy scalar as a boxed value, or null unless it is a boolean, integer or float. */
  static @Nullable Object readScalar(PickleNode call, PickleSession pickles) throws IOException {
    if (!(PickleNode.from(call.getArgument(0)).getArgument(0) instanceof PickleString code)
        || !code.readValue().matches("b1|[iu][1248]|f[248]")) {
      return null;
    }
    UnnamedTensor scalar =
        createTensor(pickles, call.getArgument(0), call.getArgument(1), Shape.of(), new long[0]);
    ByteBuffer bytes = scalar.data().read(pickles.session, 0, scalar.dtype().unitBytes());
    if (scalar.dtype() == DType.INT64) {
      return bytes.getLong();
    }
    double[] value = new double[1];
    new Decoder(scalar.dtype()).decode(bytes, value, 0, 1);
    if (scalar.dtype() == DType.BOOL) {
      return value[0] != 0;
    }
    return scalar.dtype().isInteger() && value[0] < 0x1p53 ? (Object) (long) value[0] : value[0];
  }

  /**
   * Returns the shape, dtype, Fortran-order flag and data, or an empty list if {@code call} builds
   * no array.
   */
  private static List<Object> getArrayState(PickleNode call) {
    Object state =
        switch (call.getCalleeName()) {
          case "numpy._core.multiarray._reconstruct", MASKED_ARRAY -> call.state;
          case "jax._src.array._reconstruct_array" -> call.getArgument(2);
          default -> null;
        };
    if (state == null) {
      return List.of();
    }
    List<Object> items = PickleValues.asSequence(state);
    // Throws if the state has fewer than five items.
    PickleValues.getItem(items, 4);
    return items.subList(1, 5);
  }

  private static UnnamedTensor fromBuffer(PickleNode call, PickleSession pickles)
      throws IOException {
    Shape stored = PickleValues.asShape(call.getArgument(2));
    String order = PickleValues.asString(call.getArgument(3));
    long[] storedStrides = NumpyType.computeStrides(stored, order.equals("F"));
    if (!order.equals("K") || call.arguments.size() < 5) {
      return createTensor(pickles, call.getArgument(1), call.getArgument(0), stored, storedStrides);
    }
    long[] axes = PickleValues.asLongArray(call.getArgument(4));
    if (!Arrays.equals(
        Arrays.stream(axes).sorted().toArray(), LongStream.range(0, stored.rank()).toArray())) {
      throw new InvalidDataException(
          "the pickle is damaged: axes %s are not a permutation for rank %d",
          Arrays.toString(axes), stored.rank());
    }
    Shape shape = Shape.of(Arrays.stream(axes).map(axis -> stored.dim((int) axis)).toArray());
    long[] strides = Arrays.stream(axes).map(axis -> storedStrides[(int) axis]).toArray();
    return createTensor(pickles, call.getArgument(1), call.getArgument(0), shape, strides);
  }

  private static UnnamedTensor createTensor(
      PickleSession pickles, Object dtype, Object data, Shape shape, long[] strides)
      throws IOException {
    NumpyType type = parseType(PickleNode.from(dtype));
    long length = type.computeByteCount(shape);
    ByteSource stored = PickleValues.asByteString(data).toDecodedBytes(length);
    return type.createTensor(pickles.session, stored, shape, strides);
  }

  private static NumpyType parseType(PickleNode dtype) throws IOException {
    if (dtype.getArgument(0) instanceof Global extension) {
      // The types of ml_dtypes are named like DType's. Its 4-bit types are padded to a byte.
      return DType.find(extension.name())
          .filter(
              candidate -> candidate.kind() == DType.Kind.FLOAT && candidate.unitElements() == 1)
          .map(candidate -> new NumpyType(candidate, candidate.unitBytes(), false, false))
          .orElseThrow(() -> NumpyType.unsupported(extension.toString()));
    }
    String order =
        PickleValues.asString(PickleValues.getItem(PickleValues.asSequence(dtype.state), 1));
    return NumpyType.parse(order + PickleValues.asString(dtype.getArgument(0)));
  }
}
