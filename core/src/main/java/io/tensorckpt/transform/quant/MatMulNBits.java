package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;

import io.tensorckpt.format.DeclaredQuantization;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BitUnpackedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** ONNX Runtime's MatMulNBits. Each output's inputs are padded to whole blocks, and packed. */
final class MatMulNBits {
  private static final Map<Long, DType> CODE_TYPES =
      Map.of(2L, DType.UINT2, 4L, DType.UINT4, 8L, DType.UINT8);
  private static final int MIN_BLOCK_SIZE = 16;

  private MatMulNBits() {}

  /** Returns the weight as [outputs, inputs]. Without zero points, each is the codes' midpoint. */
  static TensorDescriptor decode(
      TensorDescriptor codes,
      TensorDescriptor scales,
      @Nullable TensorDescriptor zeroPoints,
      DeclaredQuantization.PackedMatrix matrix,
      long blockSize) {
    DType codeType = CODE_TYPES.get(matrix.bits());
    if (codeType == null || blockSize < MIN_BLOCK_SIZE || Long.bitCount(blockSize) != 1) {
      throw InvalidDataException.unsupported(
          "MatMulNBits with bits=%d and block_size=%d is unsupported", matrix.bits(), blockSize);
    }
    QuantizationParameters.requireDtype(codes, DType.UINT8);
    int bits = (int) matrix.bits();
    Shape shape = Shape.of(matrix.outputCount(), matrix.inputCount());
    BlockGrid grid = BlockGrid.ofLastAxes(shape, blockSize);
    Shape counts = grid.getBlockCounts();
    Shape paddedShape = Shape.of(shape.dim(0), counts.dim(1) * blockSize);
    ByteSource levels =
        new BitUnpackedSource(
            codes.data(),
            BitUnpackedSource.Packing.STREAM,
            bits,
            paddedShape,
            BitUnpackedSource.createLevelTable(bits, zeroPoints == null ? -(1 << (bits - 1)) : 0));
    return codes.withData(
        DType.FLOAT32,
        shape,
        AffineDequantizedSource.of(trimRows(levels, paddedShape, shape), grid, toFloat32(scales))
            .withZeroPoints(
                zeroPoints == null ? null : unpackZeroPoints(zeroPoints, codeType, counts)));
  }

  /** Zero points are floats, or are packed like the codes with each row padded to whole bytes. */
  private static ByteSource unpackZeroPoints(
      TensorDescriptor stored, DType codeType, Shape counts) {
    if (stored.dtype() != DType.UINT8) {
      return toFloat32(stored);
    }
    Shape paddedShape =
        Shape.of(counts.dim(0), codeType.byteCount(counts.dim(1)) * codeType.unitElements());
    return trimRows(
        toFloat32(stored.withData(codeType, paddedShape, stored.data())), paddedShape, counts);
  }

  private static ByteSource trimRows(ByteSource floats, Shape paddedShape, Shape shape) {
    return StridedSource.of(floats, Float.BYTES, 0, shape, paddedShape.strides());
  }
}
