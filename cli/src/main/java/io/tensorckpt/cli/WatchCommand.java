package io.tensorckpt.cli;

import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.report.CheckpointNames;
import io.tensorckpt.report.JsonLines;
import io.tensorckpt.streaming.DirectoryPoller;
import io.tensorckpt.streaming.StreamOffset;
import io.tensorckpt.view.FindingsView;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "watch",
    description = "Audits each step of a run as it is saved, and exits 1 at the first error.")
final class WatchCommand extends EngineCommand {
  @Parameters(
      paramLabel = "RUN",
      arity = "1..*",
      description = "The directory that the trainer writes.")
  List<String> paths = new ArrayList<>();

  @CommandLine.Option(
      names = "--findings",
      description = "Implied: --json always prints the findings.")
  boolean printsFindings;

  @CommandLine.Option(
      names = "--once",
      description = "Poll once, for the steps that are complete by now.")
  boolean once;

  @CommandLine.Option(
      names = "--interval",
      paramLabel = "SECONDS",
      description = "Polling interval in seconds (default 10).")
  double interval = 10;

  @CommandLine.Option(
      names = "--state",
      paramLabel = "FILE",
      description = "Store the offset in this local file, and resume from it.")
  @Nullable Path state;

  @CommandLine.Option(
      names = "--clear-failures",
      description = "Remove the failures stored in --state, and judge only the later steps.")
  boolean clearsFailures;

  WatchCommand() {
    super(Option.Scope.STREAM, Option.Scope.GATE);
  }

  @Override
  void validate() {
    if (!(interval > 0)) {
      throw new IllegalArgumentException("--interval must be above 0, not " + interval);
    } else if (clearsFailures && state == null) {
      throw new IllegalArgumentException("--clear-failures needs --state");
    }
  }

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    options.putAll(Map.of(Option.VIEW.key(), "findings", Option.CONSECUTIVE.key(), "true"));
    Gate gate = Gate.of(new Options(options));
    DirectoryPoller poller = engine.createPoller(paths, options);
    StreamOffset offset = loadOffset();
    if (clearsFailures) {
      offset = offset.clearVerdicts();
      saveOffset(offset);
    }
    for (Summary run : offset.findFailedRuns(gate)) {
      printEscaped(
          err(),
          "%s stores a failure of %s. %s To continue, pass --clear-failures once."
              .formatted(
                  state,
                  CheckpointNames.toDisplayPath(String.valueOf(run.checkpoint())),
                  run.message()));
    }
    boolean hadBacklog = false;
    while (true) {
      DirectoryPoller.Batch batch = poller.poll(offset);
      progress.hide();
      batch.warnings().forEach(warning -> printEscaped(err(), warning));
      err().flush();
      if (!batch.end().equals(offset)) {
        offset = batch.end();
        printBatch(batch, gate);
        saveOffset(offset);
      }
      if (!offset.findFailedRuns(gate).isEmpty()) {
        return Main.FINDINGS;
      } else if (batch.backlog().isEmpty() && !hadBacklog) {
        if (once) {
          return finishSinglePoll(batch, gate);
        }
        sleepInterval();
      }
      // Only a poll without a backlog before it finds the steps that are incomplete.
      hadBacklog = !batch.backlog().isEmpty();
    }
  }

  /** Returns the exit status of {@code --once} when no run has failed. */
  private int finishSinglePoll(DirectoryPoller.Batch batch, Gate gate) {
    if (batch.end().seen().isEmpty()) {
      throw new IllegalArgumentException(
          "no checkpoint is complete yet in " + String.join(", ", paths));
    }
    for (String path : batch.pendingPaths()) {
      printEscaped(
          err(), "Not complete yet, so not judged: " + CheckpointNames.toDisplayPath(path));
    }
    // The state file records what is pending, and a later poll judges it or reports its deletion.
    if (batch.pendingPaths().isEmpty() || state != null || gate.allowsIncomplete()) {
      return Main.CLEAN;
    }
    err()
        .println(
            "Incomplete: pass --state to judge these later, --patience 0 to judge them now, or"
                + " --allow-incomplete.");
    return Main.FINDINGS;
  }

  private void printBatch(DirectoryPoller.Batch batch, Gate gate) {
    List<Finding> findings = batch.end().findings();
    if (json) {
      findings.forEach(new JsonLines<>(FindingsView.COLUMNS, out())::writeRecord);
    } else {
      batch
          .checkpoints()
          .forEach(path -> printEscaped(out(), "Read " + CheckpointNames.toDisplayPath(path)));
      findings.stream()
          .filter(it -> it.severity() != Severity.NOTE || !gate.passes(List.of(it)))
          .forEach(it -> printEscaped(out(), formatFinding(it)));
    }
    out().flush();
  }

  private static String formatFinding(Finding finding) {
    String step = finding.step() == null ? "" : " at step " + finding.step();
    String location =
        CheckpointNames.toDisplayPath(finding.checkpoint()) + " " + finding.getNameOrEmpty();
    return finding.severity() + step + ": " + location.strip() + ": " + finding.message();
  }

  private StreamOffset loadOffset() throws IOException {
    if (state == null || !Files.exists(state)) {
      return StreamOffset.START;
    }
    try (InputStream in = Files.newInputStream(state)) {
      return StreamOffset.parse(in, state.toString());
    }
  }

  private void saveOffset(StreamOffset offset) throws IOException {
    if (state != null) {
      Path next = Files.createTempFile(state.toAbsolutePath().getParent(), ".watch", "");
      Files.move(
          Files.writeString(next, offset.toJson() + "\n"), state, StandardCopyOption.ATOMIC_MOVE);
    }
  }

  private void sleepInterval() throws IOException {
    progress.hide();
    try {
      Thread.sleep((long) (1000 * interval));
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("cancelled");
    }
  }
}
