package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.Placement;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.List;

/** Computes the offsets of a rank's shard of a DTensor, by applying its placements in order. */
final class MeshSharding {
  private static final int MAX_INTERLEAVING = 1 << 12;

  /** A half-open range of indices on one axis. */
  private record Span(long from, long to) {}

  private MeshSharding() {}

  static Shape computeOffsets(Placement.OnMesh placement, long[] meshSizes, Shape localShape) {
    Shape globalShape = placement.globalShape();
    if (placement.splits().size() != placement.coordinates().rank()
        || localShape.rank() != globalShape.rank()) {
      throw new InvalidDataException(
          "the file is damaged: a DTensor has %d placements for %d mesh axes, local shape %s and global shape %s",
          placement.splits().size(), placement.coordinates().rank(), localShape, globalShape);
    }
    long[] origin = new long[globalShape.rank()];
    for (int axis = 0; axis < origin.length; axis++) {
      List<Span> localSpans = List.of(new Span(0, globalShape.dim(axis)));
      for (int i = 0; i < placement.splits().size(); i++) {
        Placement.Split split = placement.splits().get(i);
        if (split.axis() == axis) {
          localSpans =
              split(localSpans, split.interleaving(), placement.coordinates().dim(i), meshSizes[i]);
        }
      }
      if (sumLengths(localSpans) != localShape.dim(axis)) {
        throw new InvalidDataException(
            "a rank is missing, or is of another world size: a shard of shape %s does not fit the global shape %s",
            localShape, globalShape);
      } else if (localSpans.get(localSpans.size() - 1).to - localSpans.get(0).from
          != localShape.dim(axis)) {
        throw InvalidDataException.unsupported(
            "its ranks cannot be joined: a rank's shard is not contiguous on axis %d", axis);
      }
      origin[axis] = localSpans.get(0).from;
    }
    return Shape.of(origin);
  }

  private static List<Span> split(
      List<Span> localSpans, long interleaving, long index, long count) {
    if (interleaving < 1
        || interleaving * localSpans.size() > MAX_INTERLEAVING
        || interleaving > MAX_INTERLEAVING) {
      throw new InvalidDataException(
          "the file is damaged: a DTensor has a split factor of %d", interleaving);
    }
    List<Span> selected = new ArrayList<>();
    for (long segment = 0; segment < interleaving; segment++) {
      selected.addAll(selectChunk(selectChunk(localSpans, segment, interleaving), index, count));
    }
    return selected;
  }

  /**
   * Returns chunk {@code index} of {@code count}. As in {@code torch.chunk}, the last may be short
   * or empty.
   */
  private static List<Span> selectChunk(List<Span> spans, long index, long count) {
    long length = (sumLengths(spans) + count - 1) / count;
    long skip = index * length;
    List<Span> chunk = new ArrayList<>();
    for (Span span : spans) {
      long from = span.from + Math.max(0, skip);
      long to = Math.min(span.to, span.from + skip + length);
      if (from < to) {
        chunk.add(new Span(from, to));
      }
      skip -= span.to - span.from;
    }
    return chunk;
  }

  private static long sumLengths(List<Span> spans) {
    return spans.stream().mapToLong(span -> span.to - span.from).sum();
  }
}
