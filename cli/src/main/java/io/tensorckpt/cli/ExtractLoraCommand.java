package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.ExtractedLora;
import io.tensorckpt.engine.LoraExtraction;
import io.tensorckpt.option.Option;
import io.tensorckpt.report.JsonLines;
import java.io.IOException;
import java.util.Map;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "extract-lora",
    description = "Writes the change from a base to its fine-tune as a LoRA adapter.")
final class ExtractLoraCommand extends EngineCommand {
  @Parameters(index = "0", paramLabel = "BASE", description = "The base model.")
  String base = "";

  @Parameters(index = "1", paramLabel = "TUNED", description = "The fine-tuned model.")
  String tuned = "";

  @Parameters(index = "2", paramLabel = "OUT", description = "The directory to write.")
  String outputDirectory = "";

  @CommandLine.Option(
      names = "--rank",
      paramLabel = "R",
      description = "The adapter's rank (default ${DEFAULT-VALUE}).")
  int rank = LoraExtraction.DEFAULT_RANK;

  @CommandLine.Option(names = "--overwrite", description = "Replace an adapter in OUT.")
  boolean overwrite;

  ExtractLoraCommand() {
    super(Option.Scope.DIFF);
  }

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    ExtractedLora adapter =
        new LoraExtraction(base, tuned, outputDirectory, rank, overwrite).run(engine, options);
    if (json) {
      new JsonLines<>(ExtractedLora.COLUMNS, out()).writeRecord(adapter);
    } else {
      adapter.describe().forEach(out()::println);
    }
    return Main.CLEAN;
  }
}
