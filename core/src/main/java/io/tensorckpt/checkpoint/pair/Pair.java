package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import org.jspecify.annotations.Nullable;

/**
 * Two checkpoints to compare, or one that is unpaired. The steps are set only in a training run.
 */
public record Pair(
    @Nullable Checkpoint loaded,
    @Nullable Checkpoint base,
    @Nullable Step step,
    @Nullable Long baseStep) {
  Pair(@Nullable Checkpoint loaded, @Nullable Checkpoint base) {
    this(loaded, base, null, null);
  }

  boolean isComplete() {
    return loaded != null && base != null;
  }
}
