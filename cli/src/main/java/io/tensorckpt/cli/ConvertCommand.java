package io.tensorckpt.cli;

import io.tensorckpt.engine.Engine;
import java.io.IOException;
import java.util.Map;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "convert",
    description = "Writes a model, or a directory of them, in another format, dtype or sharding.")
final class ConvertCommand extends WriteCommand {
  @Parameters(
      index = "0",
      paramLabel = "PATH",
      description = "A checkpoint, or a directory of one or more models.")
  String source = "";

  @Parameters(
      index = "1",
      paramLabel = "OUT",
      description = "The directory to write, or one file that ends in .safetensors.")
  String target = "";

  @CommandLine.Option(
      names = "--merge",
      description = "Write all the checkpoints under PATH as one.")
  boolean merge;

  @Override
  int run(Engine engine, Map<String, String> options) throws IOException {
    return writeModel(engine, source, target, merge, options);
  }
}
