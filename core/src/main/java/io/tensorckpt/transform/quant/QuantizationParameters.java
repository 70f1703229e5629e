package io.tensorckpt.transform.quant;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import io.tensorckpt.transform.compute.ComputedFloats;
import java.io.IOException;
import java.util.Arrays;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * The companion tensors of one weight, such as its scales. Tracks which of them a scheme has
 * consumed.
 */
final class QuantizationParameters {
  private static final int MAX_METADATA_BYTES = 4096;

  private final Map<String, TensorDescriptor> remaining;
  private final ConfigFiles configs;

  QuantizationParameters(QuantizedWeight weight, ConfigFiles configs) {
    this.remaining = new TreeMap<>(weight.companions());
    this.configs = configs;
  }

  ConfigFiles configs() {
    return configs;
  }

  boolean contains(String name) {
    return remaining.containsKey(name);
  }

  @Nullable TensorDescriptor takeOptional(String name) {
    return remaining.remove(name);
  }

  TensorDescriptor takeRequired(String name) {
    TensorDescriptor companion = remaining.remove(name);
    if (companion == null) {
      throw createMissingError(name);
    }
    return companion;
  }

  static InvalidDataException createMissingError(String name) {
    return new InvalidDataException("its companion '%s' is missing", name);
  }

  /** Reads a small metadata tensor, such as the weight's shape. */
  byte[] readBytes(TensorDescriptor metadata) throws IOException {
    if (metadata.data().length() > MAX_METADATA_BYTES) {
      throw InvalidDataException.limitExceeded(
          "its companion '%s' has %d bytes; the limit for metadata is %d",
          metadata.name(), metadata.data().length(), MAX_METADATA_BYTES);
    }
    try (ReadSession session = new ReadSession(configs.access())) {
      return metadata.data().toArray(session, 0, (int) metadata.data().length());
    }
  }

  long[] readIntegers(TensorDescriptor metadata) throws IOException {
    Tensor tensor = new Tensor(metadata.dtype(), metadata.shape(), readBytes(metadata));
    double[] values = new double[(int) metadata.numel()];
    Values.of(tensor).read(0, values, 0, values.length);
    return Arrays.stream(values).mapToLong(value -> (long) value).toArray();
  }

  /** Fails if a companion was not consumed, since it may change the values. */
  void requireAllTaken() {
    if (!remaining.isEmpty()) {
      throw createUnknownSchemeError();
    }
  }

  InvalidDataException createUnknownSchemeError() {
    return InvalidDataException.unsupported(
        "its companions %s are of an unknown scheme", remaining.keySet());
  }

  /** Returns {@code values} as float32, after checking that it has one element for each block. */
  static ByteSource requireBlockShape(BlockGrid grid, TensorDescriptor values) {
    if (!values.shape().equals(grid.getBlockCounts()) || !values.dtype().isFloating()) {
      throw new InvalidDataException(
          "the config and the weight shape %s need floats of shape %s; got %s of shape %s",
          grid.shape(), grid.getBlockCounts(), values.dtype(), values.shape());
    }
    return ComputedFloats.toFloat32(values);
  }

  /** Returns {@code levels} times the float32 {@code scales} of their blocks. */
  static TensorDescriptor applyScales(TensorDescriptor levels, BlockGrid grid, ByteSource scales) {
    return levels.withData(
        DType.FLOAT32,
        levels.shape(),
        AffineDequantizedSource.of(ComputedFloats.toFloat32(levels), grid, scales));
  }

  static TensorDescriptor requireMatrix(TensorDescriptor tensor, @Nullable DType dtype) {
    if (tensor.shape().rank() != 2) {
      throw new InvalidDataException("the config needs a matrix; got shape %s", tensor.shape());
    }
    requireDtype(tensor, dtype == null ? tensor.dtype() : dtype);
    return tensor;
  }

  static void requireDtype(TensorDescriptor tensor, DType dtype) {
    if (tensor.dtype() != dtype) {
      throw new InvalidDataException("the config needs dtype %s; got %s", dtype, tensor.dtype());
    }
  }

  /** Returns the unpacked shape of codes that are packed along the last axis. */
  static Shape getUnpackedShape(TensorDescriptor packed, DType dtype, int wordBits, int bits) {
    requireDtype(packed, dtype);
    long[] dims = packed.shape().dims();
    if (dims.length == 0 || dims[dims.length - 1] * wordBits % bits != 0) {
      throw new InvalidDataException(
          "the config's %d bits contradict its shape %s", bits, packed.shape());
    }
    dims[dims.length - 1] = dims[dims.length - 1] * wordBits / bits;
    return Shape.of(dims);
  }

  static @Nullable ByteSource toFloatsOrNull(@Nullable TensorDescriptor tensor) {
    return tensor == null ? null : ComputedFloats.toFloat32(tensor);
  }

  /** Reinterprets uint8 scales as E8M0, which is how microscaling formats store them. */
  static TensorDescriptor reinterpretAsE8m0(TensorDescriptor scales) {
    return scales.dtype() == DType.UINT8
        ? scales.withData(DType.FLOAT8_E8M0FNU, scales.shape(), scales.data())
        : scales;
  }
}
