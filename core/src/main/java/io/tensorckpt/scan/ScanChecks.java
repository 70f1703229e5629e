package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Moments;
import io.tensorckpt.aggregate.RowStatistics;
import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.BitSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/**
 * The checks that run inside a stats scan, because they need more than its records hold. They are
 * serialized to the tasks.
 */
public interface ScanChecks extends Serializable {
  /**
   * The result of checking one checkpoint's headers and sidecars.
   *
   * @param findings one with a name is attached to that tensor's record, or to the record of the
   *     first weight if there is no such tensor
   * @param tiedNames the stored names of the tensors that the config requires to be equal
   */
  record HeaderResult(List<Finding> findings, Set<String> tiedNames) {
    public static final HeaderResult EMPTY = new HeaderResult(List.of(), Set.of());
  }

  /**
   * Checks headers and sidecars, on the driver. It may read a few bytes of each file.
   *
   * @return the result for each checkpoint, in the order of {@code checkpoints}
   */
  List<HeaderResult> checkHeaders(List<Checkpoint> checkpoints, ConfigFiles configs);

  /**
   * Checks a matrix, in a task.
   *
   * @param matrix its record, without values
   * @return its findings; empty if there are none
   */
  List<Finding> checkRows(
      TensorStats matrix, RowStatistics rows, Moments moments, TokenRows tokens);

  /** Checks a matrix that has a tokenizer beside it, in a task. */
  Optional<Finding> checkTokens(TensorStats matrix, BitSet untrainedRows, TokenRows tokens);

  /**
   * Checks a tensor that holds Inf, in a task. It may read the tensor again.
   *
   * @param stats its record, with values
   */
  Optional<Finding> checkInfinities(
      TensorStats stats, TensorDescriptor tensor, ReadSession session);
}
