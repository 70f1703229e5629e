package io.tensorckpt.format.megatron;

import io.tensorckpt.io.PathUtils;
import java.util.Set;
import java.util.regex.Pattern;

/** The names of the files in one Megatron iteration. */
public final class MegatronFileNames {
  /** Holds the arguments of a distributed checkpoint, unless an item of the checkpoint does. */
  public static final String COMMON_STATE = "common.pt";

  public static final String RUN_CONFIG = "run_config.yaml";

  /** Matches the files of all ranks in the legacy format, relative to the iteration. */
  public static final String RANK_GLOB = "mp_rank_*/model_optim_rng.pt";

  /** The sidecars that describe Megatron's files, and not the model. */
  public static final Set<String> BOOKKEEPING =
      Set.of("metadata.json", RUN_CONFIG, "latest_checkpointed_iteration.txt");

  private static final Pattern RANK_DIRECTORY = Pattern.compile("mp_rank_\\d+(_\\d+){0,2}");

  private MegatronFileNames() {}

  /** Returns whether {@code path} is that of one rank's file in the legacy format. */
  public static boolean isRankFile(String path) {
    return path.endsWith("/model_optim_rng.pt") && isRankDirectory(PathUtils.getParent(path));
  }

  public static boolean isRankDirectory(String path) {
    return RANK_DIRECTORY.matcher(PathUtils.getFileName(path)).matches();
  }
}
