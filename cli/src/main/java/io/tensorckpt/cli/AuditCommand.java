package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.option.Option;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.util.Map;
import picocli.CommandLine.Command;

@Command(
    name = "audit",
    description = "Checks models for damaged files, NaN, Inf, and missing or zeroed weights.")
final class AuditCommand extends ReportCommand {
  AuditCommand() {
    super(Option.Scope.STATS, Option.Scope.STATS_AND_DIFF, Option.Scope.GATE);
  }

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    options.putIfAbsent(Option.DEQUANTIZE.key(), "true");
    return runReport(engine, ViewType.STATS, paths, options);
  }
}
