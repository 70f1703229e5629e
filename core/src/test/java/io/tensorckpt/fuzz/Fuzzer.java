package io.tensorckpt.fuzz;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.TimeUnit;

/** Jazzer's entry point; {@code bin/fuzz} runs it. */
public final class Fuzzer {
  private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
  private static FuzzHarness harness;

  private Fuzzer() {}

  /** The arguments are a target, a temporary directory, and the corpus directory for the seeds. */
  public static void fuzzerInitialize(String[] arguments) throws IOException {
    Target target = Target.valueOf(arguments[0].toUpperCase(Locale.ROOT));
    harness = new FuzzHarness(target, Path.of(arguments[1]));
    for (byte[] seed : harness.createSeeds()) {
      Files.write(Path.of(arguments[2], "seed" + Arrays.hashCode(seed)), seed);
      // Loading and instrumenting classes must not count as an input's time.
      harness.run(seed, true);
    }
  }

  public static void fuzzerTestOneInput(byte[] input) throws IOException {
    long start = THREADS.getCurrentThreadCpuTime();
    harness.run(input, input.length % 2 == 0);
    long millis = TimeUnit.NANOSECONDS.toMillis(THREADS.getCurrentThreadCpuTime() - start);
    if (millis > 1000) {
      throw new AssertionError("the input took " + millis + " ms of CPU time");
    }
  }
}
