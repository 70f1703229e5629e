package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;
import static io.tensorckpt.transform.quant.QuantizationParameters.toFloatsOrNull;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Unpacked codes, such as FP8 or int8, with one tensor of scales under any of its known names.
 *
 * @param blockSize the block size along the last axes; empty if the config does not state it
 * @param isPerRow whether the config says that a vector of scales runs along the first axis
 * @param divides whether the codes are divided by the scales
 */
record ScaleTensorScheme(long[] blockSize, boolean isPerRow, boolean divides)
    implements QuantizationScheme {
  static final ScaleTensorScheme WITHOUT_CONFIG = new ScaleTensorScheme(new long[0], false, false);

  private static final int DEFAULT_BLOCK_SIZE = 128;

  /** The readers of PyTorch, ONNX and TFLite give this suffix to scales that the file describes. */
  private static final String DESCRIBED_SUFFIX = ".q_scale";

  /** Despite its name, {@code _scale_inv} multiplies too: it inverts the quantizer's scale. */
  private static final List<String> WEIGHT_SCALE_SUFFIXES =
      List.of(DESCRIBED_SUFFIX, "_scale", "_scale_inv");

  private static final List<String> MODULE_SCALE_NAMES =
      List.of("scale", "qscale_weight", "scale_weight");

  static String findScaleName(QuantizedWeight weight, QuantizationParameters companions) {
    String codesName = weight.getCodesLocalName();
    return Stream.concat(
            WEIGHT_SCALE_SUFFIXES.stream().map(codesName::concat),
            MODULE_SCALE_NAMES.stream().filter(name -> codesName.equals("weight")))
        .filter(companions::contains)
        .findFirst()
        .orElseThrow(companions::createUnknownSchemeError);
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    return applyScales(
        weight, companions.takeRequired(findScaleName(weight, companions)), companions);
  }

  TensorDescriptor applyScales(
      QuantizedWeight weight, TensorDescriptor scales, QuantizationParameters companions) {
    TensorDescriptor codes = weight.codes();
    boolean isSelfDescribed = scales.name().endsWith(codes.name() + DESCRIBED_SUFFIX);
    DType dtype = codes.dtype();
    boolean isUnpacked = dtype == DType.INT8 || !dtype.isInteger();
    if ((!isSelfDescribed && !isUnpacked) || scales.dtype().kind() != DType.Kind.FLOAT) {
      throw InvalidDataException.unsupported(
          "%s codes with %s scales are of an unknown scheme", dtype, scales.dtype());
    } else if (!isSelfDescribed && dtype == DType.INT8 && mayHoldNibbles(codes, scales)) {
      throw InvalidDataException.unsupported(
          "int8 codes with %s scales of shape %s may be pairs of 4-bit values, and no config gives their type",
          scales.dtype(), scales.shape());
    }
    TensorDescriptor zeroPoints =
        companions.takeOptional(
            weight.getCodesLocalName() + (isSelfDescribed ? ".q_zero_point" : "_zero_point"));
    BlockGrid grid =
        inferGrid(
            codes.shape(), scales.shape(), isSelfDescribed, scales.name().endsWith("_scale_inv"));
    AffineDequantizedSource values =
        AffineDequantizedSource.of(toFloat32(codes), grid, toFloat32(scales))
            .withZeroPoints(toFloatsOrNull(zeroPoints));
    return codes.withData(DType.FLOAT32, codes.shape(), divides ? values.withDivision() : values);
  }

  /**
   * FP4 and int4 pairs are stored as int8 with 8-bit scales, or with several scales in each row
   * under the names that FP8 checkpoints use.
   */
  private static boolean mayHoldNibbles(TensorDescriptor codes, TensorDescriptor scales) {
    int rank = codes.shape().rank();
    boolean hasGroupsInRows =
        rank >= 2
            && scales.shape().rank() == rank
            && scales.shape().dim(rank - 2) == codes.shape().dim(rank - 2)
            && scales.shape().dim(rank - 1) > 1;
    String localName = QuantizedWeight.getLocalName(scales.name());
    return scales.dtype().unitBytes() == 1
        || (hasGroupsInRows && (localName.equals("scale") || localName.endsWith("_scale_inv")));
  }

  /**
   * @param prefersDefaultSize whether writers of the scales' name use blocks of 128 by default
   */
  private BlockGrid inferGrid(
      Shape codes, Shape scales, boolean isSelfDescribed, boolean prefersDefaultSize) {
    if (scales.numel() == 1) {
      return BlockGrid.ofSingleBlock(codes);
    }
    long[] counts = inferBlockCounts(codes, scales, isSelfDescribed);
    if (blockSize.length > 0) {
      BlockGrid declaredGrid = BlockGrid.ofLastAxes(codes, blockSize);
      if (!Arrays.equals(declaredGrid.getBlockCounts().dims(), counts)) {
        throw new InvalidDataException(
            "the config's blocks of %s contradict its shape %s and scales of %s",
            Arrays.toString(blockSize), codes, scales);
      }
      return declaredGrid;
    }
    int rank = counts.length;
    BlockGrid defaultGrid =
        rank < 2 ? null : BlockGrid.ofLastAxes(codes, DEFAULT_BLOCK_SIZE, DEFAULT_BLOCK_SIZE);
    if (defaultGrid != null
        && Arrays.equals(defaultGrid.getBlockCounts().dims(), counts)
        && (prefersDefaultSize
            || codes.dim(rank - 1) % counts[rank - 1] != 0
            || codes.dim(rank - 2) % counts[rank - 2] != 0)) {
      return defaultGrid;
    }
    return new BlockGrid(
        codes,
        IntStream.range(0, rank)
            .mapToLong(axis -> inferBlockSize(codes.dim(axis), counts[axis]))
            .toArray());
  }

  /** Returns the scales' shape, expanded to the rank of the codes. */
  private long[] inferBlockCounts(Shape codes, Shape scales, boolean isSelfDescribed) {
    if (scales.rank() == codes.rank() && scales.numel() > 0) {
      return scales.dims();
    } else if (scales.rank() == 4
        && codes.rank() == 2
        && scales.dim(1) == 1
        && scales.dim(3) == 1) {
      return new long[] {scales.dim(0), scales.dim(2)};
    }
    int[] axes =
        IntStream.range(0, codes.rank())
            .filter(axis -> scales.rank() == 1 && codes.dim(axis) == scales.numel())
            .toArray();
    if (axes.length == 0 || (axes.length > 1 && !isSelfDescribed && !(isPerRow && axes[0] == 0))) {
      throw new InvalidDataException(
          "the axis of scales of shape %s is ambiguous for codes of shape %s", scales, codes);
    }
    return IntStream.range(0, codes.rank())
        .mapToLong(axis -> axis == axes[0] ? scales.numel() : 1)
        .toArray();
  }

  /**
   * Returns {@code length / count}. Fails if {@code count} power-of-two blocks, the last one
   * partial, would also cover {@code length}.
   */
  private static long inferBlockSize(long length, long count) {
    if (count == 1) {
      return Math.max(1, length);
    }
    long blockSize = count == 0 ? 0 : length / count;
    long nextPowerOfTwo = Long.highestOneBit(blockSize) * 2;
    if (blockSize == 0
        || length % count != 0
        || (Long.bitCount(blockSize) != 1 && (length - 1) / nextPowerOfTwo + 1 == count)) {
      throw new InvalidDataException(
          "no config gives the block size, which is ambiguous for %d blocks along an axis of length %d",
          count, length);
    }
    return blockSize;
  }
}
