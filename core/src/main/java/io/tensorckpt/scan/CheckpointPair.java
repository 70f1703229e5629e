package io.tensorckpt.scan;

import io.tensorckpt.diff.ConfigComparison;
import io.tensorckpt.transform.quant.Rescaling;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * What the records of one pair of checkpoints share.
 *
 * @param checkpoint null if the base has no counterpart
 * @param baseCheckpoint null if the loaded checkpoint has none
 * @param step null outside a run
 * @param configs not compared between a run and the model that it started from
 */
public record CheckpointPair(
    @Nullable String checkpoint,
    @Nullable String baseCheckpoint,
    @Nullable StepInfo step,
    @Nullable Caveat caveat,
    ConfigComparison configs)
    implements Serializable {
  static CheckpointPair ofPaths(
      @Nullable String checkpoint,
      @Nullable String baseCheckpoint,
      @Nullable StepInfo step,
      @Nullable Caveat caveat) {
    return new CheckpointPair(checkpoint, baseCheckpoint, step, caveat, ConfigComparison.UNCHECKED);
  }

  /** What a reader must know to interpret the pair's metrics. */
  public enum Caveat {
    RESCALED(Rescaling.NOTE),
    ADAPTER_MERGED("the adapter was merged into the other side's model"),
    ADAPTER_NOT_MERGED(
        "one side is an adapter that cannot be merged into the other; only a PEFT directory is merged without the option adapter"),
    TRAINING_STATE("one side holds only training state, such as an optimizer's, and no weights"),
    STATE_ON_ONE_SIDE("only one side has training state"),
    NO_EARLIER_STEP("a model has no earlier step to be compared with"),
    NO_SERIES(
        "no two steps were compared: pass a run's directory, whose steps have names that differ only in numbers"),
    BASE_DELETED(
        "the previous step was deleted, so the update was not checked; keep at least two steps");

    private final String message;

    Caveat(String message) {
      this.message = message;
    }

    public boolean preventsComparison() {
      return this == ADAPTER_NOT_MERGED || this == TRAINING_STATE;
    }

    /** Returns whether the run's verdict is at best {@code incomplete}. */
    public boolean leavesRunIncomplete() {
      return this == NO_SERIES || this == BASE_DELETED;
    }

    public String getMessage() {
      return message;
    }
  }
}
