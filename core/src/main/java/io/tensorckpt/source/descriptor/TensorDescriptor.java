package io.tensorckpt.source.descriptor;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Describes a tensor without holding its values.
 *
 * @param data row-major, little-endian and contiguous, regardless of the file's layout
 * @param file the file to report for this tensor
 * @param storedName the name before any renaming
 * @param undecoded non-null if the tensor is quantized and dequantization failed
 * @param isTrainingState whether it is optimizer, scheduler or RNG state rather than model weights
 */
public record TensorDescriptor(
    String name,
    DType dtype,
    Shape shape,
    ByteSource data,
    StoredFile file,
    String storedName,
    @Nullable DecodingFailure undecoded,
    boolean isTrainingState)
    implements Serializable {

  public TensorDescriptor {
    Tensor.checkLength(dtype, shape, data.length());
  }

  public TensorDescriptor(String name, DType dtype, Shape shape, ByteSource data, StoredFile file) {
    this(name, dtype, shape, data, file, name, null, false);
  }

  public long numel() {
    return shape.numel();
  }

  /** Wraps {@code failure} in an exception that names this tensor and its file. */
  public FileReadException wrapReadFailure(Exception failure) {
    return FileReadException.of(file.path(), failure).withTensorName(name);
  }

  /** Fills {@code destination} from byte offset {@code position}. An exception names the tensor. */
  public void read(ReadSession session, long position, ByteBuffer destination) {
    try {
      data.read(session, position, destination);
    } catch (IOException | RuntimeException e) {
      throw wrapReadFailure(e);
    }
  }

  public TensorDescriptor withName(String newName) {
    return new TensorDescriptor(
        newName, dtype, shape, data, file, storedName, undecoded, isTrainingState);
  }

  public TensorDescriptor withData(DType newDtype, Shape newShape, ByteSource newData) {
    return new TensorDescriptor(
        name, newDtype, newShape, newData, file, storedName, undecoded, isTrainingState);
  }

  public TensorDescriptor withDecodingFailure(DecodingFailure failure) {
    return new TensorDescriptor(
        name, dtype, shape, data, file, storedName, failure, isTrainingState);
  }

  public TensorDescriptor asTrainingState() {
    return new TensorDescriptor(name, dtype, shape, data, file, storedName, undecoded, true);
  }

  /** Throws if the tensor is quantized and could not be decoded. */
  public void requireDecoded() {
    if (undecoded != null) {
      throw InvalidDataException.invalidArgument(
          "it is quantized and cannot be decoded: %s", undecoded.reason());
    }
  }

  /** Returns this tensor with its last two axes swapped. Packed elements are unpacked first. */
  public TensorDescriptor transpose() {
    if (shape.rank() < 2) {
      return this;
    } else if (dtype == DType.STRING) {
      throw InvalidDataException.invalidArgument("strings cannot be transposed");
    }
    TensorDescriptor unpacked = unpack();
    Shape swapped = Shape.of(swapLastTwo(shape.dims()));
    return withData(
        unpacked.dtype,
        swapped,
        StridedSource.of(
            unpacked.data, unpacked.dtype.unitBytes(), 0, swapped, swapLastTwo(shape.strides())));
  }

  /** Returns this tensor with packed elements converted to float32 or int8. */
  public TensorDescriptor unpack() {
    DType unpacked = dtype.isFloating() ? DType.FLOAT32 : DType.INT8;
    return dtype.unitElements() == 1
        ? this
        : withData(unpacked, shape, ConvertedSource.of(this, unpacked));
  }

  private static long[] swapLastTwo(long[] values) {
    long last = values[values.length - 1];
    values[values.length - 1] = values[values.length - 2];
    values[values.length - 2] = last;
    return values;
  }

  /** Slices the first axis. Each row must be a whole number of the dtype's storage units. */
  public TensorDescriptor sliceRows(long first, long count) {
    long[] dims = shape.dims();
    dims[0] = count;
    long stride = shape.stride(0);
    if (dtype == DType.STRING || stride % dtype.unitElements() != 0) {
      throw InvalidDataException.invalidArgument(
          "tensor '%s' of %s cannot be cut into rows", name, dtype);
    }
    return withData(
        dtype,
        Shape.of(dims),
        data.slice(dtype.byteCount(first * stride), dtype.byteCount(count * stride)));
  }

  /** Selects {@code index} on the first axis, and drops that axis. */
  public TensorDescriptor selectRow(long index) {
    return withData(
        dtype,
        Shape.of(Arrays.copyOfRange(shape.dims(), 1, shape.rank())),
        sliceRows(index, 1).data);
  }

  /**
   * Returns the key with the most elements, or null if {@code keyFunction} is null for all tensors.
   */
  public static <T> @Nullable T findDominantKey(
      List<TensorDescriptor> tensors, Function<TensorDescriptor, @Nullable T> keyFunction) {
    Map<T, Long> elementCounts = new LinkedHashMap<>();
    for (TensorDescriptor tensor : tensors) {
      T key = keyFunction.apply(tensor);
      if (key != null) {
        elementCounts.merge(key, tensor.numel(), Long::sum);
      }
    }
    return elementCounts.entrySet().stream()
        .max(Map.Entry.comparingByValue())
        .map(Map.Entry::getKey)
        .orElse(null);
  }
}
