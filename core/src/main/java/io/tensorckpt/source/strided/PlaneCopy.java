package io.tensorckpt.source.strided;

import io.tensorckpt.source.strided.StridedCopy.Axis;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/** An in-memory strided copy, performed as 2D planes of the two axes that determine cache use. */
final class PlaneCopy {
  private static final Axis UNIT_AXIS = new Axis(1, 0, 0);

  /** The cache lines of this many strided elements stay in the L1 cache for the next line. */
  private static final int BLOCK_ELEMENTS = 256;

  /** Below this iteration count, loop overhead dominates. */
  private static final int MIN_LOOP_COUNT = 16;

  private final byte[] in;
  private final Transposer transposer;
  private final List<Axis> outerAxes;
  private final int width;

  /** The target's innermost axis, and the source's innermost axis among the rest. */
  private final Axis targetAxis;

  private final Axis sourceAxis;

  PlaneCopy(Axis[] axes, byte[] in, Transposer transposer) {
    this.in = in;
    this.transposer = transposer;
    outerAxes = new ArrayList<>(Arrays.asList(axes));
    outerAxes.sort(Comparator.comparingLong(Axis::targetStride));
    long contiguousBytes = 1;
    while (!outerAxes.isEmpty()
        && outerAxes.get(0).sourceStride() == contiguousBytes
        && outerAxes.get(0).targetStride() == contiguousBytes) {
      contiguousBytes *= outerAxes.remove(0).count();
    }
    width = (int) contiguousBytes;
    targetAxis = outerAxes.isEmpty() ? UNIT_AXIS : outerAxes.remove(0);
    outerAxes.sort(Comparator.comparingLong(Axis::sourceStride));
    sourceAxis = outerAxes.isEmpty() ? UNIT_AXIS : outerAxes.remove(0);
  }

  void copy(int inOffset, byte[] out, int outOffset) {
    copy(outerAxes.size() - 1, inOffset, out, outOffset);
  }

  private void copy(int level, int inOffset, byte[] out, int outOffset) {
    if (level >= 0) {
      Axis axis = outerAxes.get(level);
      for (int i = 0; i < axis.count(); i++) {
        copy(
            level - 1,
            inOffset + i * (int) axis.sourceStride(),
            out,
            outOffset + i * (int) axis.targetStride());
      }
    } else if (sourceAxis.sourceStride() == width
        && targetAxis.targetStride() == width
        && Transposer.supports(width, targetAxis.count(), sourceAxis.count())) {
      transposer.copy(
          width,
          in,
          inOffset,
          (int) targetAxis.count(),
          (int) targetAxis.sourceStride(),
          out,
          outOffset,
          (int) sourceAxis.count(),
          (int) sourceAxis.targetStride());
    } else if (targetAxis.count() < MIN_LOOP_COUNT && sourceAxis.count() > targetAxis.count()) {
      copyByLines(targetAxis, sourceAxis, inOffset, out, outOffset);
    } else {
      copyByLines(sourceAxis, targetAxis, inOffset, out, outOffset);
    }
  }

  private void copyByLines(Axis lines, Axis innerAxis, int inOffset, byte[] out, int outOffset) {
    int inStride = (int) innerAxis.sourceStride();
    int outStride = (int) innerAxis.targetStride();
    for (int first = 0; first < innerAxis.count(); first += BLOCK_ELEMENTS) {
      int count = (int) Math.min(BLOCK_ELEMENTS, innerAxis.count() - first);
      for (int line = 0; line < lines.count(); line++) {
        int from = inOffset + first * inStride + line * (int) lines.sourceStride();
        CopyLoops.copy(
            width,
            in,
            from,
            inStride,
            out,
            outOffset + first * outStride + line * (int) lines.targetStride(),
            outStride,
            count);
      }
    }
  }
}
