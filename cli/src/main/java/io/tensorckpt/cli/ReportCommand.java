package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.ReportRunner;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.report.JsonLines;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.simd.JitWarmUp;
import io.tensorckpt.view.FindingsView;
import io.tensorckpt.view.SummaryView;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.io.InputStream;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Parameters;

/** A command that reads the weights once for its text, JSON and HTML output. */
abstract class ReportCommand extends EngineCommand {
  @Parameters(paramLabel = "PATH", arity = "0..*", description = "Files, directories or globs.")
  List<String> paths = new ArrayList<>();

  @CommandLine.Option(
      names = "--paths-table",
      paramLabel = "FILE",
      description = "Take the paths from the field path of these JSON Lines.")
  @Nullable Path pathsTable;

  @CommandLine.Option(
      names = "--html",
      paramLabel = "FILE",
      description = "Also write a report with charts.")
  @Nullable Path html;

  @CommandLine.Option(
      names = "--top",
      paramLabel = "N",
      description = "The most rows in a table (default ${DEFAULT-VALUE}).")
  int top = TableSize.DEFAULT_TOP;

  @CommandLine.Option(
      names = "--findings",
      description = "Make --json print the findings, not the statistics.")
  boolean printsFindings;

  @CommandLine.Option(
      names = "--summary",
      description = "Make --json print the verdicts, not the statistics.")
  boolean printsSummaries;

  ReportCommand(Option.Scope... scopes) {
    super(scopes);
  }

  @Override
  void validate() throws IOException {
    if (printsFindings && printsSummaries) {
      throw new IllegalArgumentException("--findings and --summary contradict each other");
    } else if (top < 1) {
      throw new IllegalArgumentException("--top must be at least 1, not " + top);
    }
    if (html != null
        && (Files.isDirectory(html)
            || !Files.isDirectory(html.toAbsolutePath().resolveSibling(".")))) {
      throw new IllegalArgumentException(
          "--html needs a file in a local directory that exists: " + html);
    }
    // After --html *.safetensors, the shell has made a model the output file.
    if (html != null && Files.isRegularFile(html) && !isHtmlFile(html)) {
      throw new IllegalArgumentException(
          "--html would overwrite " + html + ", which is not an HTML page");
    }
  }

  @Override
  Optional<TableFile> readTable() throws IOException {
    return TableFile.readInsteadOf(paths, Option.PATHS_TABLE, pathsTable);
  }

  private static boolean isHtmlFile(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      String head = new String(in.readNBytes(64), StandardCharsets.UTF_8);
      return head.isEmpty()
          || head.matches("(?is)\\s*<(!doctype html|html).*")
          || file.toString().matches("(?is).*\\.html?");
    }
  }

  /** Runs {@code view}, prints its report, and returns the exit status. */
  final int runReport(
      Engine engine, ViewType view, List<String> loadedPaths, Map<String, String> options)
      throws IOException {
    options.put(Option.VIEW.key(), view.toString());
    if (!options.containsKey(Option.IGNORE_CORRUPT_FILES.key())) {
      options.putIfAbsent(Option.ON_ERROR.key(), OnError.ROW.toString());
    }
    Writer jsonOutput = json && !printsFindings && !printsSummaries ? out() : null;
    // Until the plan is known, only archives are read, and no faster than they are decoded.
    JitWarmUp.setExpectedInputBytes(0);
    Report report =
        engine.createReport(
            loadedPaths,
            options,
            new ReportRunner(
                TableSize.of(top, html != null), jsonOutput, JitWarmUp::setExpectedInputBytes));

    if (json && printsFindings) {
      report.findings().forEach(new JsonLines<>(FindingsView.COLUMNS, out())::writeRecord);
    }
    if (json && printsSummaries) {
      report.summaries().forEach(new JsonLines<>(SummaryView.COLUMNS, out())::writeRecord);
    }
    out().print(json ? "" : report.text());
    if (html != null) {
      Files.writeString(html, report.page());
    }
    return switch (report.outcome()) {
      case PASSED -> Main.CLEAN;
      case FAILED -> Main.FINDINGS;
      case NOTHING_READ -> Main.COULD_NOT_RUN;
    };
  }
}
