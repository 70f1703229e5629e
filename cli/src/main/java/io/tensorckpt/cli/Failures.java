package io.tensorckpt.cli;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.Urls;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.write.ConcurrentWriteException;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.AccessDeniedException;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.UnmatchedArgumentException;

/** Prints a one-line reason why the command could not run. */
final class Failures {
  private static final int MAX_CAUSE_DEPTH = 50;

  private Failures() {}

  static int printUsageError(ParameterException exception, String[] arguments) {
    PrintWriter err = exception.getCommandLine().getErr();
    if (arguments.length == 0) {
      exception.getCommandLine().usage(err);
    } else {
      printError(err, String.valueOf(exception.getMessage()));
      UnmatchedArgumentException.printSuggestions(exception, err);
      err.println(
          "See '" + exception.getCommandLine().getCommandSpec().qualifiedName() + " --help'.");
    }
    return Main.COULD_NOT_RUN;
  }

  static void printFailure(PrintWriter err, Throwable failure) {
    List<Throwable> causes =
        Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
            .limit(MAX_CAUSE_DEPTH)
            .toList();
    if (causes.stream().anyMatch(OutOfMemoryError.class::isInstance)) {
      printError(err, "out of memory; allow more, as with TENSORCKPT_JAVA_OPTS=-Xmx8g");
      return;
    }
    if (causes.stream().anyMatch(e -> String.valueOf(e.getMessage()).startsWith("getSubject is"))) {
      printError(
          err, "this Spark does not run on this Java; upgrade PySpark, or set JAVA_HOME to JDK 17");
      return;
    }
    printError(
        err,
        causes.stream()
            .filter(e ->
                e instanceof FileReadException
                    || e instanceof ConcurrentWriteException
                    || e instanceof IllegalArgumentException)
            .map(Throwable::getMessage)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(describeCause(causes.get(causes.size() - 1))));
  }

  private static String describeCause(Throwable cause) {
    if (cause instanceof AccessDeniedException denied) {
      return denied.getFile() + ": permission denied";
    }
    boolean hasUsefulMessage = cause.getClass() == IOException.class && cause.getMessage() != null;
    return (hasUsefulMessage ? cause.getMessage() : cause) + " (--verbose tells more)";
  }

  static void printError(PrintWriter err, String message) {
    err.println("tensorckpt: " + Formatting.escapeControlCharacters(Urls.redactText(message)));
  }
}
