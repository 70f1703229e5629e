package io.tensorckpt.io;

import static io.tensorckpt.testing.TestCheckpoints.ACCESS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class PathsTest {
  /** Composed and decomposed letters, and one beyond 16 bits. */
  private static final String NON_ASCII_NAME = "\u0131\u015f\u0131k e\u0301 %41 \uD83E\uDD17";

  @TempDir Path root;

  @ParameterizedTest
  @ValueSource(
      strings = {"a b", "12:00", "50%25", "run[1]", "{a,b}", "a\\b", "#?*", NON_ASCII_NAME})
  void supportsSpecialCharactersInPathsAndGlobs(String name) throws IOException {
    String directory = "file:" + root + "/" + name;
    save(directory + "/" + name + "-00001-of-00002.safetensors", "a");
    save(directory + "/" + name + "-00002-of-00002.safetensors", "b");
    String checkpoint = load(directory).get(0).path();
    for (String path :
        List.of(directory, checkpoint, directory + "/*", root + "/*/*.safetensors")) {
      assertThat(load(path)).as(path).map(Checkpoint::path).containsExactly(checkpoint);
      assertThat(load(path).get(0).tensors()).hasSize(2);
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          */m.pt        | a/m.pt b/m.pt
          .*/m.pt       | .trash/m.pt
          [!a]/?.pt     | b/m.pt
          {a/m,b/c/m}.* | a/m.pt b/c/m.pt
          */*/m.pt      | b/c/m.pt
          """)
  void globsMatchAsInAShell(String glob, String expected) throws IOException {
    for (String file : List.of("a/m.pt", "b/m.pt", "b/c/m.pt", ".trash/m.pt", "top.pt")) {
      save("file:" + root + "/" + file, "w");
    }
    assertThat(load(root + "/" + glob))
        .map(found -> found.path().replace("file:" + root + "/", ""))
        .containsExactly(expected.split(" "));
  }

  @Test
  void reportsBrokenLinkMatchedByGlob() throws IOException {
    SafetensorsBuilder.ofNames("w").save(root.resolve("a.pt"));
    Files.createSymbolicLink(root.resolve("b.pt"), root.resolve("lost"));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(root.resolve("*.pt")))
        .hasMessageContainingAll("b.pt", "broken link");
  }

  @Test
  void rejectsEmptyAndMissingPaths() {
    assertThatThrownBy(() -> load("")).hasMessageContaining("empty");
    assertThatThrownBy(() -> load(root + "/run[1")).hasMessageContaining("does not exist");
  }

  @Test
  void readsNonAsciiNamesInCLocale() throws IOException, InterruptedException {
    save("file:" + root + "/" + NON_ASCII_NAME + "/" + NON_ASCII_NAME + ".pt", "w");
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    String classes = System.getProperty("java.class.path");
    ProcessBuilder command =
        new ProcessBuilder(
            java,
            "-XX:TieredStopAtLevel=1",
            "-cp",
            classes,
            Child.class.getName(),
            root.toUri().toASCIIString());
    command.environment().put("LC_ALL", "C");
    Process child = command.redirectErrorStream(true).start();
    String output = new String(child.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertThat(child.waitFor()).as(output).isZero();
  }

  static final class Child {
    private Child() {}

    public static void main(String[] arguments) {
      String root = PathUtils.getParent(URI.create(arguments[0]).getPath());
      String directory = "file:" + root + "/" + NON_ASCII_NAME;
      for (String path : List.of(root, directory, root + "/*/*.pt")) {
        Checkpoint found = load(path).get(0);
        assertThat(found.path()).isEqualTo(directory + "/" + NON_ASCII_NAME + ".pt");
        assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensor(found.tensors().get(0))))
            .containsExactly(1, 2);
      }
    }
  }

  private void save(String path, String tensor) throws IOException {
    Files.createDirectories(LocalPaths.toPath(PathUtils.getParent(path)));
    Files.move(
        SafetensorsBuilder.ofNames(tensor).save(root.resolve("new")), LocalPaths.toPath(path));
  }

  private static List<Checkpoint> load(String path) {
    return CheckpointDiscovery.discover(List.of(path), ACCESS).checkpoints();
  }
}
