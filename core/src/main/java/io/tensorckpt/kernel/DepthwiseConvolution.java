package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.TAPS;
import static io.tensorckpt.simd.Arithmetic.roundUp;

import io.tensorckpt.kernel.ConvGeometry.Axis;
import io.tensorckpt.kernel.Product.Matrix;
import io.tensorckpt.kernel.Product.Result;
import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.Shape;
import java.util.Arrays;
import java.util.stream.LongStream;

/**
 * A convolution with few filters per group, where gathering patches would cost more than the
 * arithmetic. Each weight adds a shifted row of the {@linkplain ConvGeometry#toPolyphase padded
 * input} to the sums, so the sums have a halo on each axis that is cropped on output.
 */
final class DepthwiseConvolution<A> {
  private static final int MAX_FILTERS = 8;
  private static final int MAX_TAPS = 1 << 12;
  private static final int MAX_GROWTH = 4;
  private static final int MAX_SCRATCH = 4 << 20;
  private static final int MIN_CHUNK_LENGTH = 4096;

  /** Sums per call of the inner loop. They stay in the L1 cache from one tap to the next. */
  private static final int BATCH_SIZE = 2048;

  private final Arithmetic<A> arithmetic;
  private final int groups;
  private final int filters;
  private final long channels;
  private final int taps;
  private final int phases;
  private final int haloLength;
  private final int columns;
  private final int chunkLength;
  private final int lineLength;

  /** The offset in the sums of each innermost line of the result. */
  private final int[] lineOffsets;

  /** The offset in {@link #inputs} of each tap. */
  private final int[] tapOffsets;

  private final A weights;
  private final A inputs;
  private final A sums;

  /** {@code filters} is the filter count of one group. */
  DepthwiseConvolution(Arithmetic<A> arithmetic, ConvGeometry geometry, int groups, int filters) {
    ConvGeometry padded = geometry.toPolyphase();
    this.arithmetic = arithmetic;
    this.groups = groups;
    this.filters = filters;
    channels = geometry.channels() / groups;
    taps = (int) geometry.getKernelShape().numel();
    phases = (int) padded.getKernelShape().numel();
    haloLength = (int) getTapOffset(geometry, taps - 1, 0);
    columns = (int) getPositionShape(padded).numel() - haloLength;
    chunkLength =
        roundUp(Math.min(columns, Math.max(MIN_CHUNK_LENGTH, 2 * haloLength)), arithmetic.lanes);
    BroadcastView cropView =
        BroadcastView.cropTo(getPositionShape(padded), getPositionShape(geometry));
    lineLength = (int) cropView.getInnerDim();
    lineOffsets = new int[(int) getPositionShape(geometry).numel() / lineLength];
    Arrays.setAll(lineOffsets, line -> (int) cropView.getOffset((long) line * lineLength));
    // Padding taps have weight 0, and read a last row that is always zero.
    int stride = chunkLength + haloLength;
    tapOffsets = new int[roundUp(taps, TAPS)];
    Arrays.setAll(
        tapOffsets,
        tap -> tap < taps ? (int) getTapOffset(geometry, tap, stride) : phases * stride);
    weights = arithmetic.allocate(tapOffsets.length);
    inputs = arithmetic.allocate(phases * stride + chunkLength);
    sums = arithmetic.allocate(filters * chunkLength);
  }

  static boolean supports(ConvGeometry geometry, int filters) {
    double growth = 1;
    for (Axis axis : geometry.axes()) {
      growth *= (double) axis.toPolyphase().output() / axis.output();
    }
    long taps = geometry.getKernelShape().numel();
    if (filters > MAX_FILTERS || taps > MAX_TAPS || growth > MAX_GROWTH) {
      return false;
    }
    long phases = geometry.toPolyphase().getKernelShape().numel();
    return phases < taps / growth
        && getPositionShape(geometry.toPolyphase()).numel() < Integer.MAX_VALUE / 2
        && (phases + filters) * 3 * getTapOffset(geometry, taps - 1, 0) < MAX_SCRATCH;
  }

  private static Shape getPositionShape(ConvGeometry geometry) {
    LongStream outputs = Arrays.stream(geometry.getOutputShape().dims());
    return Shape.of(LongStream.concat(LongStream.of(geometry.images()), outputs).toArray());
  }

  /** Returns the offset of {@code tap} in a padded input whose rows are {@code rowStride} apart. */
  private static long getTapOffset(ConvGeometry geometry, long tap, long rowStride) {
    long row = 0;
    long shift = 0;
    for (int i = 0; i < geometry.axes().size(); i++) {
      Axis axis = geometry.axes().get(i);
      long offset = tap / geometry.getKernelShape().stride(i) % axis.taps() * axis.dilation();
      row = row * axis.toPolyphase().taps() + offset % axis.stride();
      shift = shift * axis.toPolyphase().output() + offset / axis.stride();
    }
    return row * rowStride + shift;
  }

  /** {@code allWeights} has one row per filter, and {@code input} is the polyphase patch matrix. */
  void convolve(Matrix<A> allWeights, Matrix<A> input, Result<A> result) {
    for (int column = 0; column < columns; column += chunkLength) {
      int count = Math.min(chunkLength, columns - column);
      for (int group = 0; group < groups; group++) {
        Cancellation.throwIfCancelled();
        int first = group * filters;
        for (int filter = 0; filter < filters; filter++) {
          arithmetic.fill(sums, filter * chunkLength, chunkLength, result.getBias(first + filter));
        }
        for (long channel = 0; channel < channels; channel++) {
          long row = (group * channels + channel) * phases;
          for (int phase = 0; phase < phases; phase++) {
            input.read(
                row + phase,
                column,
                count + haloLength,
                inputs,
                phase * (chunkLength + haloLength));
          }
          for (int filter = 0; filter < filters; filter++) {
            allWeights.read(first + filter, channel * taps, taps, weights, 0);
            int sumOffset = filter * chunkLength;
            Arithmetic.NON_INLINED.run(
                () -> convolveTaps(sumOffset, roundUp(count, arithmetic.lanes)));
          }
        }
        for (int filter = 0; filter < filters; filter++) {
          writeSums(result, first + filter, filter * chunkLength, column, count);
        }
      }
    }
  }

  private void convolveTaps(int sumOffset, int count) {
    for (int processed = 0; processed < count; processed += BATCH_SIZE) {
      for (int tap = 0; tap < taps; tap += TAPS) {
        int length = Math.min(BATCH_SIZE, count - processed);
        arithmetic.convolveTaps(
            length, inputs, processed, tapOffsets, weights, tap, sums, sumOffset + processed);
      }
    }
  }

  /**
   * Removes the halo from {@code count} sums, and writes the rest to {@code result} as one range.
   */
  private void writeSums(Result<A> result, int filter, int sumOffset, int column, int count) {
    int searchResult = Arrays.binarySearch(lineOffsets, column);
    int line = searchResult >= 0 ? searchResult : -searchResult - 2;
    int first = line * lineLength + Math.min(lineLength, column - lineOffsets[line]);
    int length = 0;
    for (; line < lineOffsets.length && lineOffsets[line] < column + count; line++) {
      int from = Math.max(0, lineOffsets[line] - column);
      int to = Math.min(count, lineOffsets[line] + lineLength - column);
      if (from < to) {
        System.arraycopy(sums, sumOffset + from, sums, sumOffset + length, to - from);
        length += to - from;
      }
    }
    result.write(filter, first, length, sums, sumOffset);
  }
}
