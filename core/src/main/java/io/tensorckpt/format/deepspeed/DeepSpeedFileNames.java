package io.tensorckpt.format.deepspeed;

import java.util.regex.Pattern;

/** The names of the files in one DeepSpeed save. Their content is in PyTorch's format. */
public final class DeepSpeedFileNames {
  /** Matches all files of a save, and is the path of its model. */
  public static final String MODEL_GLOB = "*_states.pt";

  /** Matches the same files as {@link #MODEL_GLOB}, and is the path of the optimizer. */
  public static final String OPTIMIZER_GLOB = "*_{optim,model}_states.pt";

  /** The model file of the first model-parallel rank, below ZeRO stage 3. */
  public static final String FIRST_MODEL_FILE = "mp_rank_00_model_states.pt";

  private static final String SUFFIX = "_states.pt";

  private static final Pattern RANK_FILE =
      Pattern.compile("(?:.*_)?(?:mp|expp)_rank_\\d+.*_states\\.pt|layer_\\d+.*_states\\.pt");
  private static final Pattern MODEL_PARALLEL =
      Pattern.compile("mp_rank_0*[1-9]|^layer_|expp_rank");
  private static final Pattern LATER_ZERO_RANK = Pattern.compile("zero_pp_rank_[1-9]");

  private DeepSpeedFileNames() {}

  public static boolean hasStatesSuffix(String fileName) {
    return fileName.endsWith(SUFFIX);
  }

  public static boolean isRankFile(String fileName) {
    return hasStatesSuffix(fileName) && RANK_FILE.matcher(fileName).matches();
  }

  public static boolean isOptimizerFile(String fileName) {
    return fileName.contains("optim_states") && isRankFile(fileName);
  }

  /** Returns whether the file holds one data-parallel rank's partition. */
  public static boolean isZeroPartition(String fileName) {
    return fileName.contains("zero_pp_rank");
  }

  /** Returns whether the file holds the partition of a data-parallel rank other than 0. */
  public static boolean isLaterZeroPartition(String fileName) {
    return LATER_ZERO_RANK.matcher(fileName).find();
  }

  /** Returns whether only tensor, pipeline or expert parallelism writes a file of this name. */
  public static boolean isModelParallel(String fileName) {
    return MODEL_PARALLEL.matcher(fileName).find();
  }
}
