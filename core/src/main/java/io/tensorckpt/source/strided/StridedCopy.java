package io.tensorckpt.source.strided;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/**
 * Copies a strided box of bytes from a source into memory. The source is read into a cache-sized
 * staging buffer, whose content is rearranged while it is still in the CPU cache.
 */
final class StridedCopy {
  private static final int STAGE_BYTES = 600 << 10;

  /** Exceeding the L2 cache costs less than halving the length of each read or write. */
  private static final int MAX_STAGE_BYTES = 2 * STAGE_BYTES;

  private static final int DIRECT_BUFFER_BYTES = 24 << 10;
  private static final int SHORT_RUN_BYTES = 4 << 10;

  /** Reading through a gap of up to this many bytes is faster than another system call. */
  private static final int MAX_GAP_BYTES = 4 << 10;

  /** One cache line between staged runs, to avoid conflict misses at power-of-two lengths. */
  private static final int PADDING = 64;

  /**
   * @param forwardOnly whether seeking backward is slow
   */
  record Source(Reader reader, boolean forwardOnly) {}

  interface Reader {
    void read(long position, ByteBuffer destination) throws IOException;
  }

  /** One axis of the box: its length, and its source and target strides in bytes. */
  record Axis(long count, long sourceStride, long targetStride) {
    Axis withCount(long newCount) {
      return new Axis(newCount, sourceStride, targetStride);
    }
  }

  /**
   * The read plan of a box. The first {@code runAxisCount} axes are read as one contiguous run,
   * including gaps, for each index of the remaining axes.
   *
   * @param staged the axes, with their strides in the staging buffer
   */
  private record StagingPlan(int runAxisCount, long runBytes, long bytes, Axis[] staged) {
    static StagingPlan of(Axis[] axes) {
      long run = 1;
      int runAxisCount = 0;
      for (;
          runAxisCount < axes.length && axes[runAxisCount].sourceStride <= run + MAX_GAP_BYTES;
          runAxisCount++) {
        run += (axes[runAxisCount].count - 1) * axes[runAxisCount].sourceStride;
      }
      Axis[] staged = axes.clone();
      long bytes = run + PADDING;
      for (int i = runAxisCount; i < axes.length; i++) {
        staged[i] = new Axis(axes[i].count, bytes, axes[i].targetStride);
        bytes *= axes[i].count;
      }
      return new StagingPlan(runAxisCount, run, bytes, staged);
    }
  }

  private final Transposer transposer = new Transposer();
  private byte[] stagingBuffer = {};

  /** A direct buffer that batches short runs, to avoid the JDK's native copy for each read. */
  private ByteBuffer directBuffer = ByteBuffer.allocate(0);

  /** If {@code destination} has several pages, each must be a multiple of its outermost stride. */
  void copy(Source source, long offset, List<Axis> box, PagedBuffer destination, long targetOffset)
      throws IOException {
    Axis[] axes =
        box.stream()
            .filter(axis -> axis.count > 1)
            .sorted(Comparator.comparingLong(Axis::sourceStride))
            .toArray(Axis[]::new);
    copy(source, offset, axes, destination, targetOffset);
  }

  private void copy(
      Source source, long offset, Axis[] axes, PagedBuffer destination, long targetOffset)
      throws IOException {
    StagingPlan plan = StagingPlan.of(axes);
    if (plan.bytes > MAX_STAGE_BYTES
        || (plan.bytes > STAGE_BYTES && leavesLongWrites(axes[axes.length - 1]))) {
      splitAndCopy(
          source, offset, axes, chooseSplitAxis(source, axes, plan), destination, targetOffset);
      return;
    }
    if (stagingBuffer.length < plan.bytes) {
      stagingBuffer = new byte[(int) Math.min(MAX_STAGE_BYTES, 2 * plan.bytes)];
    }
    Axis[] outerAxes = Arrays.copyOfRange(axes, plan.runAxisCount, axes.length);
    readRuns(
        source.reader,
        offset,
        outerAxes,
        (int) (plan.bytes / (plan.runBytes + PADDING)),
        (int) plan.runBytes);
    copyFromStagingBuffer(plan.staged, destination, targetOffset);
  }

  private void readRuns(Reader reader, long offset, Axis[] outerAxes, int runCount, int run)
      throws IOException {
    int pitch = run + PADDING;
    boolean batched = pitch <= SHORT_RUN_BYTES && runCount * pitch > DIRECT_BUFFER_BYTES;
    if (batched && directBuffer.capacity() == 0) {
      directBuffer = ByteBuffer.allocateDirect(DIRECT_BUFFER_BYTES);
    }
    ByteBuffer buffer = batched ? directBuffer : ByteBuffer.wrap(stagingBuffer);
    int batch = buffer.capacity() / pitch;
    for (int first = 0; first < runCount; first += batch) {
      int count = Math.min(batch, runCount - first);
      for (int i = 0, byteOffset = 0; i < count; i++, byteOffset += pitch) {
        reader.read(
            offset + computeRunOffset(outerAxes, first + i),
            buffer.limit(byteOffset + run).position(byteOffset));
      }
      if (batched) {
        directBuffer.clear().get(stagingBuffer, first * pitch, count * pitch);
      }
    }
  }

  private static long computeRunOffset(Axis[] axes, int index) {
    long runOffset = 0;
    for (Axis axis : axes) {
      runOffset += index % (int) axis.count * axis.sourceStride;
      index /= (int) axis.count;
    }
    return runOffset;
  }

  private void copyFromStagingBuffer(Axis[] staged, PagedBuffer destination, long targetOffset) {
    if (staged.length == 0) {
      destination.getPageAt(targetOffset)[(int) (targetOffset % destination.pageBytes())] =
          stagingBuffer[0];
      return;
    }
    int outermost = 0;
    for (int i = 1; i < staged.length; i++) {
      outermost = staged[i].targetStride > staged[outermost].targetStride ? i : outermost;
    }
    Axis outer = staged[outermost];
    for (long first = 0, count; first < outer.count; first += count) {
      long byteOffset = targetOffset + first * outer.targetStride;
      int pageOffset = (int) (byteOffset % destination.pageBytes());
      count =
          Math.min(
              outer.count - first,
              (destination.pageBytes() - pageOffset - 1) / outer.targetStride + 1);
      staged[outermost] = outer.withCount(count);
      new PlaneCopy(staged, stagingBuffer, transposer)
          .copy((int) (first * outer.sourceStride), destination.getPageAt(byteOffset), pageOffset);
    }
  }

  private void splitAndCopy(
      Source source,
      long offset,
      Axis[] axes,
      int axisIndex,
      PagedBuffer destination,
      long targetOffset)
      throws IOException {
    Axis splitAxis = axes[axisIndex];
    long half = Long.highestOneBit(splitAxis.count - 1);
    for (long first = 0; first < splitAxis.count; first += half) {
      Axis[] part = axes.clone();
      part[axisIndex] = splitAxis.withCount(Math.min(half, splitAxis.count - first));
      if (part[axisIndex].count == 1) {
        part = Arrays.stream(part).filter(axis -> axis.count > 1).toArray(Axis[]::new);
      }
      copy(
          source,
          offset + first * splitAxis.sourceStride,
          part,
          destination,
          targetOffset + first * splitAxis.targetStride);
    }
  }

  /** Chooses the source's outermost axis, unless that would make the target's runs too short. */
  private static int chooseSplitAxis(Source source, Axis[] axes, StagingPlan plan) {
    for (int i = axes.length - 1; i >= 0 && !source.forwardOnly; i--) {
      if (leavesLongWrites(axes[i]) && reducesStagedBytes(axes, i, plan)) {
        return i;
      }
    }
    return axes.length - 1;
  }

  private static boolean leavesLongWrites(Axis halved) {
    return halved.count * halved.targetStride > Transposer.MIN_EFFICIENT_WRITE_BYTES;
  }

  /** Returns false if reading through the gaps would fetch most of the other half as well. */
  private static boolean reducesStagedBytes(Axis[] axes, int index, StagingPlan plan) {
    Axis[] half = axes.clone();
    half[index] = axes[index].withCount(axes[index].count / 2);
    return StagingPlan.of(half).bytes <= plan.bytes / 4 * 3;
  }
}
