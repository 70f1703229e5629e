package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.StoredFile;
import java.util.List;

/**
 * One step of a training run.
 *
 * @param path its directory or file
 * @param missingFiles the files that other steps have and this one does not have
 */
public record Step(
    long number,
    String path,
    boolean isFirst,
    List<Checkpoint> checkpoints,
    List<StoredFile> files,
    List<String> missingFiles,
    boolean isReadable) {
  /** Replaces the numbers that vary within a series by {@code *}, as in {@code seed1_step*}. */
  public static String maskName(String name) {
    return StepName.maskNumbers(name);
  }
}
