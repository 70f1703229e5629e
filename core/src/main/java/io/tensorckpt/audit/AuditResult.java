package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.finding.Finding;
import java.util.List;

/**
 * The result of an audit.
 *
 * @param summaries one for each checkpoint or run, in natural order
 * @param findings by severity, and then by step
 * @param skippedFiles the weights that discovery skipped because of their format
 * @param verifiedFiles those of all checkpoints
 */
public record AuditResult(
    Outcome outcome,
    List<Summary> summaries,
    List<Finding> findings,
    List<FileScanResult> skippedFiles,
    RunHistories histories,
    VerifiedFiles verifiedFiles) {
  AuditResult(
      Outcome outcome,
      List<Summary> summaries,
      List<Finding> findings,
      List<FileScanResult> skippedFiles,
      RunHistories histories) {
    this(outcome, summaries, findings, skippedFiles, histories, new VerifiedFiles());
  }
}
