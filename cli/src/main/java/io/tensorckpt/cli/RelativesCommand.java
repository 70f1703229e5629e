package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.option.Option;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.util.Map;
import picocli.CommandLine.Command;

@Command(
    name = "relatives",
    description = "Finds duplicates and families among models, reading each once.")
final class RelativesCommand extends ReportCommand {
  RelativesCommand() {
    super(Option.Scope.RELATIVES);
  }

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    return runReport(engine, ViewType.RELATIVES, paths, options);
  }
}
