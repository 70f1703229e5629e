package io.tensorckpt.audit;

import io.tensorckpt.aggregate.Moments;
import io.tensorckpt.aggregate.ZeroRuns;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.util.List;
import java.util.Optional;

/**
 * Detects a range of zero bytes inside a dense matrix, as a parallel download leaves in a
 * preallocated file. Padding and pruning zero whole rows, or a part of many rows.
 */
final class ZeroRunCheck {
  private static final int MIN_RUN_BYTES = 512;

  /** The number of adjacent values that may be zero by chance. */
  private static final int CHANCE_ZERO_COUNT = 2;

  /** The first row of a sinusoidal position table is half zero, if it has this many columns. */
  private static final int MIN_POSITION_TABLE_WIDTH = 128;

  /** In standard deviations. A smaller value belongs to a row that has decayed to zero. */
  private static final double MIN_DENSE_MAGNITUDE = 1e-3;

  private ZeroRunCheck() {}

  static Optional<Finding> check(TensorStats matrix, ZeroRuns.Result zeros, Moments moments) {
    TensorMetadata tensor = matrix.tensor();
    List<ZeroRuns.Run> runs = zeros.unalignedRuns();
    if (runs.isEmpty()
        || tensor == null
        || !tensor.isWeight()
        || matrix.findMissingWeights() != null
        || IntegrityChecks.mayBeZero(tensor.storedName())) {
      return Optional.empty();
    }
    long rowLength = zeros.rowLength();
    double otherRowCount = (double) (tensor.numel() - zeros.runElementCount()) / (double) rowLength;
    // A triangular or block-diagonal matrix has a run in most rows.
    if (runs.size() > 1 && 4 * runs.size() > otherRowCount) {
      return Optional.empty();
    }
    // Zero columns extend a run of zero rows into the adjacent rows.
    double tolerance =
        CHANCE_ZERO_COUNT
            + 2 * (double) (moments.zeroCount() - zeros.runElementCount()) / otherRowCount;
    long alignment =
        rowLength >= MIN_POSITION_TABLE_WIDTH && rowLength % 2 == 0 ? rowLength / 2 : rowLength;
    double minMagnitude = MIN_DENSE_MAGNITUDE * moments.std();
    for (ZeroRuns.Run run : runs) {
      boolean startsInRow =
          isInsideRow(Math.floorMod(-run.start(), alignment), alignment, tolerance)
              && Math.abs(run.previousValue()) > minMagnitude;
      boolean endsInRow =
          isInsideRow(run.end() % alignment, alignment, tolerance)
              && Math.abs(run.nextValue()) > minMagnitude;
      boolean interruptsRow =
          run.getLength() > rowLength ? startsInRow || endsInRow : startsInRow && endsInRow;
      if (interruptsRow && tensor.dtype().byteCount(run.getLength()) >= MIN_RUN_BYTES) {
        return Optional.of(
            TensorChecks.createFinding(
                matrix,
                FindingKind.ZERO_RUN,
                Formatting.format(
                    "Elements %d to %d are zero, and the run starts or ends inside a dense row, as after an incomplete download",
                    run.start(), run.end() - 1)));
      }
    }
    return Optional.empty();
  }

  /**
   * Returns whether a run that covers {@code zeroCount} values of a row leaves several values of
   * it.
   */
  private static boolean isInsideRow(long zeroCount, long rowLength, double tolerance) {
    return zeroCount > tolerance && rowLength - zeroCount > 1;
  }
}
