package io.tensorckpt.cli;

import static io.tensorckpt.cli.Commands.runExpecting;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.JsonValue;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class CommandTest {
  private static final String BASE = "../samples/base";
  private static final String TUNED = "../samples/tuned";

  @TempDir Path directory;

  private static void truncateFile(Path file) throws IOException {
    byte[] whole = Files.readAllBytes(file);
    Files.write(file, Arrays.copyOf(whole, whole.length - 3));
  }

  @Test
  void listEscapesControlCharacters() throws IOException {
    Path file =
        new Weights()
            .with("a\\u001b[2J", 1, 2)
            .with("b", 3)
            .save(directory.resolve("m.safetensors"));
    assertThat(runExpecting(0, "ls", file).out().lines())
        .containsExactly(
            file + ": 2 tensors (2 float32), 3 elements, 12 B, in 1 file.",
            "",
            "  name        dtype    shape  numel  nbytes",
            "  a\\u001b[2J  float32  [2]        2       8",
            "  b           float32  [1]        1       4");
    assertThat(
            runExpecting(0, "ls", "--view=files", "--json", directory)
                .parseJsonLines()
                .get(0)
                .get("modified")
                .text())
        .endsWith("Z");
  }

  @Test
  void auditContinuesAfterCorruptFiles() throws IOException {
    truncateFile(new Weights().with("w", 1, 2).save(directory.resolve("a.safetensors")));
    new Weights().with("dead", Float.NaN, 1).save(directory.resolve("b.safetensors"));
    Files.writeString(
        directory.resolve("model.pte"),
        "\211HDF\r\n\032\n" + "\0".repeat(99),
        StandardCharsets.ISO_8859_1);
    assertThat(runExpecting(1, "audit", directory).out())
        .contains("NaN or Inf in 1 tensor", "a.safetensors", "truncated", "dead", "model.pte");
    assertThat(runExpecting(2, "audit", "--on-error=fail", directory).err())
        .contains("a.safetensors")
        .hasLineCount(1);
  }

  @Test
  void auditPrintsOnlyJsonWhileItWritesAPage() throws IOException {
    Path page = directory.resolve("report.html");
    List<JsonValue> rows =
        runExpecting(0, "audit", "--json", "--sha256", "--quantiles=0,1", "--html", page, TUNED)
            .parseJsonLines();
    assertThat(rows)
        .hasSize(39)
        .allMatch(row -> row.get("quantiles").items().get(1).equals(row.get("max")));
    assertThat(rows.get(0).get("sha256").text()).hasSize(64);
    assertThat(page).content().contains("Clean", "self_attn.q_proj.weight");
  }

  @Test
  void sparkIsNotOnTheClasspath() {
    assertThatThrownBy(() -> Class.forName("org.apache.spark.SparkContext"))
        .isInstanceOf(ClassNotFoundException.class);
  }

  @Test
  void everyOptionIsAFlagOfSomeCommand() {
    String help =
        Stream.of("audit", "diff", "convert")
            .map(command -> runExpecting(0, command, "--help").out())
            .collect(Collectors.joining());
    assertThat(help)
        .contains(
            "--cast-exclude=",
            "--base-remap=",
            "--[no-]base-dequantize",
            "--max-shard-bytes=",
            "--sha256");
    assertThat(runExpecting(0, "--help").out()).contains("ls", "audit", "diff", "convert");
  }

  @Test
  void diffExitsByTheTolerance() {
    assertThat(runExpecting(1, "diff", BASE, TUNED).out())
        .contains("29 changed, 10 equal", "Compared 100%");
    assertThat(runExpecting(0, "diff", "--atol=1", BASE, TUNED).out())
        .contains("Within the tolerance");
  }

  @Test
  void diffReportsPairingRulesAndAcceptsRemaps() throws IOException {
    Path base =
        new Weights().with("fc.w", 1).with("fc.b", 2).save(directory.resolve("a.safetensors"));
    Path other =
        new Weights()
            .with("module.fc.w", 1)
            .with("module.fc.b", 2)
            .save(directory.resolve("b.safetensors"));
    assertThat(runExpecting(0, "diff", base, other).out())
        .contains("The same model.", "Paired 2 by a wrapper's name.");
    assertThat(runExpecting(0, "ls", directory).out())
        .contains("2 checkpoints (2 model)", "parameters");
    String rule = "^module\\. =>";
    assertThat(
            runExpecting(
                    0,
                    "diff",
                    "--remap",
                    rule,
                    "--remap",
                    "fc => x",
                    "--base-remap",
                    "fc => x",
                    base,
                    other)
                .out())
        .contains("Equal: 2 equal");
  }

  @Test
  void packedWeightsAreReportedAsNotCompared() throws IOException {
    Path base =
        new Weights()
            .with("fc.weight", 1, 2, 3)
            .with("norm", 1)
            .save(directory.resolve("a.safetensors"));
    Path packed =
        new Weights()
            .with("fc.qweight", "I32", 1)
            .with("fc.scales", 1)
            .with("norm", 1)
            .save(directory.resolve("b.safetensors"));
    assertThat(runExpecting(1, "diff", base, packed).out())
        .contains("Compared 25.0%", "Not compared: 1 quantized weight")
        .doesNotContain("--remap");
  }

  @Test
  void runReportsFirstBadStepDespiteIncompleteLastStep() throws IOException {
    for (int step = 1; step <= 20; step++) {
      Path saved = directory.resolve("checkpoint-" + step * 50);
      new Weights()
          .with("ok", step)
          .with("late", step < 15 ? 1 : Float.NaN)
          .with("first", step < 13 ? 1 : Float.NaN)
          .save(saved.resolve("model.safetensors"));
      new Weights()
          .with("state.0.exp_avg", step < 13 ? step : Float.NaN)
          .save(saved.resolve("optimizer.safetensors"));
    }
    truncateFile(directory.resolve("checkpoint-1000/model.safetensors"));
    assertThat(runExpecting(1, "diff", "--consecutive", directory).out())
        .contains(
            "First bad step: 650, where first in checkpoint-650/model.safetensors",
            "could not be compared in full: 1000",
            "truncated");
  }

  @Test
  void convertsShardsAndCopiesTheConfig() {
    Path out = directory.resolve("out");
    assertThat(
            runExpecting(0, "convert", "--cast=float32", "--max-shard-size=100k", BASE, out).out())
        .contains("39 float32", "in 2 files");
    assertThat(out.resolve("config.json")).exists();
    runExpecting(0, "diff", BASE, out);
    assertThat(runExpecting(2, "convert", TUNED, out).err()).contains("already exists");
    runExpecting(0, "convert", "../samples/run", directory.resolve("run"));
    assertThat(directory.resolve("run").toFile().list())
        .hasSameSizeAs(Path.of("../samples/run").toFile().list());
  }

  @Test
  void usageErrorsPrintOneLineAndExitWithTwo() {
    assertThat(runExpecting(2, "audit", directory.resolve("absent")).err())
        .contains("absent")
        .hasLineCount(1);
    assertThat(runExpecting(2, "diff", "--rtol=much", BASE, TUNED).err())
        .contains("rtol")
        .hasLineCount(1);
    assertThat(runExpecting(2, "diff", BASE).err()).contains("BASE and PATH");
    assertThat(runExpecting(2, "audit", "--sha265", BASE).err()).contains("--sha256");
    assertThat(runExpecting(2, "audit", directory).out()).contains("no checkpoint");
  }
}
