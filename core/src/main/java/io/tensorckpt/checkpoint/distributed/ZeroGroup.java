package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/** One parameter group below ZeRO stage 3: a flat tensor, of which each rank holds one range. */
final class ZeroGroup {
  /** {@code start} is an element offset in the flat tensor. */
  private record Parameter(String name, Shape shape, long start) {
    long end() {
      return start + shape.numel();
    }
  }

  private final List<Parameter> parameters = new ArrayList<>();
  private final List<TensorDescriptor> masters;
  private final long elementCount;

  /**
   * @param paddings the number of padding elements after each parameter; may be empty
   * @param masters each rank's range of the master weights
   */
  ZeroGroup(Map<String, Shape> shapes, long[] paddings, List<TensorDescriptor> masters) {
    this.masters = masters;
    long offset = 0;
    for (Map.Entry<String, Shape> entry : shapes.entrySet()) {
      long padding = parameters.size() < paddings.length ? paddings[parameters.size()] : 0;
      parameters.add(new Parameter(entry.getKey(), entry.getValue(), offset));
      offset += entry.getValue().numel() + padding;
    }
    elementCount = offset;
  }

  /** Returns each parameter's part of {@code flats}, which has one tensor for each rank. */
  List<TensorDescriptor> splitParameters(List<TensorDescriptor> flats) {
    int lastRank = flats.size() - 1;
    // A moment keeps the final padding that is trimmed from the master weights.
    if (flats.get(lastRank).numel() >= masters.get(lastRank).numel()
        && IntStream.range(0, lastRank)
            .allMatch(it -> flats.get(it).numel() == masters.get(it).numel())) {
      return splitPartitions(flats);
    }
    List<List<Parameter>> overlapping = findOverlappingParameters();
    for (int rank = 0; rank < flats.size(); rank++) {
      if (flats.get(rank).numel()
          != overlapping.get(rank).stream().mapToLong(it -> it.shape.numel()).sum()) {
        return splitPartitions(flats);
      }
    }
    // DeepSpeed's Muon keeps, on each rank, the whole of every matrix that its range overlaps.
    Map<String, TensorDescriptor> tensors = new LinkedHashMap<>();
    for (int rank = 0; rank < flats.size(); rank++) {
      long offset = 0;
      for (Parameter parameter : overlapping.get(rank)) {
        TensorDescriptor flat = flats.get(rank);
        tensors.putIfAbsent(parameter.name, sliceParameter(parameter, flat, flat.data(), offset));
        offset += parameter.shape.numel();
      }
    }
    return tensors.size() == parameters.size()
        ? List.copyOf(tensors.values())
        : splitPartitions(flats);
  }

  /** Returns, for each rank, the parameters that have an element in its range. */
  private List<List<Parameter>> findOverlappingParameters() {
    List<List<Parameter>> overlapping = new ArrayList<>();
    long rangeEnd = 0;
    int first = 0;
    for (TensorDescriptor master : masters) {
      while (first < parameters.size() && parameters.get(first).end() <= rangeEnd) {
        first++;
      }
      rangeEnd += master.numel();
      int end = first;
      while (end < parameters.size() && parameters.get(end).start < rangeEnd) {
        end++;
      }
      overlapping.add(parameters.subList(first, end));
    }
    return overlapping;
  }

  private List<TensorDescriptor> splitPartitions(List<TensorDescriptor> flats) {
    ByteSource data = ConcatenatedSource.of(flats.stream().map(TensorDescriptor::data).toList());
    TensorDescriptor template = flats.get(0);
    List<TensorDescriptor> tensors =
        parameters.stream().map(it -> sliceParameter(it, template, data, it.start)).toList();
    DType dtype = template.dtype();
    requireOnlyPadding(data.length() - dtype.byteCount(elementCount), dtype, flats.size());
    return tensors;
  }

  private static TensorDescriptor sliceParameter(
      Parameter parameter, TensorDescriptor template, ByteSource data, long elementOffset) {
    DType dtype = template.dtype();
    return new TensorDescriptor(
        parameter.name,
        dtype,
        parameter.shape,
        data.slice(dtype.byteCount(elementOffset), dtype.byteCount(parameter.shape.numel())),
        template.file());
  }

  /** A remainder larger than the padding means that the shapes belong to another model. */
  static void requireOnlyPadding(long remainingBytes, DType dtype, int rankCount) {
    if (remainingBytes >= dtype.byteCount(2L * rankCount)) {
      throw InvalidDataException.unsupported(
          "its ranks cannot be joined: they hold %d bytes more than the parameters' shapes need",
          remainingBytes);
    }
  }
}
