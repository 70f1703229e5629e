package io.tensorckpt.checkpoint;

import io.tensorckpt.format.dcp.DcpFileNames;
import io.tensorckpt.format.deepspeed.DeepSpeedFileNames;
import io.tensorckpt.format.index.ShardName;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.format.pytorch.RankFileNames;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.List;
import java.util.Optional;

/**
 * The files that the ranks of one save wrote, identified by their names.
 *
 * @param glob matches all of the files, and is the path of their checkpoint
 */
record RankSet(Kind kind, String glob) {
  enum Kind {
    ZERO,
    CONSOLIDATED,
    DCP_METADATA,
    DCP_SAFETENSORS,
    MEGATRON,
    STATE_DICTS
  }

  /** Returns the set that {@code file} belongs to, or empty if its name is not a rank's. */
  static Optional<RankSet> of(StoredFile file) {
    String name = file.name();
    if (DeepSpeedFileNames.isRankFile(name)) {
      return of(file, Kind.ZERO, DeepSpeedFileNames.MODEL_GLOB);
    } else if (MegatronFileNames.isRankFile(file.path())) {
      String iteration = ShardName.escapeGlob(PathUtils.getParent(file.parentDirectory()));
      return Optional.of(
          new RankSet(Kind.MEGATRON, PathUtils.resolve(iteration, MegatronFileNames.RANK_GLOB)));
    } else if (RankFileNames.isConsolidated(name)) {
      return of(file, Kind.CONSOLIDATED, RankFileNames.CONSOLIDATED_GLOB);
    } else if (DcpFileNames.isRankMetadata(name)) {
      return of(file, Kind.DCP_METADATA, DcpFileNames.RANK_METADATA_GLOB);
    } else if (DcpFileNames.parseSafetensorsName(name).isPresent()) {
      return of(file, Kind.DCP_SAFETENSORS, DcpFileNames.SAFETENSORS_GLOB);
    }
    return RankFileNames.findStateDictGlob(name).flatMap(glob -> of(file, Kind.STATE_DICTS, glob));
  }

  private static Optional<RankSet> of(StoredFile file, Kind kind, String nameGlob) {
    return Optional.of(
        new RankSet(
            kind, PathUtils.resolve(ShardName.escapeGlob(file.parentDirectory()), nameGlob)));
  }

  /** Returns the path of the optimizer checkpoint of a {@link Kind#ZERO} set. */
  String getOptimizerGlob() {
    return PathUtils.resolve(PathUtils.getParent(glob), DeepSpeedFileNames.OPTIMIZER_GLOB);
  }

  /** Returns the paths of the checkpoints that the files can form. */
  List<String> listPaths() {
    return kind == Kind.ZERO ? List.of(glob, getOptimizerGlob()) : List.of(glob);
  }
}
