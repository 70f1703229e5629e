package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * The result of reading a step's trainer log and configs. The log itself is not retained.
 *
 * @param lastEntry the last entry of the log
 * @param readErrors one message for each file that cannot be parsed
 */
record StepSidecars(
    TrainerLog lastEntry, List<LogChecks.Anomaly> anomalies, List<String> readErrors) {
  static final StepSidecars NONE = new StepSidecars(TrainerLog.NONE, List.of(), List.of());
  private static final Pattern CONFIG_NAME =
      Pattern.compile("(adapter_|generation_)?config\\.json");

  static StepSidecars read(Step step, FileAccess access) {
    TrainerLog.History history = TrainerLog.History.EMPTY;
    List<String> readErrors = new ArrayList<>();
    for (StoredFile file : step.files()) {
      boolean isLog = file.name().equals(TrainerLog.FILE);
      if (!isLog
          && (!CONFIG_NAME.matcher(file.name()).matches()
              || file.length() > JsonValue.MAX_FILE_BYTES)) {
        continue;
      }
      try (ReadSession session = new ReadSession(access)) {
        InputStream in = new ByteSourceInputStream(session, ByteSource.of(file));
        if (!isLog) {
          JsonValue.parse(in, file.path());
        } else if (history.training().isEmpty() || file.parentDirectory().equals(step.path())) {
          history = TrainerLog.parseHistory(in);
        }
      } catch (IOException | InvalidDataException | FileReadException e) {
        // The audit of the model gives the same text for a config, so that it is reported once.
        Exception failure =
            !isLog && e instanceof InvalidDataException ? e : FileReadException.of(file.path(), e);
        readErrors.add(Formatting.escapeControlCharacters(String.valueOf(failure.getMessage())));
      }
    }
    List<TrainerLog.Entry> entries = history.training();
    TrainerLog.Entry last = entries.isEmpty() ? null : entries.get(entries.size() - 1);
    return new StepSidecars(
        last == null ? TrainerLog.NONE : new TrainerLog(last.loss(), last.gradientNorm()),
        LogChecks.findAnomalies(history),
        readErrors);
  }

  /** Returns a copy without the provisional anomalies, if the log of {@code next} has recovered. */
  StepSidecars discardRecovered(StepSidecars next) {
    boolean hasRecovered =
        next.lastEntry.loss() != null
            && next.anomalies.stream().allMatch(it -> it.scope() == LogChecks.Scope.PAST);
    return hasRecovered
        ? new StepSidecars(
            lastEntry,
            anomalies.stream().filter(it -> it.scope() != LogChecks.Scope.PROVISIONAL).toList(),
            readErrors)
        : this;
  }

  /** Returns the findings of {@code step}, except past anomalies that {@code previous} has too. */
  List<Finding> listFindings(Step step, StepSidecars previous) {
    Set<String> reportedDetails =
        previous.anomalies.stream().map(LogChecks.Anomaly::detail).collect(Collectors.toSet());
    List<Finding> findings = new ArrayList<>();
    for (String error : readErrors) {
      findings.add(
          new Finding(step.path(), null, step.number(), FindingKind.DAMAGED_SIDECAR, error));
    }
    for (LogChecks.Anomaly anomaly : anomalies) {
      if (anomaly.scope() != LogChecks.Scope.PAST || !reportedDetails.contains(anomaly.detail())) {
        findings.add(
            new Finding(step.path(), null, step.number(), anomaly.kind(), anomaly.detail()));
      }
    }
    return findings;
  }
}
