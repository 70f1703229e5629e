package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.format.megatron.MegatronSettings;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Merges the ranks of Megatron Core's legacy format. Each numbers its own layers and experts from
 * 0. The training state is not merged, and is prefixed with its rank's directory.
 */
public final class MegatronMerger {
  private static final Pattern LAYER = Pattern.compile("^(decoder\\.layers\\.)(\\d{1,9})(?=\\.)");
  private static final Pattern CORE_WEIGHT =
      Pattern.compile("model\\d*\\.(decoder\\.layers|embedding)\\.");
  private static final Pattern EXPERT =
      Pattern.compile(
          "(\\.experts\\.local_experts\\.|\\.experts\\.linear_fc[12]\\.(?:weight|bias))(\\d{1,9})");

  private final MegatronModel model;
  private final int tensorRankCount;
  private final int pipelineRankCount;
  private final int expertRankCount;
  private final Map<String, RankFile> filesByDirectory = new LinkedHashMap<>();

  /** By virtual stage and then by pipeline rank, which is the order of the layers. */
  private final Map<Integer, Map<Integer, Stage>> stages = new TreeMap<>();

  private final List<TensorDescriptor> trainingState = new ArrayList<>();

  /** One stage's shards by name, in the order of expert rank and then of tensor rank. */
  private record Stage(Map<String, List<TensorDescriptor>> shardsByName) {}

  private MegatronMerger(List<RankFile> ranks, MegatronModel model) {
    this.model = model;
    tensorRankCount = model.settings().getCount("tensor_model_parallel_size", 1);
    pipelineRankCount = model.settings().getCount("pipeline_model_parallel_size", 1);
    expertRankCount = model.settings().getCount("expert_model_parallel_size", 1);
    ranks.forEach(
        it -> filesByDirectory.put(PathUtils.getFileName(it.file().parentDirectory()), it));
  }

  /**
   * Returns the whole tensors.
   *
   * @throws InvalidDataException with {@link FailureKind#UNSUPPORTED} if the files are intact, but
   *     their partitioning is unknown
   */
  public static List<TensorDescriptor> merge(List<RankFile> ranks) {
    if (!(ranks.get(0).contents().nameMapper() instanceof MegatronModel model)) {
      throw InvalidDataException.unsupported("the ranks do not have Megatron's args");
    }
    MegatronMerger merger = new MegatronMerger(ranks, model);
    MegatronSettings settings = model.settings();
    int expertTensorRankCount =
        settings.getCount("expert_tensor_parallel_size", merger.tensorRankCount);
    if (settings.getExpertCount() > 0 && expertTensorRankCount != merger.tensorRankCount) {
      merger.requireRankCount(expertTensorRankCount);
      throw InvalidDataException.unsupported("expert_tensor_parallel_size is unsupported");
    }
    // A missing rank is an error whatever the names are.
    merger.addRanks();
    if (ranks.stream()
        .flatMap(rank -> rank.contents().tensors().stream())
        .noneMatch(it -> CORE_WEIGHT.matcher(it.name()).lookingAt())) {
      throw InvalidDataException.unsupported("the ranks are not of Megatron Core's language model");
    } else if (!merger.filesByDirectory.isEmpty()) {
      throw new InvalidDataException(
          "%s is of another world size: %s",
          merger.filesByDirectory.keySet().iterator().next(), merger.describeParallelism());
    }
    return merger.mergeStages();
  }

  private void addRanks() {
    for (int pipeline = 0; pipeline < pipelineRankCount; pipeline++) {
      for (int expert = 0; expert < expertRankCount; expert++) {
        for (int tensor = 0; tensor < tensorRankCount; tensor++) {
          String directory =
              Formatting.format("mp_rank_%02d", tensor)
                  + (pipelineRankCount > 1 ? Formatting.format("_%03d", pipeline) : "")
                  + (expertRankCount > 1 ? Formatting.format("_%03d", expert) : "");
          addRank(directory, pipeline, expert);
        }
      }
    }
  }

  /** For ranks that form no grid: each stage needs a file for each slice of its weights. */
  private void requireRankCount(int expertTensorRankCount) {
    long expectedCount =
        pipelineRankCount
            * Math.max(
                tensorRankCount,
                (long) Math.min(tensorRankCount, expertTensorRankCount) * expertRankCount);
    if (filesByDirectory.size() < expectedCount) {
      throw new InvalidDataException(
          "a rank is missing: expected %d, found %d; %s",
          expectedCount, filesByDirectory.size(), describeParallelism());
    }
  }

  private String describeParallelism() {
    return Formatting.format(
        "args has %d tensor, %d pipeline and %d expert ranks",
        tensorRankCount, pipelineRankCount, expertRankCount);
  }

  private void addRank(String directory, int pipelineRank, int expertRank) {
    RankFile file = filesByDirectory.remove(directory);
    if (file == null) {
      throw new InvalidDataException(
          "the rank %s is missing: %s", directory, describeParallelism());
    } else if (!model.equals(file.contents().nameMapper())) {
      throw new InvalidDataException(
          "%s is of another iteration or model than the first rank", file.file().path());
    }
    for (TensorDescriptor tensor : file.contents().tensors()) {
      Matcher prefix = MegatronModel.RANK_PREFIX.matcher(tensor.name());
      if (!prefix.lookingAt() || tensor.name().contains("._extra_state")) {
        trainingState.add(
            ZeroMerger.withStoredName(directory + "." + tensor.name(), tensor).asTrainingState());
        continue;
      }
      int virtualStage = prefix.group(1).isEmpty() ? 0 : Integer.parseInt(prefix.group(1));
      stages
          .computeIfAbsent(virtualStage, key -> new TreeMap<>())
          .computeIfAbsent(pipelineRank, key -> new Stage(new LinkedHashMap<>()))
          .shardsByName
          .computeIfAbsent(
              renumberExpert(tensor.name().substring(prefix.end()), expertRank),
              key -> new ArrayList<>())
          .add(tensor);
    }
  }

  private String renumberExpert(String name, int expertRank) {
    if (expertRankCount > 1 && name.contains(".experts.") && !EXPERT.matcher(name).find()) {
      throw InvalidDataException.unsupported("its expert is unknown").withTensorName(name);
    }
    return addToIndex(
        EXPERT, name, (long) expertRank * (model.settings().getExpertCount() / expertRankCount));
  }

  /** Adds {@code offset} to the second group of {@code pattern}'s first match, if there is one. */
  private static String addToIndex(Pattern pattern, String name, long offset) {
    return pattern.matcher(name).replaceFirst(it -> "$1" + (Long.parseLong(it.group(2)) + offset));
  }

  private List<TensorDescriptor> mergeStages() {
    Map<String, TensorDescriptor> weights = new LinkedHashMap<>();
    long firstLayer = 0;
    for (Stage stage : stages.values().stream().flatMap(it -> it.values().stream()).toList()) {
      MegatronShards shards =
          new MegatronShards(stage.shardsByName, tensorRankCount, model.settings());
      long layerCount = 0;
      for (String localName : stage.shardsByName.keySet()) {
        Matcher layer = LAYER.matcher(localName);
        layerCount = Math.max(layerCount, layer.find() ? Long.parseLong(layer.group(2)) + 1 : 0);
        String name = addToIndex(LAYER, localName, firstLayer);
        int replicaCount = EXPERT.matcher(name).find() ? 1 : expertRankCount;
        TensorDescriptor weight = shards.merge(localName, replicaCount);
        if (weights.put(name, ZeroMerger.withStoredName(name, weight)) != null) {
          throw InvalidDataException.unsupported("several stages hold it").withTensorName(name);
        }
      }
      firstLayer += layerCount;
    }
    List<TensorDescriptor> tensors = new ArrayList<>(weights.values());
    tensors.addAll(trainingState);
    return tensors;
  }
}
