package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;

/** The checks on the record of one tensor. */
final class TensorChecks {
  /** The smallest magnitude that float16 rounds to infinity. */
  private static final double FLOAT16_OVERFLOW = 65520;

  // Training gives no magnitudes outside these. Uninitialized memory, read as floats, does.
  private static final double MAX_PLAUSIBLE_MAGNITUDE = 1e15;
  private static final double MIN_PLAUSIBLE_MAGNITUDE = 1e-30;

  private TensorChecks() {}

  /** Returns all findings of {@code stats}, including those from its scan. */
  static List<Finding> check(TensorStats stats) {
    List<Finding> findings = findErrors(stats);
    // A record without a tensor holds the findings of its checkpoint.
    stats.findings().stream()
        .filter(it -> it.severity() == Severity.ERROR || stats.tensor() == null)
        .forEach(findings::add);
    if (stats.undecodedReason() != null) {
      findings.add(
          createFinding(
              stats,
              FindingKind.NOT_AUDITED,
              "Only its codes were audited: " + stats.undecodedReason()));
    }
    TensorMetadata tensor = stats.tensor();
    if (tensor == null || tensor.isTrainingState()) {
      return findings;
    }
    TensorStats.Counts counts = stats.getCounts();
    TensorStats.Distribution values = stats.getDistribution();
    if (counts != null && values != null) {
      if (looksUninitialized(tensor, values)) {
        findings.add(
            createFinding(
                stats,
                FindingKind.UNINITIALIZED,
                "Its largest magnitude is "
                    + Formatting.formatNumber(values.getMaxMagnitude())
                    + ", as in memory that was never initialized"));
      }
      if (tensor.name().endsWith(".running_var") && values.min() < 0) {
        findings.add(
            createFinding(
                stats,
                FindingKind.UNINITIALIZED,
                "It holds a negative variance, so its norm may output NaN"));
      }
      if (tensor.isFloating() && values.getMaxMagnitude() >= FLOAT16_OVERFLOW) {
        findings.add(createFinding(stats, FindingKind.OVERFLOWS_FLOAT16, "It overflows float16"));
      } else if (counts.zeros() == tensor.numel()) {
        findings.add(createFinding(stats, FindingKind.ALL_ZERO, "It is all zero"));
      } else if (values.min() == values.max() && findings.isEmpty() && tensor.numel() > 1) {
        findings.add(createFinding(stats, FindingKind.CONSTANT, "It is constant"));
      }
    }
    stats.findings().stream().filter(it -> it.severity() != Severity.ERROR).forEach(findings::add);
    return findings;
  }

  /** Returns a mutable list of the errors that both stats and diff records show. */
  static List<Finding> findErrors(TensorRecord record) {
    List<Finding> findings = new ArrayList<>(0);
    Failure error = record.error();
    if (error != null) {
      FindingKind kind =
          error.kind() == FailureKind.UNSAFE ? FindingKind.UNSAFE_PICKLE : FindingKind.UNREADABLE;
      findings.add(createFinding(record, kind, error.message()));
    }
    TensorMetadata tensor = record.getSubject();
    if (tensor != null && record.getNonFiniteCount() > 0 && !isInfiniteByDesign(record, tensor)) {
      findings.add(
          createFinding(
              record,
              FindingKind.NONFINITE,
              "NaN or Inf in "
                  + Formatting.formatCount(record.getNonFiniteCount())
                  + " of "
                  + Formatting.formatCount(tensor.numel(), "value")));
    }
    return findings;
  }

  static Finding createFinding(TensorRecord record, FindingKind kind, String detail) {
    return new Finding(
        record.getSubjectCheckpoint(),
        record.getSubject() == null ? null : record.getDisplayName(),
        null,
        kind,
        detail);
  }

  /**
   * A diff does not distinguish NaN from Inf, so for a sentinel the stats of the same step decide.
   */
  private static boolean isInfiniteByDesign(TensorRecord record, TensorMetadata tensor) {
    return record instanceof TensorStats stats
        ? stats.getCounts() != null && Sentinels.isSentinel(tensor, stats.getCounts())
        : Sentinels.isCandidate(tensor);
  }

  private static boolean looksUninitialized(
      TensorMetadata tensor, TensorStats.Distribution values) {
    double magnitude = values.getMaxMagnitude();
    DType dtype = tensor.dtype();
    boolean hasWideRange =
        dtype == DType.FLOAT64
            || dtype == DType.FLOAT8_E8M0FNU
            || dtype.kind() == DType.Kind.COMPLEX;
    // An additive mask holds zeros and the most negative number.
    boolean isTooLarge = magnitude > MAX_PLAUSIBLE_MAGNITUDE && values.max() > 0 && !hasWideRange;
    return tensor.isFloating()
        && (isTooLarge || (magnitude > 0 && magnitude < MIN_PLAUSIBLE_MAGNITUDE))
        && tensor.numel() > 1
        && !Sentinels.hasExtremumName(tensor);
  }
}
