package io.tensorckpt.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The launcher names classes, and the JVM ignores a name that matches nothing. */
class LaunchScriptTest {
  private static final Duration ARCHIVE_TIMEOUT = Duration.ofSeconds(60);

  /** Prints its arguments, and writes the files that class-data sharing expects of a JVM. */
  private static final String FAKE_JAVA =
      """
      #!/usr/bin/env bash
      for argument; do
        echo "$argument"
        case $argument in
          -XX:DumpLoadedClassList=*) cp "$JAVA_HOME/loaded-classes" "${argument#*=}" ;;
          -XX:SharedArchiveFile=* | /*/classes-*.jar) touch "${argument#*=}" ;;
        esac
      done
      """;

  @TempDir Path javaHome;
  @TempDir Path cacheDirectory;

  @BeforeEach
  void installFakeJava() throws IOException {
    Path java = Files.createDirectory(javaHome.resolve("bin")).resolve("java");
    Files.writeString(java, FAKE_JAVA);
    Files.setPosixFilePermissions(java, PosixFilePermissions.fromString("rwx------"));
    // The launcher passes the most compile commands to this version.
    Files.writeString(javaHome.resolve("release"), "JAVA_VERSION=\"25\"\n");
  }

  @Test
  void everyCompileCommandMatchesAClass() throws Exception {
    List<String> commands =
        runLauncher("off").stream()
            .filter(argument -> argument.startsWith("-XX:CompileCommand="))
            .filter(argument -> !argument.endsWith("=quiet") && !argument.contains(",sun."))
            .toList();
    assertThat(commands).isNotEmpty();
    List<String> classNames = listClassNames();
    for (String command : commands) {
      Pattern classPattern = compileGlob(command.split(",", -1)[1].replace("::*", ""));
      assertThat(classNames).as(command).anyMatch(classPattern.asMatchPredicate());
    }
  }

  @Test
  void archivesClassesAfterAJobLoadsTheMarkerClass() throws Exception {
    launchAndWaitForArchiver(listClassNames());
    assertThat(runLauncher("on"))
        .anyMatch(argument -> argument.contains("SharedArchiveFile="))
        .anyMatch(argument -> argument.startsWith("-Xbootclasspath/a:"))
        .noneMatch(argument -> argument.startsWith("--add-modules"));
  }

  @Test
  void skipsArchivingAfterAJobThatReadsNoCheckpoint() throws Exception {
    launchAndWaitForArchiver(List.of(Main.class.getName()));
    assertThat(cacheDirectory).isEmptyDirectory();
  }

  private void launchAndWaitForArchiver(List<String> loadedClassNames) throws Exception {
    Files.write(
        javaHome.resolve("loaded-classes"),
        loadedClassNames.stream().map(name -> name.replace('.', '/') + " id: 1").toList());
    String classList =
        runLauncher("on").stream()
            .filter(argument -> argument.startsWith("-XX:DumpLoadedClassList="))
            .findFirst()
            .orElseThrow();
    Path workDirectory = Path.of(classList.split("=", 2)[1]).getParent();
    Instant deadline = Instant.now().plus(ARCHIVE_TIMEOUT);
    while (Files.exists(workDirectory) && Instant.now().isBefore(deadline)) {
      Thread.sleep(50);
    }
    assertThat(workDirectory).doesNotExist();
  }

  /** Returns the JVM's arguments for an audit, with {@code TENSORCKPT_CDS} set to {@code cds}. */
  private List<String> runLauncher(String cds) throws IOException, InterruptedException {
    ProcessBuilder builder = new ProcessBuilder("./launch", "spark.jar", "cli.jar", "audit", "m");
    builder.environment().put("JAVA_HOME", javaHome.toString());
    builder.environment().put("TENSORCKPT_CACHE", cacheDirectory.toString());
    builder.environment().put("TENSORCKPT_CDS", cds);
    Process process = builder.redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes(), UTF_8);
    assertThat(process.waitFor()).as(output).isZero();
    return output.lines().toList();
  }

  /**
   * Lists the engine's classes, which are in a jar or a directory, depending on the build phase.
   */
  private static List<String> listClassNames() throws Exception {
    Path location =
        Path.of(DType.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    if (Files.isDirectory(location)) {
      return listClassNames(location);
    }
    try (FileSystem jar = FileSystems.newFileSystem(location)) {
      return listClassNames(jar.getPath("/"));
    }
  }

  private static List<String> listClassNames(Path root) throws IOException {
    try (Stream<Path> files = Files.walk(root.resolve("io/tensorckpt"))) {
      return files
          .map(file -> root.relativize(file).toString())
          .filter(name -> name.endsWith(".class"))
          .map(name -> name.substring(0, name.lastIndexOf('.')).replace('/', '.'))
          .toList();
    }
  }

  private static Pattern compileGlob(String glob) {
    assertThat(glob).as("HotSpot allows a wildcard only at either end").doesNotMatch(".+\\*.+");
    return Pattern.compile(
        Arrays.stream(glob.split("\\*", -1)).map(Pattern::quote).collect(Collectors.joining(".*")));
  }
}
