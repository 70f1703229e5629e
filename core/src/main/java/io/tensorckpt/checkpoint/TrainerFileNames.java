package io.tensorckpt.checkpoint;

import io.tensorckpt.format.deepspeed.DeepSpeedFileNames;
import java.util.regex.Pattern;

/**
 * The exact names under which trainers save state: transformers, Accelerate, verl, DeepSpeed,
 * Megatron and Paddle. They classify a file only when its content cannot.
 */
public final class TrainerFileNames {
  private static final String VERL_RANK = "_world_size_\\d+_rank_\\d+\\.pt";

  private static final Pattern OPTIMIZER =
      Pattern.compile(
          "(rank\\d+-of-\\d+-)?optimizer(_\\d+)?\\.(pt|pth|bin|safetensors)|distrib_optim\\.pt"
              + "|.+\\.pdopt|optim"
              + VERL_RANK);

  private static final Pattern OTHER_STATE =
      Pattern.compile(
          "(scheduler|scaler|sampler|dl_state_dict)(_\\d+)?\\.(pt|bin)|rng_state(_\\d+)?\\.pth"
              + "|(random_states|custom_checkpoint)_\\d+\\.pkl|training_args\\.bin"
              + "|(latest_)?train_state\\.pt|extra_state"
              + VERL_RANK);

  private TrainerFileNames() {}

  public static boolean isStateFile(String fileName) {
    return isOptimizerFile(fileName) || OTHER_STATE.matcher(fileName).matches();
  }

  static boolean isOptimizerFile(String fileName) {
    return OPTIMIZER.matcher(fileName).matches() || DeepSpeedFileNames.isOptimizerFile(fileName);
  }
}
