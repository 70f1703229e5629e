package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.finding.Finding;
import java.io.Serializable;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The position of a pair of checkpoints in a run.
 *
 * @param run the run's directory
 * @param baseNumber null if there is no base, or if it is the model that the run started from
 * @param path the step's directory or file
 * @param missingFiles the files that other steps have and this one does not, between commas; null
 *     if there are none
 * @param log the last entry of the step's log
 * @param findings those from the step's log and configs. The second step also holds those of the
 *     first, if that has no pair
 */
public record StepInfo(
    String run,
    long number,
    @Nullable Long baseNumber,
    String path,
    @Nullable String missingFiles,
    TrainerLog log,
    List<Finding> findings)
    implements Serializable {}
