package io.tensorckpt.kernel;

import static io.tensorckpt.kernel.WinogradFilters.COMPONENTS;
import static io.tensorckpt.simd.Arithmetic.LEFT_STRIDE;
import static io.tensorckpt.simd.Arithmetic.roundUp;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;

/**
 * Convolves with constant 3x3 filters by Winograd's F(2x2, 3x3), which needs 16 products for each
 * 2x2 <em>tile</em> of outputs instead of 36. Each of the 16 <em>components</em> is one matrix
 * product of tiles by channels with channels by filters.
 */
final class WinogradConvolution {
  /** With fewer channels or filters, the transforms cost more than they save. */
  private static final int MIN_CHANNELS = 16;

  private static final long MAX_IMAGE_ELEMENTS = 1 << 24;

  /** The output transform adds this component to each of a tile's outputs, as a bias needs. */
  private static final int BIAS_COMPONENT = 5;

  /** The strips of tiles that are transformed together, and share one pass over the filters. */
  private static final int GROUP_STRIPS = 3;

  /** A strip with more tiles is faster as a whole, although it is padded. */
  private static final int MAX_SINGLE_TILES = 2;

  private final Arithmetic<float[]> arithmetic = Arithmetic.createForFloats();
  private final int channels;
  private final int filters;
  private final int tileRowLength;
  private final int tileCount;
  private final int paddedLength;

  private final int groupTiles = GROUP_STRIPS * arithmetic.tileRows;

  /** The distances between two components. A skew keeps them from sharing a cache set. */
  private final int inputStride;

  private final int outputStride;

  /** The distance between two tiles of an output component. */
  private final int sumStride;

  private final WinogradFilters weights;
  private final float[] biases;
  private final InterleavedImage input;
  private final InterleavedImage output;
  private final float[] inputComponents;
  private final float[] outputComponents;
  private final float[] halfTransformed;

  /** The arguments must pass {@link #supports}. {@code biases} may be empty. */
  WinogradConvolution(ConvGeometry geometry, ConstantOperand w, double[] biases) {
    ConvGeometry.Axis vertical = geometry.axes().get(0);
    ConvGeometry.Axis horizontal = geometry.axes().get(1);
    channels = (int) geometry.channels();
    filters = (int) w.shape().dim(0);
    weights = WinogradFilters.of(w);
    this.biases = new float[filters];
    for (int filter = 0; filter < biases.length; filter++) {
      this.biases[filter] = (float) biases[filter];
    }
    int tileColumnLength = (int) (vertical.output() + 1) / 2;
    tileRowLength = (int) (horizontal.output() + 1) / 2;
    tileCount = tileColumnLength * tileRowLength;

    int channelStride = roundUp(channels, arithmetic.lanes);
    int inputRowStride = (2 * tileRowLength + 2) * channelStride;
    paddedLength = (2 * tileColumnLength + 2) * inputRowStride;
    input =
        new InterleavedImage(
            ScratchArrays.get(arithmetic, "staged", paddedLength),
            (int) (vertical.padBefore() * inputRowStride + horizontal.padBefore() * channelStride),
            (int) vertical.input(),
            (int) horizontal.input(),
            channels,
            inputRowStride,
            channelStride);
    int filterStride = roundUp(filters, arithmetic.lanes);
    int outputRowStride = 2 * tileRowLength * filterStride;
    output =
        new InterleavedImage(
            ScratchArrays.get(arithmetic, "pixels", 2 * tileColumnLength * outputRowStride),
            0,
            (int) vertical.output(),
            (int) horizontal.output(),
            filters,
            outputRowStride,
            filterStride);

    sumStride = roundUp(filters, Arithmetic.ROW_PANELS * arithmetic.tileColumns);
    inputStride = groupTiles * LEFT_STRIDE;
    outputStride = groupTiles * sumStride + 16;
    inputComponents = ScratchArrays.get(arithmetic, "strips", COMPONENTS * inputStride);
    outputComponents = ScratchArrays.get(arithmetic, "sums", COMPONENTS * outputStride);
    halfTransformed = new float[COMPONENTS * Math.max(channelStride, filterStride)];
  }

  static boolean supports(ConvGeometry geometry, Shape w) {
    return w.rank() == 4
        && w.dim(1) == geometry.channels()
        && w.dim(1) <= Arithmetic.MAX_DEPTH
        && Math.min(w.dim(0), w.dim(1)) >= MIN_CHANNELS
        && geometry.axes().stream()
            .allMatch(axis -> axis.taps() == 3 && axis.stride() == 1 && axis.dilation() == 1)
        && geometry.getOutputShape().numel() <= MAX_IMAGE_ELEMENTS / Math.max(w.dim(0), w.dim(1))
        && ConstantOperand.canCache(WinogradFilters.countBytes(w));
  }

  /**
   * Writes the result with channels first. Returns false if an element is not finite: the
   * transforms may turn an infinity into NaN, so the caller must then convolve directly.
   */
  boolean tryConvolve(Tensor x, boolean channelsLast, ResultBuffer result) {
    Values values = Values.of(x);
    input.clearPadding(paddedLength);
    for (long image = 0; image < x.shape().dim(0); image++) {
      if (channelsLast) {
        input.readPixels(values, image * x.shape().stride(0));
      } else {
        input.readPlanes(values, image * x.shape().stride(0));
      }
      for (int first = 0; first < tileCount; first += groupTiles) {
        convolveGroup(first, Math.min(groupTiles, tileCount - first));
      }
      if (!output.tryWritePlanes(result, image * result.tensor.shape().stride(0))) {
        return false;
      }
    }
    return true;
  }

  private void convolveGroup(int firstTile, int count) {
    Cancellation.throwIfCancelled();
    for (int i = 0; i < count; i++) {
      transformInputTile(firstTile + i, i);
    }
    for (int component = 0; component < COMPONENTS; component++) {
      multiplyComponent(component, count);
    }
    for (int i = 0; i < count; i++) {
      transformOutputTile(firstTile + i, i);
    }
  }

  private int getTileOffset(InterleavedImage image, int tile) {
    return 2
        * (tile / tileRowLength * image.rowStride() + tile % tileRowLength * image.pixelStride());
  }

  private void transformInputTile(int tile, int indexInGroup) {
    int pixelStride = input.pixelStride();
    int rowLength = 4 * pixelStride;
    arithmetic.transformWinogradInput(
        rowLength,
        input.buffer(),
        getTileOffset(input, tile),
        input.rowStride(),
        halfTransformed,
        0,
        rowLength);
    for (int row = 0; row < 4; row++) {
      arithmetic.transformWinogradInput(
          pixelStride,
          halfTransformed,
          row * rowLength,
          pixelStride,
          inputComponents,
          4 * row * inputStride + indexInGroup * LEFT_STRIDE,
          inputStride);
    }
  }

  /** Rows past {@code count} in the last strip hold stale values, whose products are not read. */
  private void multiplyComponent(int component, int count) {
    PackedMatrix<float[]> right = weights.components().get(component);
    int left = component * inputStride;
    int sums = component * outputStride;
    Arrays.fill(outputComponents, sums, sums + outputStride, 0);
    for (int tile = 0; component == BIAS_COMPONENT && tile < count; tile++) {
      System.arraycopy(biases, 0, outputComponents, sums + tile * sumStride, filters);
    }
    int remainder = count % arithmetic.tileRows;
    int stripTiles = remainder > MAX_SINGLE_TILES ? count : count - remainder;
    int groupWidth = Arithmetic.ROW_PANELS * arithmetic.tileColumns;
    for (int filter = 0; filter < filters; filter += arithmetic.tileColumns) {
      int panel = right.getOffset(0, filter);
      for (int tile = 0; tile < stripTiles; tile += arithmetic.tileRows) {
        arithmetic.multiplyTile(
            channels,
            inputComponents,
            left + tile * LEFT_STRIDE,
            right.panels(),
            panel,
            outputComponents,
            sums + tile * sumStride + filter,
            sumStride);
      }
      for (int tile = stripTiles; filter % groupWidth == 0 && tile < count; tile++) {
        arithmetic.multiplyRow(
            channels,
            inputComponents,
            left + tile * LEFT_STRIDE,
            right.panels(),
            panel,
            right.panelSize(),
            outputComponents,
            sums + tile * sumStride + filter);
      }
    }
  }

  private void transformOutputTile(int tile, int indexInGroup) {
    int pixelStride = output.pixelStride();
    int rowLength = 2 * pixelStride;
    for (int row = 0; row < 4; row++) {
      arithmetic.transformWinogradOutput(
          pixelStride,
          outputComponents,
          4 * row * outputStride + indexInGroup * sumStride,
          outputStride,
          halfTransformed,
          row * rowLength,
          pixelStride);
    }
    arithmetic.transformWinogradOutput(
        rowLength,
        halfTransformed,
        0,
        rowLength,
        output.buffer(),
        getTileOffset(output, tile),
        output.rowStride());
  }
}
