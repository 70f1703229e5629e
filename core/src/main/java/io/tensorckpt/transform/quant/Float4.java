package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BlockGrid;

/** The layouts of 4-bit floats, two to a byte, that several libraries share. */
final class Float4 {
  private static final int MXFP4_BLOCK_SIZE = 32;
  private static final int NVFP4_BLOCK_SIZE = 16;

  private Float4() {}

  /** MXFP4: one scale, usually E8M0 stored as uint8, for each block of 32. */
  static TensorDescriptor decodeMxfp4(TensorDescriptor codes, TensorDescriptor exponents) {
    TensorDescriptor levels = reinterpretAsFloat4(codes);
    BlockGrid grid = BlockGrid.ofLastAxes(levels.shape(), MXFP4_BLOCK_SIZE);
    return QuantizationParameters.applyScales(
        levels,
        grid,
        QuantizationParameters.requireBlockShape(
            grid, QuantizationParameters.reinterpretAsE8m0(exponents)));
  }

  /** NVFP4: one FP8 scale for each block of 16, multiplied or divided by a global scale. */
  static TensorDescriptor decodeNvfp4(
      TensorDescriptor codes,
      TensorDescriptor scales,
      TensorDescriptor globalScale,
      boolean divides) {
    TensorDescriptor levels = reinterpretAsFloat4(codes);
    BlockGrid grid = BlockGrid.ofLastAxes(levels.shape(), NVFP4_BLOCK_SIZE);
    QuantizationParameters.requireDtype(scales, DType.FLOAT8_E4M3FN);
    AffineDequantizedSource combinedScales =
        AffineDequantizedSource.of(
            QuantizationParameters.requireBlockShape(grid, scales),
            BlockGrid.ofSingleBlock(scales.shape()),
            toFloat32(globalScale));
    return QuantizationParameters.applyScales(
        levels, grid, divides ? combinedScales.withDivision() : combinedScales);
  }

  /** Decodes the experts of gpt-oss: MXFP4 with an axis for the blocks, and transposed. */
  static TensorDescriptor decodeExperts(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor blocks = weight.codes();
    Shape storedShape = blocks.shape();
    if (!blocks.name().endsWith("_blocks")
        || storedShape.rank() != 4
        || storedShape.dim(3) != MXFP4_BLOCK_SIZE / 2) {
      throw new InvalidDataException(
          "the method mxfp4 needs a tensor *_blocks of shape [experts, rows, blocks, 16]; got shape %s",
          storedShape);
    }
    TensorDescriptor rows =
        blocks.withData(
            blocks.dtype(),
            Shape.of(storedShape.dim(0), storedShape.dim(1), storedShape.stride(1)),
            blocks.data());
    return decodeMxfp4(
            rows,
            companions.takeRequired(weight.getCodesLocalName().replaceFirst("_blocks$", "_scales")))
        .transpose();
  }

  /** Reinterprets uint8 as pairs of values, unless the file already gives them that dtype. */
  static TensorDescriptor reinterpretAsFloat4(TensorDescriptor codes) {
    return codes.dtype() == DType.FLOAT4_E2M1FN
        ? codes
        : codes.withData(
            DType.FLOAT4_E2M1FN,
            QuantizationParameters.getUnpackedShape(codes, DType.UINT8, Byte.SIZE, 4),
            codes.data());
  }
}
