package io.tensorckpt.audit;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * The verdict on one checkpoint, run or pair. Headlines and exit statuses come from these records
 * alone.
 *
 * @param checkpoint for a run, its directory; null if a base has no counterpart
 * @param passed whether the command exits with 0
 * @param checkedFraction of the weights' bytes, the fraction that was decoded and checked, or
 *     compared
 * @param relativeL2 of a pair's matrices; null otherwise
 */
public record Summary(
    @Nullable String checkpoint,
    @Nullable String baseCheckpoint,
    Verdict verdict,
    boolean passed,
    double checkedFraction,
    long errorCount,
    long warningCount,
    @Nullable Double relativeL2,
    String message)
    implements Serializable {
  Summary appendMessage(String text) {
    return new Summary(
        checkpoint,
        baseCheckpoint,
        verdict,
        passed,
        checkedFraction,
        errorCount,
        warningCount,
        relativeL2,
        message + " " + text);
  }
}
