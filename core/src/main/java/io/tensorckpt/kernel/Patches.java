package io.tensorckpt.kernel;

import io.tensorckpt.kernel.ConvGeometry.Axis;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.math.BigInteger;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * The patch matrix of a batch, generated one row range at a time. Rows are indexed by (channel,
 * tap) and columns by (image, output position). A row range consists of a few copies and
 * zero-filled gaps that are equal for all channels, so their plan is cached.
 */
final class Patches {
  private static final int MAX_PLANS = 256;

  /** Elements gathered per decoding call. */
  private static final int BATCH_SIZE = 4096;

  private static final int CHUNK_LENGTH = 16 << 10;
  private static final int MIN_REUSED_LENGTH = 64;

  /** Copying across a gap up to this length and then zeroing it is faster than a second copy. */
  private static final int MAX_BRIDGED_GAP = 16;

  private final DType dtype;
  private final byte[] data;
  private final int elementBytes;
  private final Axis[] axes;
  private final long taps;
  private final long channelSize;
  private final long imageSize;
  private final int step;
  private final Plan[] plans;

  Patches(Tensor x, ConvGeometry geometry, boolean channelsLast) {
    dtype = Elements.getByteAlignedDtype(x.dtype());
    Tensor aligned = CastKernel.of(x, dtype);
    int rank = x.shape().rank();
    int[] order = IntStream.range(0, rank).map(i -> i == 0 ? 0 : i == 1 ? -1 : i - 1).toArray();
    data = (channelsLast ? TransposeKernel.of(aligned, order) : aligned).data();
    elementBytes = dtype.unitBytes();
    axes = geometry.axes().toArray(Axis[]::new);
    taps = geometry.getKernelShape().numel();
    channelSize = geometry.getInputShape().numel();
    imageSize = geometry.channels() * channelSize;
    step = (int) axes[axes.length - 1].stride();
    plans = new Plan[(int) Math.min(taps, MAX_PLANS)];
    Arrays.setAll(plans, i -> new Plan());
  }

  static Tensor im2col(Tensor x, ConvAttributes attributes) {
    ConvGeometry geometry = ConvGeometry.of(x.shape(), attributes.kernelShape(), attributes);
    long rows = Shape.of(geometry.channels(), geometry.getKernelShape().numel()).numel();
    long columns = geometry.getOutputShape().numel();
    Shape shape = Shape.of(geometry.images(), rows, columns);
    Tensor result = ResultBuffer.allocate(Elements.getByteAlignedDtype(x.dtype()), shape);
    if (shape.numel() > 0) {
      new Patches(x, geometry, attributes.channelsLast()).copyAll(result);
    }
    return CastKernel.of(result, Elements.getRearrangedDtype(x.dtype()));
  }

  private void copyAll(Tensor result) {
    int rows = (int) result.shape().dim(1);
    int columns = (int) result.shape().dim(2);
    byte[] target = result.data();
    // A tap reads the same inputs as an earlier tap on the first axis does at a shifted output, so
    // most of its row is one copy of an earlier row.
    Axis first = axes[0];
    long gcd =
        BigInteger.valueOf(first.stride()).gcd(BigInteger.valueOf(first.dilation())).longValue();
    long tapDistance = first.stride() / gcd * (taps / first.taps());
    long columnShift = first.dilation() / gcd * (columns / first.output());
    for (int image = 0; image < result.shape().dim(0); image++) {
      for (int column = 0; column < columns; column += CHUNK_LENGTH) {
        int count = Math.min(CHUNK_LENGTH, columns - column);
        int targetOffset = image * rows * columns + column;
        for (int channel = 0; channel < rows / taps; channel++) {
          for (int tap = 0; tap < taps; tap++, targetOffset += columns) {
            int reusedLength =
                tap < tapDistance || count - columnShift < MIN_REUSED_LENGTH
                    ? 0
                    : (int) (count - columnShift);
            if (reusedLength > 0) {
              Elements.gather(
                  elementBytes,
                  target,
                  (int) (targetOffset - tapDistance * columns + columnShift),
                  1,
                  target,
                  targetOffset,
                  reusedLength);
            }
            copy(
                channel,
                tap,
                (long) image * columns + column + reusedLength,
                count - reusedLength,
                target,
                targetOffset + reusedLength);
          }
        }
      }
    }
  }

  private void copy(
      long channel, long tap, long column, int count, byte[] target, int targetOffset) {
    Plan plan = plans[(int) tap & (MAX_PLANS - 1)];
    if (plan.tap != tap || plan.column != column || plan.count != count) {
      buildPlan(plan, tap, column, count);
    }
    int start = (int) (channel * channelSize);
    int[] copies = plan.copies;
    for (int i = 0; i < plan.copyEnd; i += 3) {
      Elements.gather(
          elementBytes,
          data,
          start + copies[i],
          step,
          target,
          targetOffset + copies[i + 1],
          copies[i + 2]);
    }
    int[] gaps = plan.gaps;
    for (int i = 0; i < plan.gapEnd; i += 2) {
      Elements.clear(elementBytes, target, targetOffset + gaps[i], gaps[i + 1]);
    }
  }

  /** Returns the patch matrix with decoded values. */
  <A> Product.Matrix<A> toMatrix() {
    Tensor batch = ResultBuffer.allocate(dtype, Shape.of(BATCH_SIZE));
    Values values = Values.of(batch);
    return (row, column, count, target, targetOffset) -> {
      long channel = row / taps;
      for (int processed = 0; processed < count; processed += BATCH_SIZE) {
        int length = Math.min(BATCH_SIZE, count - processed);
        copy(channel, row - channel * taps, column + processed, length, batch.data(), 0);
        ValueReader.readInto(values, 0, target, targetOffset + processed, length);
      }
    };
  }

  private void buildPlan(Plan plan, long tap, long column, int count) {
    plan.reset(tap, column, count);
    Axis last = axes[axes.length - 1];
    long lastTap = tap % last.taps();
    long firstInside = last.findFirstOutput(0, lastTap);
    long firstOutside = last.findFirstOutput(last.input(), lastTap);
    long line = column / last.output();
    for (long targetOffset = -(column % last.output());
        targetOffset < count;
        targetOffset += last.output(), line++) {
      long from = Math.max(Math.max(0, -targetOffset), firstInside);
      long to = Math.min(Math.min(last.output(), count - targetOffset), firstOutside);
      long start = from < to ? findLineStart(line, tap / last.taps()) : -1;
      if (start >= 0) {
        int sourceOffset = (int) (start + last.getInputIndex(from, lastTap));
        plan.add(sourceOffset, (int) (targetOffset + from), (int) (to - from), step == 1);
      }
    }
    plan.skipTo(count);
  }

  /** Returns the input offset in channel 0 of this output line and tap, or -1 if it is padding. */
  private long findLineStart(long line, long tap) {
    long start = 0;
    long stride = axes[axes.length - 1].input();
    for (int i = axes.length - 2; i >= 0; i--) {
      Axis axis = axes[i];
      long sourceOffset = axis.getInputIndex(line % axis.output(), tap % axis.taps());
      if (sourceOffset < 0 || sourceOffset >= axis.input()) {
        return -1;
      }
      start += sourceOffset * stride;
      stride *= axis.input();
      line /= axis.output();
      tap /= axis.taps();
    }
    return line * imageSize + start;
  }

  private static final class Plan {
    long tap = -1;
    long column;
    int count;

    /** Triples of source, target and length. */
    int[] copies = {};

    /** Pairs of target and length. */
    int[] gaps = {};

    int copyEnd;
    int gapEnd;
    private int covered;

    void reset(long newTap, long newColumn, int newCount) {
      tap = newTap;
      column = newColumn;
      count = newCount;
      copyEnd = 0;
      gapEnd = 0;
      covered = 0;
    }

    void add(int sourceOffset, int targetOffset, int length, boolean contiguous) {
      boolean extendsLastCopy =
          contiguous
              && copyEnd > 0
              && targetOffset - covered <= MAX_BRIDGED_GAP
              && sourceOffset - targetOffset == copies[copyEnd - 3] - copies[copyEnd - 2];
      skipTo(targetOffset);
      covered = targetOffset + length;
      if (!extendsLastCopy) {
        copies = copyEnd < copies.length ? copies : Arrays.copyOf(copies, 2 * copyEnd + 3);
        copies[copyEnd] = sourceOffset;
        copies[copyEnd + 1] = targetOffset;
        copyEnd += 3;
      }
      copies[copyEnd - 1] = covered - copies[copyEnd - 2];
    }

    void skipTo(int targetOffset) {
      if (targetOffset > covered) {
        gaps = gapEnd < gaps.length ? gaps : Arrays.copyOf(gaps, 2 * gapEnd + 2);
        gaps[gapEnd++] = covered;
        gaps[gapEnd++] = targetOffset - covered;
      }
    }
  }
}
