package io.tensorckpt.cli;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.manifest.StaleManifests;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.report.CheckpointNames;
import io.tensorckpt.write.Conversion;
import java.io.IOException;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import picocli.CommandLine;

/** A command that writes a model, and says what it wrote. */
abstract class WriteCommand extends EngineCommand {
  @CommandLine.Option(
      names = "--overwrite",
      description = "Replace OUT's weights of the same name, and their config and tokenizer.")
  boolean overwrite;

  @CommandLine.Option(names = "--no-copy", description = "Write the weights alone.")
  boolean noCopy;

  WriteCommand() {
    super(Option.Scope.WRITE);
  }

  final int writeModel(
      Engine engine, String source, String target, boolean merge, Map<String, String> options)
      throws IOException {
    Map<String, String> writeOptions = new HashMap<>(Map.of(Option.PATH.key(), target));
    for (Option<?> option : Option.getAll()) {
      if (option.scope() == Option.Scope.WRITE && options.containsKey(option.key())) {
        writeOptions.put(option.key(), options.remove(option.key()));
      }
    }
    if (noCopy && writeOptions.containsKey(Option.COPY_FROM.key())) {
      throw new IllegalArgumentException("--no-copy and --copy-from contradict each other");
    }
    progress.show("Converting");
    Conversion.Result result =
        engine.convert(
            source,
            options,
            new Options(writeOptions).toWriteOptions(),
            new Conversion.Mode(overwrite, merge, !noCopy));
    PlannedQuery<?> written =
        planListing(
            engine, "tensors", result.written().stream().map(Checkpoint::path).toList(), Map.of());
    if (json) {
      written.writeJson(out());
    } else {
      printEscaped(out(), written.createListing().formatTotals());
    }
    PrintWriter notes = json ? err() : out();
    for (String path : result.replaced()) {
      printEscaped(notes, "Replaced " + CheckpointNames.toDisplayPath(path));
    }
    for (String path : result.removed()) {
      printEscaped(
          notes,
          "Removed " + CheckpointNames.toDisplayPath(path) + ": the new model has no such file");
    }
    for (String path : result.alreadyTransformed()) {
      printEscaped(
          notes,
          "Kept the values of "
              + CheckpointNames.toDisplayPath(path)
              + ": an earlier run applied these options in place");
    }
    result
        .leftOut()
        .forEach((path, reason) ->
            printEscaped(notes, "Left out " + CheckpointNames.toDisplayPath(path) + ": " + reason));
    for (String message :
        StaleManifests.describe(listChangedPaths(result), engine.executor().access())) {
      printEscaped(err(), "Warning: " + CheckpointNames.toDisplayPath(message));
    }
    return Main.CLEAN;
  }

  private static List<String> listChangedPaths(Conversion.Result result) {
    List<String> paths = new ArrayList<>(result.replaced());
    paths.addAll(result.removed());
    result.written().forEach(model -> model.files().forEach(file -> paths.add(file.path())));
    return paths;
  }
}
