package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.ZeroLayout;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.StripedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * Merges DeepSpeed ZeRO ranks, which hold flat partitions of the master weights and the moments.
 */
public final class ZeroMerger {
  static final String MODULE = "module.";
  static final String FROZEN = "frozen_param_fragments.";
  private static final String STATE = "optimizer_state_dict.";
  private static final Pattern OPTIMIZER_STATE =
      Pattern.compile("optimizer_state_dict\\.\\w+\\.state\\.(\\d+)\\.(\\w+)");

  private final List<RankFile> models;
  private final List<RankFile> optimizers;
  private final List<Map<String, TensorDescriptor>> optimizerTensors;
  private final ZeroLayout model;
  private final ZeroLayout partition;

  /** Both lists must be sorted by rank. */
  public ZeroMerger(List<RankFile> models, List<RankFile> optimizers) {
    if (models.isEmpty() || optimizers.isEmpty()) {
      throw new InvalidDataException(
          "the files *_%s_states.pt are missing, and ZeRO's weights need them",
          models.isEmpty() ? "model" : "optim");
    }
    this.models = models;
    this.optimizers = optimizers;
    optimizerTensors = optimizers.stream().map(RankFile::indexTensorsByName).toList();
    model = requireLayout(models.get(0));
    partition = requireLayout(optimizers.get(0));
    if (partition.worldSize() != optimizers.size()
        || models.size() != (partition.stage() == 3 ? partition.worldSize() : 1)) {
      throw new InvalidDataException(
          "a rank is missing, or is of another world size: the world size is %d, but found %d optimizer files and %d model files",
          partition.worldSize(), optimizers.size(), models.size());
    }
    for (RankFile rank : optimizers) {
      requireSame(
          requireLayout(rank).worldSize() == partition.worldSize()
              && requireLayout(rank).stage() == partition.stage(),
          rank,
          "world size or stage");
    }
    for (RankFile rank : models) {
      requireSame(requireLayout(rank).step() == model.step(), rank, "step");
    }
  }

  private static ZeroLayout requireLayout(RankFile rank) {
    ZeroLayout layout = rank.contents().zeroLayout();
    if (layout == null) {
      throw InvalidDataException.unsupported(
          "its ranks cannot be joined: %s does not record the ZeRO partitioning",
          rank.file().path());
    }
    return layout;
  }

  private static void requireSame(boolean isSame, RankFile rank, String property) {
    if (!isSame) {
      throw new InvalidDataException(
          "%s is of another %s than rank 0", rank.file().path(), property);
    }
  }

  /** Throws unless all ranks' optimizers have the same step count. Reads one scalar of each. */
  public void checkSteps(FileAccess access) {
    Optional<String> counter =
        optimizerTensors.get(0).keySet().stream()
            .filter(name -> name.endsWith(".step"))
            .findFirst();
    if (counter.isEmpty()) {
      return;
    }
    List<TensorDescriptor> counters = collectFromRanks(counter.get(), optimizerTensors);
    List<ByteBuffer> steps =
        access
            .threads()
            .map(
                Threads.MAX_CONCURRENT_REQUESTS,
                counters,
                step -> RankFile.readPrefix(step, Long.BYTES, access));
    for (int rank = 0; rank < steps.size(); rank++) {
      requireSame(steps.get(rank).equals(steps.get(0)), optimizers.get(rank), "step");
    }
  }

  /** Returns the module's state dict, with the master weights for the trained parameters. */
  public List<TensorDescriptor> mergeWeights() {
    Map<String, TensorDescriptor> weights = mergeParameters(this::getMasterName, group -> true);
    if (partition.stage() == 3 && !model.frozen().isEmpty()) {
      List<Map<String, TensorDescriptor>> modelTensors =
          models.stream().map(RankFile::indexTensorsByName).toList();
      for (Map.Entry<String, Shape> frozen : model.frozen().entrySet()) {
        String name = frozen.getKey();
        List<TensorDescriptor> fragments = collectFromRanks(FROZEN + name, modelTensors);
        List<ByteSource> streams = fragments.stream().map(TensorDescriptor::data).toList();
        weights.put(name, mergeStripes(name, frozen.getValue(), fragments.get(0), streams, 0));
      }
    }
    for (TensorDescriptor tensor : models.get(0).contents().tensors()) {
      String name = tensor.name().substring(Math.min(MODULE.length(), tensor.name().length()));
      if (tensor.name().startsWith(MODULE)
          && !model.aliases().containsKey(name)
          && !weights.containsKey(name)) {
        if (partition.stage() == 3 && tensor.numel() == 0 && !model.buffers().contains(name)) {
          throw InvalidDataException.unsupported(
                  "its ranks cannot be joined: no file holds its values")
              .withTensorName(name);
        }
        weights.put(name, withStoredName(name, tensor));
      }
    }
    for (Map.Entry<String, String> alias : model.aliases().entrySet()) {
      TensorDescriptor stored = weights.get(alias.getValue());
      if (stored != null) {
        weights.putIfAbsent(alias.getKey(), withStoredName(alias.getKey(), stored));
      }
    }
    return List.copyOf(weights.values());
  }

  /**
   * Returns each flat state, such as {@code exp_avg}, as {@code NAME.STATE}, and rank 0's scalars.
   * A parameter has only the states that its group keeps.
   */
  public List<TensorDescriptor> mergeMoments() {
    Map<String, String> prefixesByState = new LinkedHashMap<>();
    List<TensorDescriptor> moments = new ArrayList<>();
    for (TensorDescriptor tensor : optimizerTensors.get(0).values()) {
      Matcher state = OPTIMIZER_STATE.matcher(tensor.name());
      if (state.matches() && tensor.shape().rank() == 1) {
        prefixesByState.putIfAbsent(state.group(2), tensor.name().substring(0, state.start(1)));
      } else if (state.matches()) {
        moments.add(tensor.withName(tensor.name().substring(state.start(1) - "state.".length())));
      }
    }
    prefixesByState.forEach((state, prefix) -> {
      IntFunction<String> flatName = group -> prefix + group + "." + state;
      IntPredicate hasState =
          group -> optimizerTensors.stream().anyMatch(it -> it.containsKey(flatName.apply(group)));
      for (TensorDescriptor moment : mergeParameters(flatName, hasState).values()) {
        moments.add(withStoredName(moment.name() + "." + state, moment));
      }
    });
    return moments;
  }

  /** Unlike {@link TensorDescriptor#withName}, this changes the stored name too. */
  static TensorDescriptor withStoredName(String name, TensorDescriptor tensor) {
    return new TensorDescriptor(name, tensor.dtype(), tensor.shape(), tensor.data(), tensor.file());
  }

  private String getMasterName(int group) {
    return STATE
        + (partition.stage() == 3 ? "fp32_flat_groups." : "single_partition_of_fp32_groups.")
        + group;
  }

  /**
   * @param flatName maps a group index to the name of a rank's flat tensor
   * @param isStored whether a group has that tensor
   */
  private Map<String, TensorDescriptor> mergeParameters(
      IntFunction<String> flatName, IntPredicate isStored) {
    if (partition.stage() == 3) {
      return mergeStage3(flatName, isStored);
    }
    Map<String, TensorDescriptor> parameters = new LinkedHashMap<>();
    for (int group = 0; group < model.groups().size(); group++) {
      if (isStored.test(group)) {
        long[] paddings =
            group < partition.paddings().size() ? partition.paddings().get(group) : new long[0];
        new ZeroGroup(
                model.groups().get(group),
                paddings,
                collectFromRanks(getMasterName(group), optimizerTensors))
            .splitParameters(collectFromRanks(flatName.apply(group), optimizerTensors))
            .forEach(it -> parameters.put(it.name(), it));
      }
    }
    return parameters;
  }

  /** A rank's flat tensors are one stream, whose boundaries need not match the parameter groups. */
  private Map<String, TensorDescriptor> mergeStage3(
      IntFunction<String> flatName, IntPredicate isStored) {
    Map<String, TensorDescriptor> parameters = new LinkedHashMap<>();
    Deque<Map.Entry<String, Shape>> remaining = new ArrayDeque<>();
    model.groups().forEach(group -> remaining.addAll(group.entrySet()));
    // Adjacent flat tensors that all hold this state, or that all do not, are handled together.
    for (int first = 0, end = 0; first == 0 || hasMaster(first); first = end) {
      boolean hasState = isStored.test(first);
      List<List<TensorDescriptor>> flats = new ArrayList<>();
      do {
        flats.add(
            collectFromRanks(
                hasState ? flatName.apply(end) : getMasterName(end), optimizerTensors));
        end++;
      } while (hasMaster(end) && isStored.test(end) == hasState);
      List<ByteSource> streams =
          IntStream.range(0, optimizers.size())
              .mapToObj(rank ->
                  ConcatenatedSource.of(flats.stream().map(it -> it.get(rank).data()).toList()))
              .toList();
      TensorDescriptor template = flats.get(0).get(0);
      long offset = 0;
      while (!remaining.isEmpty() && (offset < streams.get(0).length() || !hasMaster(end))) {
        Map.Entry<String, Shape> parameter = remaining.remove();
        TensorDescriptor merged =
            mergeStripes(parameter.getKey(), parameter.getValue(), template, streams, offset);
        if (hasState) {
          parameters.put(parameter.getKey(), merged);
        }
        offset += template.dtype().byteCount(computePartitionSize(parameter.getValue()));
      }
      ZeroGroup.requireOnlyPadding(
          streams.get(0).length() - offset, template.dtype(), optimizers.size());
    }
    return parameters;
  }

  private boolean hasMaster(int group) {
    return optimizerTensors.get(0).containsKey(getMasterName(group));
  }

  private long computePartitionSize(Shape shape) {
    return (shape.numel() + optimizers.size() - 1) / optimizers.size();
  }

  private TensorDescriptor mergeStripes(
      String name, Shape shape, TensorDescriptor template, List<ByteSource> streams, long offset) {
    DType dtype = template.dtype();
    return new TensorDescriptor(
        name,
        dtype,
        shape,
        new StripedSource(
            streams,
            offset,
            dtype.byteCount(computePartitionSize(shape)),
            dtype.byteCount(shape.numel())),
        template.file());
  }

  private static List<TensorDescriptor> collectFromRanks(
      String name, List<Map<String, TensorDescriptor>> ranks) {
    List<TensorDescriptor> flats =
        ranks.stream().map(rank -> rank.get(name)).filter(Objects::nonNull).toList();
    if (flats.size() < ranks.size()
        || flats.stream().map(TensorDescriptor::dtype).distinct().count() > 1) {
      throw InvalidDataException.unsupported(
          "its ranks cannot be joined: not all of them hold '%s'", name);
    }
    return flats;
  }
}
