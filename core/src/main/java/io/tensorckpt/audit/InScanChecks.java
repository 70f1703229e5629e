package io.tensorckpt.audit;

import io.tensorckpt.aggregate.Moments;
import io.tensorckpt.aggregate.RowStatistics;
import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.aggregate.ZeroRuns;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.Threads;
import io.tensorckpt.scan.ScanChecks;
import io.tensorckpt.scan.StatsScan;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.transform.merge.AdapterValidator;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.LongStream;

/**
 * The checks that need headers, sidecars or statistics by row.
 *
 * @param checksIntegrity whether to look for empty weights and zeroed files
 * @param checksAnomalies whether to check the config, the layers and the rows of matrices
 */
public record InScanChecks(boolean checksIntegrity, boolean checksAnomalies) implements ScanChecks {
  public static final InScanChecks ALL = new InScanChecks(true, true);

  /** What a stats scan must compute for all checks to apply. */
  static final StatsScan.Request AUDIT_REQUEST =
      new StatsScan.Request(
          new StatsRequest(false, new double[0], 0, null, 0, true),
          SpectrumRequest.NONE,
          List.of(),
          ALL,
          false);

  /** In standard deviations. Beyond it, 8-bit quantization maps most values to a few codes. */
  private static final double OUTLIER_THRESHOLD = 50;

  @Override
  public List<HeaderResult> checkHeaders(List<Checkpoint> checkpoints, ConfigFiles configs) {
    FileAccess access = configs.access();
    List<Map<String, String>> problems =
        checksIntegrity
            ? IntegrityChecks.checkTensors(checkpoints, access)
            : Collections.nCopies(checkpoints.size(), Map.of());
    List<HeaderResult> configResults =
        checksAnomalies
            ? access
                .threads()
                .map(
                    Threads.MAX_CONCURRENT_REQUESTS,
                    checkpoints,
                    it -> ConfigChecks.check(it, configs))
            : Collections.nCopies(checkpoints.size(), HeaderResult.EMPTY);
    StaleIndexCheck staleIndexCheck = new StaleIndexCheck(checkpoints);
    List<HeaderResult> results = new ArrayList<>();
    for (int i = 0; i < checkpoints.size(); i++) {
      String path = checkpoints.get(i).path();
      List<Finding> findings = new ArrayList<>(configResults.get(i).findings());
      if (checksAnomalies) {
        findings.addAll(LayerChecks.check(checkpoints.get(i)));
        for (AdapterValidator.Defect defect :
            AdapterValidator.findDefects(checkpoints.get(i), configs)) {
          FindingKind kind =
              defect.isMissing() ? FindingKind.MISSING_WEIGHTS : FindingKind.SHAPE_MISMATCH;
          findings.add(new Finding(path, defect.tensorName(), null, kind, defect.detail()));
        }
      }
      staleIndexCheck.check(checkpoints.get(i)).ifPresent(findings::add);
      problems
          .get(i)
          .forEach((name, problem) ->
              findings.add(new Finding(path, name, null, FindingKind.MISSING_WEIGHTS, problem)));
      if (IntegrityChecks.isModelWithoutTensors(checkpoints.get(i))) {
        // A plain pickle may be a failed save, or a model of another kind, such as a decision tree.
        findings.add(
            PickleSession.hasPickleExtension(checkpoints.get(i).fileName())
                ? new Finding(
                    path,
                    null,
                    null,
                    FindingKind.NOT_AUDITED,
                    "The pickle holds no tensors, so no value was checked")
                : new Finding(
                    path,
                    null,
                    null,
                    FindingKind.MISSING_WEIGHTS,
                    "the file is empty: it holds no tensors"));
      }
      results.add(new HeaderResult(findings, configResults.get(i).tiedNames()));
    }
    return results;
  }

  @Override
  public Optional<Finding> checkInfinities(
      TensorStats stats, TensorDescriptor tensor, ReadSession session) {
    return Optional.ofNullable(stats.getCounts())
        .filter(counts -> Sentinels.isSentinel(TensorMetadata.of(tensor), counts))
        .filter(counts -> Sentinels.hasUnexpectedSign(tensor, session))
        .map(counts ->
            TensorChecks.createFinding(
                stats,
                FindingKind.NONFINITE,
                "It holds an Inf of the wrong sign for a mask or an initial extremum"));
  }

  @Override
  public Optional<Finding> checkTokens(TensorStats matrix, BitSet untrainedRows, TokenRows tokens) {
    return TokenChecks.checkUntrainedTokens(matrix, untrainedRows, tokens);
  }

  @Override
  public List<Finding> checkRows(
      TensorStats matrix, RowStatistics rows, Moments moments, TokenRows tokens) {
    List<Finding> findings = new ArrayList<>(0);
    ZeroRuns.Result zeroRuns = rows.computeZeroRuns();
    ZeroRunCheck.check(matrix, zeroRuns, moments).ifPresent(findings::add);
    ZeroRuns.ColumnRange columns = zeroRuns.zeroColumns();
    if (columns != null && matrix.tensor() != null && matrix.tensor().shape().rank() == 2) {
      findings.add(
          TensorChecks.createFinding(
              matrix,
              FindingKind.DEAD_COLUMNS,
              Formatting.format(
                  "%s of zeros: %d-%d",
                  Formatting.formatCount(columns.end() - columns.start(), "column"),
                  columns.start(),
                  columns.end() - 1)));
    }
    if (rows.blankRowCount() > 0) {
      findings.add(
          TensorChecks.createFinding(
              matrix,
              FindingKind.DEAD_ROWS,
              Formatting.formatCount(rows.blankRowCount(), "row")
                  + " of zeros, or nearly: "
                  + rows.formatBlankRows()
                  + TokenChecks.describeTokens(tokens, rows.streamBlankRows())));
    }
    double deviations = (rows.maxMagnitude() - Math.abs(moments.mean())) / moments.std();
    if (deviations > OUTLIER_THRESHOLD
        && moments.std() > 0
        && 2 * moments.zeroCount() < moments.finiteCount()) {
      findings.add(
          TensorChecks.createFinding(
              matrix,
              FindingKind.OUTLIER_CHANNEL,
              Formatting.format(
                  "Row %d%s, column %d lies %.0f standard deviations out",
                  rows.getMaxRow(),
                  TokenChecks.describeTokens(tokens, LongStream.of(rows.getMaxRow())),
                  rows.getMaxColumn(),
                  deviations)));
    }
    return findings;
  }
}
