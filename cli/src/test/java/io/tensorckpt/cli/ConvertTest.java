package io.tensorckpt.cli;

import static io.tensorckpt.cli.Commands.runExpecting;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ConvertTest {
  private static final String CONFIG = "{\"dtype\": \"float32\"}";
  @TempDir Path root;

  private Path save(String name, float... values) throws IOException {
    return new Weights().with("w", values).with("norm", 1).save(root.resolve(name));
  }

  private Path writeText(String name, String content) throws IOException {
    Files.createDirectories(root.resolve(name).getParent());
    return Files.writeString(root.resolve(name), content);
  }

  private List<String> listFiles(String directory) throws IOException {
    try (Stream<Path> all = Files.walk(root.resolve(directory))) {
      return all.filter(Files::isRegularFile)
          .map(it -> root.resolve(directory).relativize(it).toString())
          .toList();
    }
  }

  @Test
  void averageWritesTheWeightedSumWithTheFirstConfig() throws IOException {
    writeText("a/config.json", CONFIG);
    save("a/model.safetensors", 1, 2);
    Path other = save("b/model.safetensors", 3, 6);
    runExpecting(0, "average", root.resolve("a"), other, root.resolve("mean"));
    runExpecting(0, "diff", save("expected.safetensors", 2, 4), root.resolve("mean"));
    assertThat(listFiles("mean")).contains("config.json");
    runExpecting(0, "average", "--weights=2,-1", other, root.resolve("a"), root.resolve("sum"));
    runExpecting(0, "diff", save("expected.safetensors", 5, 10), root.resolve("sum"));
  }

  @Test
  void aTreeIsMirroredWithoutTrainingStateOrSecondCopies() throws IOException {
    writeText("in/model_index.json", "{}");
    writeText("in/scheduler/scheduler_config.json", "{}");
    writeText("in/unet/config.json", CONFIG);
    writeText("in/parts/notes.txt", "between");
    save("in/unet/diffusion_pytorch_model.bin", 1);
    save("in/unet/optimizer.pt", 2);
    save("in/parts/text/model.safetensors", 3);
    save("in/parts/text/pytorch_model.bin", 3);
    assertThat(
            runExpecting(0, "convert", "--cast=float16", root.resolve("in"), root.resolve("out"))
                .out())
        .contains(
            "optimizer.pt: training state", "pytorch_model.bin: loaders prefer model.safetensors");
    assertThat(listFiles("out"))
        .containsExactlyInAnyOrder(
            "model_index.json",
            "scheduler/scheduler_config.json",
            "unet/config.json",
            "parts/notes.txt",
            "unet/diffusion_pytorch_model.safetensors",
            "parts/text/model.safetensors");
    assertThat(root.resolve("out/unet/config.json")).content().contains("float16");
    assertThat(runExpecting(2, "convert", root.resolve("in"), root.resolve("out")).err())
        .contains("already exists");
  }

  @Test
  void anOverflowInTheLastModelCommitsNone() throws IOException {
    byte[] first = Files.readAllBytes(save("in/a/model.safetensors", 1));
    save("in/b/model.safetensors", 1e5f);
    Path in = root.resolve("in");
    assertThat(runExpecting(2, "convert", "--cast=float16", "--overwrite", in, in).err())
        .contains("'w'", "overflow");
    assertThat(in.resolve("a/model.safetensors")).hasBinaryContent(first);
    assertThat(listFiles("in")).hasSize(2);
    assertThat(
            runExpecting(0, "convert", "--cast=float16", "--cast-exclude=w", "--overwrite", in, in)
                .out())
        .contains("2 float16, 2 float32", "Replaced", "b/model.safetensors");
  }

  @Test
  void anOverwriteReplacesTheConfigAndNotTheNotes() throws IOException {
    for (String model : List.of("a", "b")) {
      save(model + "/model.safetensors", 1);
      for (String name :
          List.of("config.json", "tokenizer.json", "README.md", "trainer_state.json")) {
        writeText(model + "/" + name, model);
      }
    }
    Files.createSymbolicLink(root.resolve("a/debug.log"), Path.of("gone"));
    assertThat(
            runExpecting(0, "convert", "--overwrite", root.resolve("a"), root.resolve("b")).out())
        .contains("config.json", "tokenizer.json")
        .doesNotContain("README");
    assertThat(root.resolve("b/config.json")).hasContent("a");
    assertThat(root.resolve("b/README.md")).hasContent("b");
    assertThat(root.resolve("b/trainer_state.json")).hasContent("b");
  }

  @Test
  void oneFileIsWrittenBesideOthersWithTheChosenTensors() throws IOException {
    Path source = save("last.ckpt", 1);
    writeText("config.json", CONFIG);
    Path target = root.resolve("weights.safetensors");
    runExpecting(
        0, "convert", "--exclude=norm", "--cast=float16", "--max-shard-size=1", source, target);
    assertThat(listFiles(""))
        .containsExactlyInAnyOrder("last.ckpt", "config.json", "weights.safetensors");
    assertThat(root.resolve("config.json")).hasContent(CONFIG);
    assertThat(runExpecting(0, "ls", target).out()).contains("1 tensor (1 float16)");
    assertThat(runExpecting(2, "convert", source, target).err()).contains("already exists");
  }

  @Test
  void theParentOfALinkIsThatOfItsTarget() throws IOException {
    Path step = save("runs/7/step/model.safetensors", 1).getParent();
    Path link = Files.createSymbolicLink(root.resolve("latest"), step);
    runExpecting(0, "convert", link, link + "/../export");
    assertThat(root.resolve("runs/7/export/model.safetensors")).exists();
    runExpecting(0, "diff", step, link + "/../export");
  }

  @Test
  void reportNeverOverwritesModel() throws IOException {
    Path model = save("a.safetensors", 1);
    assertThat(runExpecting(2, "audit", "--html", model, save("b.safetensors", 1)).err())
        .contains("not an HTML page");
    runExpecting(0, "audit", model);
  }
}
