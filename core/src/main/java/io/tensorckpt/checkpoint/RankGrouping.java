package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.distributed.ConsolidatedMerger;
import io.tensorckpt.checkpoint.distributed.DcpFileCheck;
import io.tensorckpt.checkpoint.distributed.MegatronMerger;
import io.tensorckpt.checkpoint.distributed.PlacementMerger;
import io.tensorckpt.checkpoint.distributed.RankFile;
import io.tensorckpt.checkpoint.distributed.ZeroMerger;
import io.tensorckpt.checkpoint.distributed.ZeroStage0;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.dcp.DcpFileNames;
import io.tensorckpt.format.deepspeed.DeepSpeedFileNames;
import io.tensorckpt.format.pytorch.RankFileNames;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Merges the files of all ranks into one checkpoint. A file loaded by its own path is not merged.
 */
final class RankGrouping implements Grouping {
  private final Grouping.Context context;
  private final FileListing listing;

  RankGrouping(Grouping.Context context) {
    this.context = context;
    this.listing = context.listing();
  }

  @Override
  public boolean accepts(FileScanResult file, boolean isSidecar) {
    return !isSidecar && RankSet.of(file.file()).isPresent();
  }

  @Override
  public List<Checkpoint> buildCheckpoints(
      List<FileScanResult> files, List<FileScanResult> sidecars) {
    List<Checkpoint> checkpoints = new ArrayList<>();
    files.stream()
        .sorted(Comparator.comparing(rank -> rank.file().path(), NaturalOrder::compare))
        .collect(Collectors.groupingBy(rank -> RankSet.of(rank.file()).orElseThrow()))
        .forEach((set, ranks) -> checkpoints.addAll(buildCheckpoints(set, ranks)));
    return checkpoints;
  }

  /**
   * A subset of a directory may not have ranks, so its files stay separate if they fail to merge.
   */
  private List<Checkpoint> buildCheckpoints(RankSet set, List<FileScanResult> ranks) {
    boolean isFullyListed =
        listing.isInListedDirectory(ranks.get(0).file())
            || set.listPaths().stream().anyMatch(listing::hasGlob);
    List<Checkpoint> joined = isFullyListed || ranks.size() > 1 ? join(set, ranks) : null;
    return joined != null && (isFullyListed || joined.stream().allMatch(it -> it.failure() == null))
        ? joined
        : ranks.stream()
            .map(rank -> EntryFileGrouping.buildCheckpoint(rank, context.headers()))
            .toList();
  }

  /** Returns null if the files do not hold shards of the same tensors. */
  private @Nullable List<Checkpoint> join(RankSet set, List<FileScanResult> ranks) {
    List<RankFile> files = toRankFiles(ranks);
    if (set.kind() == RankSet.Kind.ZERO) {
      return joinZero(set, ranks);
    } else if (set.kind() == RankSet.Kind.MEGATRON) {
      Checkpoint merged = buildCheckpoint(set.glob(), ranks, () -> MegatronMerger.merge(files));
      FileReadException failure = merged.failure();
      return failure != null && failure.kind() == FailureKind.UNSUPPORTED ? null : List.of(merged);
    } else if (set.kind() == RankSet.Kind.CONSOLIDATED) {
      JsonValue params =
          readConfig(ranks.get(0).file().parentDirectory(), RankFileNames.CONSOLIDATED_CONFIG);
      return ranks.size() == 1 && ConsolidatedMerger.inferWorldSize(files.get(0), params) <= 1
          ? null
          : List.of(
              buildCheckpoint(
                  set.glob(),
                  ranks,
                  () -> ConsolidatedMerger.join(files, params, listing.access())));
    } else if (files.stream().allMatch(rank -> rank.contents().shardPlacements().isEmpty())) {
      return null;
    } else if (isConsolidatedInParent(ranks.get(0).file())) {
      return List.of();
    }
    return List.of(buildCheckpoint(set.glob(), ranks, () -> joinByPlacement(set, ranks)));
  }

  private List<TensorDescriptor> joinByPlacement(RankSet set, List<FileScanResult> ranks) {
    checkWorldSize(ranks);
    List<TensorDescriptor> tensors = PlacementMerger.join(toRankFiles(ranks));
    if (set.kind() == RankSet.Kind.DCP_SAFETENSORS) {
      DcpFileCheck.requireAllFiles(toRankFiles(ranks));
      checkVocabulary(tensors, readDcpConfig(ranks.get(0).file().parentDirectory()));
    }
    return tensors;
  }

  private @Nullable List<Checkpoint> joinZero(RankSet set, List<FileScanResult> ranks) {
    if (ranks.stream().noneMatch(rank -> DeepSpeedFileNames.isZeroPartition(rank.file().name()))) {
      return readUnpartitioned(set, ranks);
    }
    List<FileScanResult> models =
        ranks.stream()
            .filter(rank -> !DeepSpeedFileNames.isOptimizerFile(rank.file().name()))
            .toList();
    List<FileScanResult> optimizers =
        ranks.stream()
            .filter(rank -> DeepSpeedFileNames.isOptimizerFile(rank.file().name()))
            .toList();
    ZeroMerger[] parts = new ZeroMerger[1];
    Checkpoint model =
        buildCheckpoint(
            set.glob(),
            Stream.concat(models.stream(), optimizers.stream()).toList(),
            () -> {
              if (ranks.stream()
                  .anyMatch(rank -> DeepSpeedFileNames.isModelParallel(rank.file().name()))) {
                throw InvalidDataException.unsupported(
                    "its ranks cannot be joined: tensor, pipeline and expert parallelism are unsupported. Each file can be loaded by its own path");
              }
              parts[0] = new ZeroMerger(toRankFiles(models), toRankFiles(optimizers));
              parts[0].checkSteps(listing.access());
              return parts[0].mergeWeights();
            });
    return selectZeroCheckpoints(
        set,
        model,
        Stream.concat(optimizers.stream(), models.stream()).toList(),
        () -> parts[0].mergeMoments());
  }

  /** Reads the one file of ZeRO stage 0. Returns null if the files are not that. */
  private @Nullable List<Checkpoint> readUnpartitioned(RankSet set, List<FileScanResult> ranks) {
    RankFile file = toRankFiles(ranks).get(0);
    if (ranks.size() > 1 || !ZeroStage0.holdsWholeModel(file)) {
      return null;
    }
    Checkpoint model = buildCheckpoint(set.glob(), ranks, () -> ZeroStage0.getWeights(file));
    List<TensorDescriptor> state = ZeroStage0.getTrainingState(file);
    return state.isEmpty() && !listing.hasGlob(set.getOptimizerGlob())
        ? List.of(model)
        : selectZeroCheckpoints(set, model, ranks, () -> state);
  }

  /** Returns the model, the optimizer or both, depending on the glob that was loaded. */
  private List<Checkpoint> selectZeroCheckpoints(
      RankSet set,
      Checkpoint model,
      List<FileScanResult> ranks,
      Supplier<List<TensorDescriptor>> state) {
    if (listing.hasGlob(set.glob()) || model.failure() != null) {
      return List.of(model);
    }
    Checkpoint merged = buildCheckpoint(set.getOptimizerGlob(), ranks, state);
    Checkpoint optimizer =
        Checkpoint.of(
            merged.path(),
            Classification.ofState(Role.OPTIMIZER, merged.untransformedTensors()),
            ranks,
            merged.files(),
            merged.failures());
    return listing.hasGlob(set.getOptimizerGlob()) ? List.of(optimizer) : List.of(model, optimizer);
  }

  private static List<RankFile> toRankFiles(List<FileScanResult> ranks) {
    return ranks.stream().map(rank -> new RankFile(rank.file(), rank.metadata())).toList();
  }

  private static Checkpoint buildCheckpoint(
      String path, List<FileScanResult> ranks, Supplier<List<TensorDescriptor>> join) {
    List<FileReadException> failures =
        new ArrayList<>(
            ranks.stream().map(FileScanResult::error).filter(Objects::nonNull).toList());
    List<TensorDescriptor> tensors = List.of();
    try {
      tensors = failures.isEmpty() ? join.get() : tensors;
    } catch (InvalidDataException | FileReadException e) {
      failures.add(FileReadException.of(path, e));
    }
    List<StoredFile> files =
        ranks.stream().flatMap(FileScanResult::streamWithReferencedFiles).distinct().toList();
    return Checkpoint.of(path, ranks, files, tensors, failures);
  }

  /** Returns the config, or the missing value if it is absent or unreadable. */
  private JsonValue readConfig(String directory, String name) {
    try {
      return context.configs().readFile(directory, name);
    } catch (InvalidDataException | FileReadException unreadable) {
      return JsonValue.MISSING;
    }
  }

  private JsonValue readDcpConfig(String directory) {
    JsonValue config = readConfig(directory, ConfigFiles.MODEL_CONFIG);
    return config.isMissing()
            && PathUtils.getFileName(directory).equals(DcpFileNames.SHARD_DIRECTORY)
        ? readConfig(PathUtils.getParent(directory), ConfigFiles.MODEL_CONFIG)
        : config;
  }

  /** DCP leaves the ranks' files in {@code sharded/} after consolidating them into its parent. */
  private boolean isConsolidatedInParent(StoredFile rankFile) {
    return PathUtils.getFileName(rankFile.parentDirectory()).equals(DcpFileNames.SHARD_DIRECTORY)
        && context.candidates().stream()
            .anyMatch(it ->
                it.file().parentDirectory().equals(PathUtils.getParent(rankFile.parentDirectory()))
                    && DcpFileNames.isConsolidatedFile(it.file().name()));
  }

  private static void checkWorldSize(List<FileScanResult> ranks) {
    for (FileScanResult rank : ranks) {
      int worldSize = RankFileNames.parseWorldSize(rank.file().name()).orElse(ranks.size());
      if (worldSize != ranks.size()) {
        throw new InvalidDataException(
            "a rank is missing, or is of another world size: %s implies %d rank files, found %d",
            rank.file().name(), worldSize, ranks.size());
      }
    }
  }

  /** DCP's safetensors store no global shapes, so only the config reveals a missing last rank. */
  private static void checkVocabulary(List<TensorDescriptor> tensors, JsonValue config) {
    long vocabularySize = config.get("vocab_size").integer(0);
    for (TensorDescriptor tensor : tensors) {
      if (Embeddings.isInputEmbedding(tensor.name())
          && tensor.shape().rank() == 2
          && tensor.shape().dim(0) < vocabularySize) {
        throw new InvalidDataException(
                "the last rank is missing: expected vocab_size=%d rows, found %d",
                vocabularySize, tensor.shape().dim(0))
            .withTensorName(tensor.name());
      }
    }
  }
}
