package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.option.Option;
import io.tensorckpt.report.RowListing;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(name = "ls", description = "Lists tensors, reading headers only.")
final class ListCommand extends EngineCommand {
  private static final List<String> VIEWS =
      List.of("tensors", "files", "metadata", "tree", "checkpoints");

  @Parameters(paramLabel = "PATH", arity = "0..*", description = "Files, directories or globs.")
  List<String> paths = new ArrayList<>();

  @CommandLine.Option(
      names = "--paths-table",
      paramLabel = "FILE",
      description = "Take the paths from the field path of these JSON Lines.")
  @Nullable Path pathsTable;

  @CommandLine.Option(
      names = "--view",
      paramLabel = "VIEW",
      description =
          "What to list: tensors, checkpoints, files, metadata or tree. The default is checkpoints if there are several models, else tensors.")
  @Nullable String view;

  @Override
  Optional<TableFile> readTable() throws IOException {
    return TableFile.readInsteadOf(paths, Option.PATHS_TABLE, pathsTable);
  }

  @Override
  void validate() {
    if (view != null && !VIEWS.contains(view)) {
      throw new IllegalArgumentException("--view must be one of " + VIEWS + ", not " + view);
    }
  }

  @Override
  int run(Engine engine, Map<String, String> options) {
    PlannedQuery<?> query = planListing(engine, view == null ? "tensors" : view, paths, options);
    RowListing<?> listing = query.createListing();
    if (json) {
      query.writeJson(out());
    } else {
      // A program that reads the JSON must know its columns in advance, so only text switches
      // views.
      if (view == null && listing.getModelCount() > 1) {
        listing = planListing(engine, "checkpoints", paths, options).createListing();
      }
      listing.printTable(out()::println);
    }
    return listing.hasErrors() ? Main.FINDINGS : Main.CLEAN;
  }
}
