package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.Placement;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.ShardedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Merges shards that record their own placement: DTensors, ShardedTensors and DCP's chunks. */
public final class PlacementMerger {
  private record RankTensor(@Nullable Placement placement, TensorDescriptor tensor) {}

  private PlacementMerger() {}

  public static List<TensorDescriptor> join(List<RankFile> ranks) {
    Map<String, List<RankTensor>> parts = new LinkedHashMap<>();
    Set<String> shardedNames = new LinkedHashSet<>();
    ranks.forEach(rank ->
        rank.contents().shardPlacements().values().forEach(it -> shardedNames.add(it.name())));
    for (RankFile rank : ranks) {
      Map<String, Placement> placements = rank.contents().shardPlacements();
      for (Placement placement : placements.values()) {
        if (placement instanceof Placement.Unknown unknown) {
          throw InvalidDataException.unsupported("its ranks cannot be joined: %s", unknown.reason())
              .withTensorName(unknown.name());
        }
      }
      for (TensorDescriptor tensor : rank.contents().tensors()) {
        Placement placement = placements.get(tensor.name());
        // Tensors under a DTensor's _spec describe its mesh, and are not weights.
        int mesh = tensor.name().indexOf("._spec.");
        if (placement != null
            || mesh < 0
            || !shardedNames.contains(tensor.name().substring(0, mesh))) {
          String name = placement == null ? tensor.name() : placement.name();
          parts
              .computeIfAbsent(name, key -> new ArrayList<>())
              .add(new RankTensor(placement, tensor));
        }
      }
    }
    shardedNames.removeAll(parts.keySet());
    if (!shardedNames.isEmpty()) {
      throw new InvalidDataException("a rank is missing: no file holds a shard of it")
          .withTensorName(shardedNames.iterator().next());
    }
    List<TensorDescriptor> joined = new ArrayList<>();
    parts.forEach((name, shards) -> {
      try {
        joined.add(
            shards.stream().allMatch(part -> part.placement == null)
                ? selectReplica(shards.stream().map(RankTensor::tensor).toList())
                : joinShards(name, shards));
      } catch (InvalidDataException e) {
        throw e.withTensorName(name);
      }
    });
    return joined;
  }

  /** A buffer may differ from rank to rank, and loaders take the first. A step counter may not. */
  private static TensorDescriptor selectReplica(List<TensorDescriptor> copies) {
    TensorDescriptor first = copies.get(0);
    if (copies.stream()
        .anyMatch(it -> !it.shape().equals(first.shape()) || it.dtype() != first.dtype())) {
      throw InvalidDataException.unsupported(
          "its ranks cannot be joined: expected %s %s on every rank, since no placement is stored",
          first.dtype(), first.shape());
    }
    boolean isCounter =
        first.numel() == 1
            && first.dtype() != DType.STRING
            && first.name().matches("(?s)(.*[._])?steps?");
    return isCounter
        ? EqualityCheckedSource.fromCopies(copies, "the ranks are from different steps")
        : first;
  }

  private static TensorDescriptor joinShards(String name, List<RankTensor> parts) {
    TensorDescriptor first = parts.get(0).tensor;
    long[] meshSizes = inferMeshSizes(parts);
    Map<Shape, ShardedSource.Box> boxes = new LinkedHashMap<>();
    Set<Shape> globalShapes = new HashSet<>();
    for (RankTensor part : parts) {
      Shape localShape = part.tensor.shape();
      Shape origin;
      if (part.tensor.dtype() != first.dtype() || first.dtype().unitElements() != 1) {
        throw InvalidDataException.unsupported(
            "its ranks cannot be joined: they hold %s and %s", first.dtype(), part.tensor.dtype());
      } else if (part.placement instanceof Placement.OnMesh onMesh) {
        globalShapes.add(onMesh.globalShape());
        origin =
            localShape.numel() == 0
                ? localShape
                : MeshSharding.computeOffsets(onMesh, meshSizes, localShape);
      } else if (part.placement instanceof Placement.Box box) {
        Optional.ofNullable(box.globalShape()).ifPresent(globalShapes::add);
        origin = box.origin();
      } else {
        throw new InvalidDataException(
            "the ranks are from different runs: only some of them shard it");
      }
      if (localShape.numel() > 0) {
        boxes.putIfAbsent(origin, new ShardedSource.Box(origin, localShape, part.tensor.data()));
      }
    }
    if (globalShapes.size() > 1) {
      throw new InvalidDataException(
          "the ranks are from different runs: expected one global shape, found %s", globalShapes);
    }
    Shape globalShape =
        globalShapes.isEmpty()
            ? computeExtent(boxes.values(), first.shape())
            : globalShapes.iterator().next();
    try {
      return new TensorDescriptor(
          name,
          first.dtype(),
          globalShape,
          ShardedSource.of(globalShape, first.dtype().unitBytes(), List.copyOf(boxes.values())),
          first.file());
    } catch (InvalidDataException e) {
      throw new InvalidDataException(
          "a rank is missing, or is of another world size: the shards do not cover shape %s exactly once",
          globalShape);
    }
  }

  /** Not every version of torch stores a mesh's shape, but every rank stores its coordinates. */
  private static long[] inferMeshSizes(List<RankTensor> parts) {
    long[] sizes = new long[Shape.MAX_RANK];
    for (RankTensor part : parts) {
      if (part.placement instanceof Placement.OnMesh onMesh) {
        for (int axis = 0; axis < onMesh.coordinates().rank(); axis++) {
          sizes[axis] = Math.max(sizes[axis], onMesh.coordinates().dim(axis) + 1);
        }
      }
    }
    return sizes;
  }

  private static Shape computeExtent(Collection<ShardedSource.Box> boxes, Shape defaultShape) {
    long[] dims = new long[defaultShape.rank()];
    for (ShardedSource.Box box : boxes) {
      int rank = Math.min(dims.length, Math.min(box.origin().rank(), box.size().rank()));
      for (int axis = 0; axis < rank; axis++) {
        dims[axis] = Math.max(dims[axis], box.origin().dim(axis) + box.size().dim(axis));
      }
    }
    return boxes.isEmpty() ? defaultShape : Shape.of(dims);
  }
}
