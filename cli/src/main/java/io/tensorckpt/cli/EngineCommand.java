package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.option.Option.Scope;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.view.Columns;
import java.io.IOException;
import java.io.PrintWriter;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import picocli.CommandLine.ArgGroup;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;

/** What the subcommands share: an engine, the reader's options, progress and failure. */
abstract class EngineCommand implements Callable<Integer> {
  @Option(names = "--json", description = "Print the rows as JSON Lines, and nothing else.")
  boolean json;

  @ArgGroup(validate = false, heading = "%nSpark and storage:%n", order = 9)
  EngineFlags engineFlags = new EngineFlags();

  final ProgressBar progress = new ProgressBar();

  @SuppressWarnings("NullAway.Init")
  private CommandSpec spec;

  @SuppressWarnings("NullAway.Init")
  private OptionFlags optionFlags;

  private final Set<Scope> scopes;

  /**
   * @param scopes the options that this command takes, in addition to the common ones
   */
  EngineCommand(Scope... scopes) {
    this.scopes = Set.of(scopes);
  }

  abstract int run(Engine engine, Map<String, String> options) throws IOException;

  /** Checks the arguments before anything is read. */
  void validate() throws IOException {}

  /** Reads the table that replaces the command's paths, if one is given. */
  Optional<TableFile> readTable() throws IOException {
    return Optional.empty();
  }

  final CommandSpec toSpec() {
    spec = CommandSpec.forAnnotatedObject(this);
    optionFlags = new OptionFlags(spec, scopes);
    return spec;
  }

  @Override
  public final Integer call() {
    try {
      validate();
      Map<String, String> options = optionFlags.getGivenOptions();
      options.putAll(engineFlags.options);
      // Every argument is a path, and any option may hold some.
      Stream<String> arguments =
          spec.positionalParameters().stream().flatMap(it -> it.stringValues().stream());
      List<String> paths =
          Stream.concat(arguments, options.values().stream().flatMap(String::lines)).toList();
      Optional<TableFile> table = readTable();
      table.ifPresent(it -> options.putAll(it.toOptions()));
      Stream<String> tablePaths = table.stream().flatMap(TableFile::streamPaths);
      Engine engine =
          engineFlags.start(Stream.concat(paths.stream(), tablePaths).toList(), progress, err());
      progress.show("Reading");
      return run(engine, options);
    } catch (Throwable failure) {
      progress.hide();
      if (engineFlags.verbose) {
        failure.printStackTrace(err());
      }
      Failures.printFailure(err(), failure);
      return Main.COULD_NOT_RUN;
    }
  }

  /** Returns standard output, and hides the progress bar. */
  final PrintWriter out() {
    progress.hide();
    return spec.commandLine().getOut();
  }

  final PrintWriter err() {
    return spec.commandLine().getErr();
  }

  /** Prints a line that may hold names from files, with control characters escaped. */
  static void printEscaped(PrintWriter to, String line) {
    to.println(Formatting.escapeControlCharacters(line));
  }

  /** Plans a view without the column {@code data}. */
  static PlannedQuery<?> planListing(
      Engine engine, String view, List<String> paths, Map<String, String> options) {
    Map<String, String> all = new HashMap<>(options);
    all.put("view", view);
    return engine.query(paths, all, column -> !column.equals(Columns.DATA));
  }
}
