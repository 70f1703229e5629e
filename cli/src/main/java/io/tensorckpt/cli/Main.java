package io.tensorckpt.cli;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Supplier;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.IVersionProvider;
import picocli.CommandLine.ScopeType;

/** The {@code tensorckpt} command, on this machine's cores or on Spark. */
@Command(
    name = "tensorckpt",
    description = "Lists, audits, compares, converts and averages model checkpoints.",
    mixinStandardHelpOptions = true,
    versionProvider = Main.Version.class,
    scope = ScopeType.INHERIT,
    abbreviateSynopsis = true,
    sortOptions = false,
    usageHelpWidth = 100,
    exitCodeListHeading = "%nExit status:%n",
    exitCodeList = {
      "0:clean, a healthy run, or equal within the tolerance",
      "1:errors (NaN or Inf, a damaged file, a bad step) or differences",
      "2:could not run"
    })
public final class Main {
  static final int CLEAN = 0;
  static final int FINDINGS = 1;
  static final int COULD_NOT_RUN = 2;

  private static final Map<String, Supplier<EngineCommand>> SUBCOMMANDS =
      Map.of(
          "ls",
          ListCommand::new,
          "audit",
          AuditCommand::new,
          "diff",
          DiffCommand::new,
          "convert",
          ConvertCommand::new,
          "average",
          AverageCommand::new,
          "extract-lora",
          ExtractLoraCommand::new,
          "relatives",
          RelativesCommand::new,
          "watch",
          WatchCommand::new);

  private Main() {}

  public static void main(String[] arguments) {
    StandardOutput out = new StandardOutput();
    PrintWriter err = createUtf8Writer(new FileOutputStream(FileDescriptor.err));
    int status = run(createUtf8Writer(out), err, arguments);
    if (out.getWriteError().isPresent()) {
      Failures.printError(err, "cannot write the output: " + out.getWriteError().get());
      err.flush();
      status = COULD_NOT_RUN;
    }
    if (EngineFlags.isSubmitted()) {
      EmbeddedSpark.stop();
    }
    System.exit(status);
  }

  static int run(PrintWriter out, PrintWriter err, String... arguments) {
    CommandLine command = new CommandLine(new Main());
    // Building a subcommand's model is slow, so only the named one is built.
    String named =
        arguments.length > 0 && SUBCOMMANDS.containsKey(arguments[0]) ? arguments[0] : null;
    for (String name : named == null ? new TreeSet<>(SUBCOMMANDS.keySet()) : Set.of(named)) {
      command.addSubcommand(name, Objects.requireNonNull(SUBCOMMANDS.get(name)).get().toSpec());
    }
    int status =
        command
            .setOut(out)
            .setErr(err)
            .setExpandAtFiles(false)
            .setCaseInsensitiveEnumValuesAllowed(true)
            .setParameterExceptionHandler(Failures::printUsageError)
            .execute(arguments);
    out.flush();
    err.flush();
    return status;
  }

  private static PrintWriter createUtf8Writer(OutputStream stream) {
    return new PrintWriter(new OutputStreamWriter(stream, StandardCharsets.UTF_8));
  }

  static final class Version implements IVersionProvider {
    @Override
    public String[] getVersion() {
      return new String[] {"tensorckpt " + Main.class.getPackage().getImplementationVersion()};
    }
  }
}
