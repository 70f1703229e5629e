package io.tensorckpt.cli;

import io.tensorckpt.diff.AlignMode;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.option.Option;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;

@Command(
    name = "diff",
    customSynopsis = {
      "tensorckpt diff [OPTIONS] BASE PATH...",
      "       tensorckpt diff [OPTIONS] --pairs-table FILE",
      "       tensorckpt diff [OPTIONS] --consecutive RUN"
    },
    description = "Compares checkpoints with a base, or each step of a run with the one before.")
final class DiffCommand extends ReportCommand {
  @CommandLine.Option(
      names = "--consecutive",
      description = "Find where a training run went wrong.")
  boolean consecutive;

  @CommandLine.Option(
      names = "--base",
      paramLabel = "PATH",
      description = "With --consecutive, the model that the run started from.")
  @Nullable String initialModel;

  @CommandLine.Option(
      names = "--pairs-table",
      paramLabel = "FILE",
      description = "Compare the fields base and path of these JSON Lines.")
  @Nullable Path pairsTable;

  DiffCommand() {
    super(Option.Scope.DIFF, Option.Scope.STATS_AND_DIFF, Option.Scope.GATE);
  }

  @Override
  void validate() throws IOException {
    super.validate();
    if (!consecutive && initialModel != null) {
      throw new IllegalArgumentException(
          "--base needs --consecutive; otherwise BASE is the first argument");
    } else if (pairsTable != null && (consecutive || pathsTable != null)) {
      throw new IllegalArgumentException(
          "--pairs-table cannot go with --consecutive or --paths-table");
    } else if (hasBaseArgument() && paths.size() < (pathsTable == null ? 2 : 1)) {
      throw new IllegalArgumentException("diff needs BASE and PATH, or --consecutive and a run");
    } else if (!consecutive && printsFindings) {
      throw new IllegalArgumentException("--findings needs --consecutive");
    }
  }

  private boolean hasBaseArgument() {
    return !consecutive && pairsTable == null;
  }

  private List<String> getLoadedPaths() {
    return paths.subList(hasBaseArgument() ? 1 : 0, paths.size());
  }

  @Override
  Optional<TableFile> readTable() throws IOException {
    return pairsTable != null
        ? TableFile.readInsteadOf(paths, Option.PAIRS_TABLE, pairsTable)
        : TableFile.readInsteadOf(getLoadedPaths(), Option.PATHS_TABLE, pathsTable);
  }

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    if (!consecutive && options.containsKey(Option.FAIL_ON.key())) {
      throw new IllegalArgumentException("--fail-on needs --consecutive");
    }
    options.putIfAbsent(
        Option.ALIGN.key(), (consecutive ? AlignMode.NAMES : AlignMode.AUTO).toString());
    if (initialModel != null) {
      options.put(Option.BASE.key(), initialModel);
    }
    if (consecutive) {
      options.put(Option.CONSECUTIVE.key(), "true");
    } else if (hasBaseArgument()) {
      options.put(Option.BASE.key(), paths.get(0));
    }
    return runReport(engine, ViewType.DIFF, getLoadedPaths(), options);
  }
}
