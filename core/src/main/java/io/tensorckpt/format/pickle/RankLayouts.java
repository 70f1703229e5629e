package io.tensorckpt.format.pickle;

import io.tensorckpt.format.Placement;
import io.tensorckpt.format.ZeroLayout;
import io.tensorckpt.format.deepspeed.DeepSpeedFileNames;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Parses the sharding metadata in the pickled objects of distributed training. */
public final class RankLayouts {
  private RankLayouts() {}

  /** Returns null if the file is not DeepSpeed's. */
  public static @Nullable ZeroLayout parseZeroLayout(String fileName, Object root)
      throws IOException {
    if (!DeepSpeedFileNames.hasStatesSuffix(fileName) || !(root instanceof PickleNode saved)) {
      return null;
    } else if (saved.find("optimizer_state_dict") instanceof PickleNode optimizer
        && optimizer.find("partition_count") != null) {
      // The bfloat16 optimizer of stage 0 stores no stage, and partitions as stage 1 does.
      Object stage = Objects.requireNonNullElse(optimizer.find("zero_stage"), 0L);
      Object worldSize = optimizer.get("partition_count");
      List<long[]> paddings = new ArrayList<>();
      for (Object group : getItems(optimizer.find("param_alignment_paddings"))) {
        paddings.add(getItems(group).stream().mapToLong(PickleValues::asLong).toArray());
      }
      return new ZeroLayout(
          PickleValues.asLong(stage instanceof PickleNode call ? call.getArgument(0) : stage),
          PickleValues.asLong(
              worldSize instanceof PickleNode list
                  ? PickleValues.getItem(list.items(), 0)
                  : worldSize),
          1,
          0,
          paddings,
          List.of(),
          Map.of(),
          Set.of(),
          Map.of());
    } else if (saved.find("param_shapes") == null && saved.find("dp_world_size") == null) {
      return null;
    }
    long step = saved.find("global_steps") instanceof Long steps ? steps : 0;
    long worldSize = saved.find("dp_world_size") instanceof Long size ? size : 0;
    long modelParallelSize = saved.find("mp_world_size") instanceof Long size ? size : 1;
    List<Map<String, Shape>> groups = new ArrayList<>();
    Set<String> buffers = new HashSet<>();
    Map<String, String> shared = new LinkedHashMap<>();
    // Every rank has the same tables, so only the first rank's are kept.
    if (DeepSpeedFileNames.isLaterZeroPartition(fileName)) {
      return new ZeroLayout(
          0, worldSize, modelParallelSize, step, List.of(), groups, Map.of(), buffers, shared);
    }
    for (Object group : getItems(saved.find("param_shapes"))) {
      groups.add(parseShapes(group));
    }
    for (Object name : getItems(saved.find("buffer_names"))) {
      buffers.add(PickleValues.asString(name));
    }
    Object sharedParameters = saved.find("shared_params");
    for (int i = 0;
        sharedParameters instanceof PickleNode aliases && i < aliases.entryCount();
        i++) {
      shared.put(PickleValues.asString(aliases.key(i)), PickleValues.asString(aliases.value(i)));
    }
    Map<String, Shape> frozen = parseShapes(saved.find("frozen_param_shapes"));
    return new ZeroLayout(
        0, worldSize, modelParallelSize, step, List.of(), groups, frozen, buffers, shared);
  }

  private static List<Object> getItems(@Nullable Object value) {
    return value instanceof PickleNode list ? list.items() : List.of();
  }

  private static Map<String, Shape> parseShapes(@Nullable Object value) throws IOException {
    Map<String, Shape> shapes = new LinkedHashMap<>();
    for (int i = 0; value instanceof PickleNode dict && i < dict.entryCount(); i++) {
      shapes.put(PickleValues.asString(dict.key(i)), PickleValues.asShape(dict.value(i)));
    }
    return shapes;
  }

  /**
   * Returns the placements by the shards' tensor names; empty unless {@code call} is a DTensor or
   * ShardedTensor.
   */
  static Map<String, Placement> parsePlacements(String name, String subclass, PickleNode call) {
    try {
      if (subclass.endsWith(".DTensor")) {
        return Map.of(
            name + "._local_tensor",
            parseMeshPlacement(name, getAttribute(call.getArgument(3), "_spec")));
      } else if (!subclass.endsWith(".ShardedTensor")) {
        return Map.of();
      }
      List<Object> state = PickleValues.asSequence(call.getArgument(3));
      Shape globalShape =
          PickleValues.asShape(getAttribute(PickleValues.getItem(state, 1), "size"));
      List<Object> shards = PickleValues.asSequence(state.get(0));
      // A rank may have no shard, but still records that the tensor exists.
      Map<String, Placement> parts =
          new HashMap<>(
              Map.of(name + ".0.0.tensor", new Placement.Box(name, globalShape, globalShape)));
      for (int i = 0; i < shards.size(); i++) {
        Object origin = getAttribute(getAttribute(shards.get(i), "metadata"), "shard_offsets");
        parts.put(
            name + ".0." + i + ".tensor",
            new Placement.Box(name, globalShape, PickleValues.asShape(origin)));
      }
      return Collections.unmodifiableMap(parts);
    } catch (InvalidDataException e) {
      return Map.of(
          name + "._local_tensor", new Placement.Unknown(name, String.valueOf(e.getMessage())));
    }
  }

  private static Placement parseMeshPlacement(String name, Object spec) {
    List<Placement.Split> splits = new ArrayList<>();
    for (Object item : PickleValues.asSequence(getAttribute(spec, "placements"))) {
      String callee = PickleNode.from(item).getCalleeName();
      String kind = callee.substring(callee.lastIndexOf('.') + 1);
      splits.add(
          switch (kind) {
            case "Replicate" -> new Placement.Split(-1, 1);
            case "Shard" -> new Placement.Split(parseShardAxis(item), 1);
            case "_StridedShard" ->
                new Placement.Split(
                    parseShardAxis(item), PickleValues.asLong(getAttribute(item, "split_factor")));
            default ->
                throw InvalidDataException.unsupported(
                    "the placement '%.60s' is unsupported", kind);
          });
    }
    Shape globalShape =
        PickleValues.asShape(PickleNode.from(getAttribute(spec, "tensor_meta")).getArgument(0));
    return new Placement.OnMesh(
        name,
        globalShape,
        splits,
        PickleValues.asShape(getAttribute(getAttribute(spec, "mesh"), "_coordinate_on_dim")));
  }

  private static int parseShardAxis(Object shard) {
    return Shape.checkRank(PickleValues.asLong(getAttribute(shard, "dim")));
  }

  /** The state of an object with {@code __slots__} is a pair, with the slots second. */
  private static Object getAttribute(Object object, String name) {
    PickleNode node = PickleNode.from(object);
    Object state = node.kind == PickleNode.Kind.CALL ? node.state : node;
    return (state instanceof PickleNode pair && pair.kind == PickleNode.Kind.TUPLE
            ? PickleNode.from(pair.getArgument(1))
            : PickleNode.from(state))
        .get(name);
  }
}
