package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TrainingRunWriter;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FindingsTest {
  @TempDir Path directory;

  private List<String> collectFindings(String... columns) {
    return Rows.formatRows(Rows.of(directory, "view=findings"), columns);
  }

  private List<String> collectRunFindings() {
    return Rows.formatRows(
        Rows.of(directory, "view=findings", "consecutive=true"), "step", "severity", "kind");
  }

  private void train(double... changes) throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    for (int i = 0; i < changes.length; i++) {
      run.save(10L * (i + 1), changes[i]);
    }
  }

  @Test
  void reportsEachKindOfAnomaly() throws IOException {
    double[] spiked = SafetensorsBuilder.generateGaussian(1, 20_000);
    spiked[7 * 200 + 11] = 3;
    new SafetensorsBuilder()
        .withTensor("fine", 1, 2)
        .withTensor("nan", 1, Double.NaN)
        .withTensor("garbage", 0, 3e30, 1e-41)
        .withTensor("mask", 0, -3e38)
        .withTensor("zero", 0, 0)
        .withTensor("ones", 1, 1)
        .withTensor("optimizer.step", 1e6)
        .withTensor("spiked", DType.FLOAT32, Shape.of(100, 200), spiked)
        .save(directory.resolve("odd.safetensors"));
    assertThat(collectFindings("name", "severity", "kind"))
        .containsExactly(
            "nan error nonfinite",
            "garbage warning uninitialized",
            "garbage note overflows_float16",
            "mask note overflows_float16",
            "spiked note outlier_channel",
            "zero note all_zero",
            "ones note constant");
    assertThat(collectFindings("message"))
        .anyMatch(message -> message.startsWith("Row 7, column 11 "));
  }

  @Test
  void deadRowsAreThoseOfANaiveSearch() throws IOException {
    Random random = new Random(2);
    for (int width : new int[] {2, 7, 512, 2048, 5000}) {
      double[] values = SafetensorsBuilder.generateGaussian(width, 41 * width);
      List<Integer> dead =
          IntStream.rangeClosed(0, 20)
              .map(i -> 2 * i)
              .filter(row -> random.nextBoolean())
              .boxed()
              .toList();
      dead.forEach(row -> Arrays.fill(values, row * width, (row + 1) * width, 0));
      // One live value is enough.
      Arrays.fill(values, width, 2 * width - 1, 0);
      new SafetensorsBuilder()
          .withTensor("w", DType.BFLOAT16, Shape.of(41, width), values)
          .save(directory.resolve("w.safetensors"));
      assertThat(collectFindings("message"))
          .singleElement()
          .asString()
          .contains(
              dead.size()
                  + " rows of zeros, or nearly: "
                  + dead.stream().map(String::valueOf).collect(Collectors.joining(", "))
                  + ".");
    }
  }

  @Test
  void untrainedTokensAndAWrongConfigAreFound() throws IOException {
    new SafetensorsBuilder()
        .withTensor(
            "model.embed_tokens.weight", DType.FLOAT32, Shape.of(3, 2), 1, 2, 1e-21, -2e-21, 3, 4)
        .withTensor("model.layers.0.norm.weight", 1, 2)
        .save(directory.resolve("model.safetensors"));
    Files.writeString(
        directory.resolve("config.json"),
        "{\"vocab_size\": 3, \"hidden_size\": 2, \"num_hidden_layers\": 1}");
    assertThat(collectFindings("kind")).containsExactly("dead_rows");
    Files.writeString(
        directory.resolve("config.json"),
        "{\"vocab_size\": 4, \"hidden_size\": 2, \"num_hidden_layers\": 2}");
    assertThat(collectFindings("severity", "message").get(0))
        .contains("warning", "vocab_size 4", "2 layers");
  }

  @Test
  void warmUpAndDecayAreHealthy() throws IOException {
    train(0.001, 0.003, 0.005, 0.007, 0.006, 0.003, 0.001, 0.0001);
    assertThat(collectRunFindings()).isEmpty();
  }

  @Test
  void unevenSavingIsHealthy() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    long last = 0;
    for (long step : new long[] {1000, 1010, 1020, 1021, 1500, 1510}) {
      run.save(step, 1e-4 * (double) (step - last));
      last = step;
    }
    assertThat(collectRunFindings()).isEmpty();
  }

  @Test
  void jumpIsReportedOnceAtItsStep() throws IOException {
    train(0.01, 0.01, 0.01, 0.01, 0.15, 0.15);
    assertThat(collectRunFindings()).containsExactly("50 error jump");
    assertThat(
            Rows.formatRows(
                Rows.of(directory, "view=diff", "consecutive=true"),
                "step",
                "base_step",
                "loss",
                "grad_norm"))
        .contains("50 40 0.15 NaN");
  }

  @Test
  void stepWithMissingFilesIsAnError() throws IOException {
    train(0.01, 0.01, 0.01, 0.01);
    Files.delete(directory.resolve("checkpoint-30/trainer_state.json"));
    Files.writeString(
        Files.createDirectory(directory.resolve("checkpoint-50")).resolve("config.json"), "{}");
    assertThat(collectRunFindings())
        .containsExactly("30 error incomplete_step", "50 error incomplete_step");
  }
}
