package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "average",
    customSynopsis = "tensorckpt average [OPTIONS] PATH PATH... OUT",
    description = "Writes the mean of several checkpoints, or their sum by --weights.")
final class AverageCommand extends WriteCommand {
  @Parameters(
      paramLabel = "PATH",
      arity = "3..*",
      description =
          "The checkpoints, and last the directory to write. Config and tokenizer come from the first.")
  List<String> paths = new ArrayList<>();

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    int last = paths.size() - 1;
    options.merge(
        "plus", String.join("\n", paths.subList(1, last)), (more, named) -> named + "\n" + more);
    return writeModel(engine, paths.get(0), paths.get(last), false, options);
  }
}
