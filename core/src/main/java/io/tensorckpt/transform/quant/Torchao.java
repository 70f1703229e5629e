package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;

/**
 * torchao's tensor subclasses. The parts of {@code M.weight} are {@code M._weight_PART} in
 * safetensors, and {@code M.weight.PART} in a pickle.
 */
final class Torchao implements QuantizationScheme {
  static final String METHOD = "torchao";
  private static final String CODES = "qdata";
  private static final int TILE_ROWS = 128;
  private static final int TILE_COLUMNS = 4;

  /** {@code act_pre_scale} is not among these, because it changes what the weight means. */
  private static final List<String> ACTIVATION_PARAMETERS =
      List.of("act_quant_scale", "act_quant_zero_point", "act_per_tensor_scale");

  /** Returns the name of the weight if {@code name} is that of its codes, or else "". */
  static String findWeightName(String name) {
    if (!name.endsWith(CODES)) {
      return "";
    }
    int localStart = name.lastIndexOf('.') + 1;
    String localName = name.substring(localStart);
    if (localName.equals(CODES)) {
      return name.substring(0, Math.max(0, localStart - 1));
    }
    return localName.matches("_.+_" + CODES)
        ? name.substring(0, localStart) + localName.substring(1, localName.lastIndexOf('_'))
        : "";
  }

  /** Returns the prefix that the names of all parts share, given the name of the codes. */
  static String getPartPrefix(String codesName) {
    return codesName.substring(0, codesName.length() - CODES.length());
  }

  static boolean matchesWeight(QuantizedWeight weight) {
    return !findWeightName(weight.codes().name()).isEmpty();
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions)
      throws IOException {
    TensorDescriptor codes = weight.codes();
    TorchaoAttributes attributes = TorchaoAttributes.read(codes, companions.configs());
    ACTIVATION_PARAMETERS.forEach(companions::takeOptional);
    return switch (attributes.className()) {
      case "Float8Tensor" -> decodeFloat8(codes, companions.takeRequired("scale"));
      case "Int8Tensor", "IntxUnpackedToInt8Tensor" -> decodeInt8(codes, attributes, companions);
      case "Int4Tensor" -> decodeInt4(codes, attributes, companions);
      case "MXTensor" -> decodeMicroscaled(codes, attributes, companions.takeRequired("scale"));
      case "NVFP4Tensor" -> decodeNvfp4(codes, attributes, companions);
      default ->
          throw InvalidDataException.unsupported(
              "torchao's %.60s is unsupported", attributes.className());
    };
  }

  /** The scales' shape gives the blocks, which always divide the weight. */
  private static TensorDescriptor decodeFloat8(TensorDescriptor codes, TensorDescriptor scales) {
    Shape shape = codes.shape();
    Shape counts = scales.shape();
    if (codes.dtype().isInteger()) {
      throw new InvalidDataException("Float8Tensor contradicts the dtype %s", codes.dtype());
    } else if (scales.numel() == 1) {
      return QuantizationParameters.applyScales(
          codes, BlockGrid.ofSingleBlock(shape), toFloat32(scales));
    }
    BlockGrid grid =
        new BlockGrid(
            shape,
            IntStream.range(0, Math.min(shape.rank(), counts.rank()))
                .mapToLong(axis -> shape.dim(axis) / Math.max(1, counts.dim(axis)))
                .toArray());
    return QuantizationParameters.applyScales(
        codes, grid, QuantizationParameters.requireBlockShape(grid, scales));
  }

  private static TensorDescriptor decodeInt8(
      TensorDescriptor codes, TorchaoAttributes attributes, QuantizationParameters companions) {
    QuantizationParameters.requireDtype(codes, DType.INT8);
    BlockGrid grid = new BlockGrid(codes.shape(), attributes.blockSize());
    return codes.withData(
        DType.FLOAT32,
        codes.shape(),
        AffineDequantizedSource.of(
                toFloat32(codes), grid, toFloat32(companions.takeRequired("scale")))
            .withZeroPoints(
                QuantizationParameters.toFloatsOrNull(companions.takeOptional("zero_point"))));
  }

  /** Signed nibbles. The parameters are transposed, and {@code zero_point} is an offset. */
  private static TensorDescriptor decodeInt4(
      TensorDescriptor codes, TorchaoAttributes attributes, QuantizationParameters companions) {
    Shape shape = QuantizationParameters.getUnpackedShape(codes, DType.INT8, Byte.SIZE, 4);
    BlockGrid grid = new BlockGrid(shape, attributes.blockSize());
    return codes.withData(
        DType.FLOAT32,
        shape,
        AffineDequantizedSource.of(
                toFloat32(codes.withData(DType.INT4, shape, codes.data())),
                grid,
                QuantizationParameters.requireBlockShape(
                    grid, companions.takeRequired("scale").transpose()))
            .withOffsets(
                QuantizationParameters.requireBlockShape(
                    grid, companions.takeRequired("zero_point").transpose())));
  }

  private static TensorDescriptor decodeMicroscaled(
      TensorDescriptor codes, TorchaoAttributes attributes, TensorDescriptor scales) {
    boolean isFloat4 = attributes.elementType().equals("float4_e2m1fn_x2");
    if (!isFloat4 && !attributes.elementType().equals(codes.dtype().toString())) {
      throw InvalidDataException.unsupported(
          "MXTensor with elem_dtype '%.40s' is unsupported", attributes.elementType());
    }
    TensorDescriptor levels = isFloat4 ? Float4.reinterpretAsFloat4(codes) : codes;
    BlockGrid grid = BlockGrid.ofLastAxes(levels.shape(), attributes.blockSize());
    TensorDescriptor exponents =
        QuantizationParameters.reinterpretAsE8m0(toRowMajor(scales, grid, attributes));
    return QuantizationParameters.applyScales(
        levels, grid, QuantizationParameters.requireBlockShape(grid, exponents));
  }

  private static TensorDescriptor decodeNvfp4(
      TensorDescriptor codes, TorchaoAttributes attributes, QuantizationParameters companions) {
    TensorDescriptor levels = Float4.reinterpretAsFloat4(codes);
    BlockGrid grid = BlockGrid.ofLastAxes(levels.shape(), attributes.blockSize());
    TensorDescriptor scales = toRowMajor(companions.takeRequired("scale"), grid, attributes);
    TensorDescriptor globalScale = companions.takeOptional("per_tensor_scale");
    return globalScale == null
        ? QuantizationParameters.applyScales(
            levels, grid, QuantizationParameters.requireBlockShape(grid, scales))
        : Float4.decodeNvfp4(codes, scales, globalScale, false);
  }

  /** Undoes cuBLAS's tiling, in which a tile of 128 x 4 is stored as [32][4 row groups][4]. */
  private static TensorDescriptor toRowMajor(
      TensorDescriptor scales, BlockGrid grid, TorchaoAttributes attributes) {
    if (!attributes.isSwizzled()) {
      return scales;
    }
    Shape counts = grid.getBlockCounts();
    long columnCount = Math.max(1, counts.dim(counts.rank() - 1));
    long rowCount = counts.numel() / columnCount;
    long tileRowCount = (rowCount + TILE_ROWS - 1) / TILE_ROWS;
    long tileColumnCount = (columnCount + TILE_COLUMNS - 1) / TILE_COLUMNS;
    long tileBytes = TILE_ROWS * TILE_COLUMNS;
    if (scales.data().length() != tileRowCount * tileColumnCount * tileBytes
        || scales.numel() != scales.data().length()) {
      throw new InvalidDataException(
          "swizzled %s scales of shape %s contradict the weight shape %s",
          scales.dtype(), scales.shape(), grid.shape());
    }
    ByteSource padded =
        StridedSource.of(
            scales.data(),
            1,
            0,
            Shape.of(tileRowCount, 4, 32, tileColumnCount, TILE_COLUMNS),
            new long[] {tileColumnCount * tileBytes, 4, 16, tileBytes, 1});
    return scales.withData(
        scales.dtype(),
        counts,
        StridedSource.of(
            padded,
            1,
            0,
            Shape.of(rowCount, columnCount),
            new long[] {tileColumnCount * TILE_COLUMNS, 1}));
  }
}
