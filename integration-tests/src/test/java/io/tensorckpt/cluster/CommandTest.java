package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Runs the command in a separate process, without Spark or Scala on the class path. */
class CommandTest {
  private static final Pattern SPARK_JAR_PATTERN =
      Pattern.compile("/org/(apache/spark|scala-lang)/|tensorckpt-(spark|core)");

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#sampleRemote")
  void writesAndComparesRemoteModels(StorageLocation location)
      throws IOException, InterruptedException {
    String out = location.child("command").path().replace("s3a:", "s3:");
    runCommand(location, 0, "convert", "--max-shard-size", "40k", "../samples/base", out);
    assertThat(
            runCommand(
                location,
                0,
                "convert",
                "--overwrite",
                "--max-shard-size",
                "40k",
                "--adapter",
                "../samples/adapter",
                out,
                out))
        .contains("Replaced");
    assertThat(runCommand(location, 1, "diff", "../samples/base", out))
        .contains("31 equal", "8 changed");
  }

  private static String runCommand(
      StorageLocation location, int expectedStatus, String... arguments)
      throws IOException, InterruptedException {
    String jars =
        Stream.of(System.getProperty("java.class.path").split(":", -1))
            .filter(jar -> jar.endsWith(".jar") && !SPARK_JAR_PATTERN.matcher(jar).find())
            .collect(Collectors.joining(":"));
    List<String> command =
        new ArrayList<>(List.of("../cli/launch", jars, "../cli/target/tensorckpt-cli.jar"));
    command.addAll(List.of(arguments));
    location.options().forEach((name, value) -> command.add("-D" + name + "=" + value));
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder
        .environment()
        .putAll(
            Map.of(
                "AWS_EC2_METADATA_DISABLED",
                "true",
                "TENSORCKPT_CDS",
                "off",
                "TENSORCKPT_JAVA_OPTS",
                "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"));
    Process process = builder.start();
    String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertThat(process.waitFor()).as(output).isEqualTo(expectedStatus);
    return output;
  }
}
