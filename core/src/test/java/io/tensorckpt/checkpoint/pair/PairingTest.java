package io.tensorckpt.checkpoint.pair;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PairingTest {
  @TempDir Path directory;

  @Test
  void pairsSingleCheckpointsUnconditionally() throws IOException {
    save("w", "new/x.pt");
    save("other", "old/y.pt");
    assertThat(pairWithOldDirectory()).containsExactly("new/x.pt < old/y.pt");
  }

  @Test
  void pairsSingleBaseBySharedTensorName() throws IOException {
    save("w", "old/m.pt", "new/a/m.pt", "new/b/m.pt");
    save("state", "new/b/optimizer.pt");
    assertThat(pairWithOldDirectory())
        .containsExactly(
            "new/a/m.pt < old/m.pt", "new/b/m.pt < old/m.pt", "new/b/optimizer.pt < -");
  }

  @Test
  void pairsByRelativePathThenByRemainder() throws IOException {
    save("w", "old/unet/m.pt", "old/vae/m.bin", "old/text/m.pt");
    save("w", "new/unet/m.pt", "new/vae/n.pt", "new/extra/m.pt");
    assertThat(pairWithOldDirectory())
        .containsExactly(
            "new/extra/m.pt < -",
            "new/unet/m.pt < old/unet/m.pt",
            "new/vae/n.pt < old/vae/m.bin",
            "- < old/text/m.pt");
  }

  @Test
  void stepsArePairedRankByRank() throws IOException {
    save("w", "s9/r0.pt", "s9/r1.pt", "s10/r0.pt", "s10/r1.pt", "final/r0.pt");
    assertThat(pairConsecutiveSteps())
        .containsExactly(
            "s10/r0.pt < s9/r0.pt @10", "s10/r1.pt < s9/r1.pt @10", "final/r0.pt < s10/r0.pt");
  }

  @Test
  void usesLastVaryingNumberAsStep() throws IOException {
    save("w", "e1-s90.bf16.pt", "e2-s180.bf16.pt");
    assertThat(pairConsecutiveSteps()).containsExactly("e2-s180.bf16.pt < e1-s90.bf16.pt @180");
  }

  @ParameterizedTest
  @CsvSource({
    "epoch=0-step=100-val_loss=0.91.ckpt, epoch=1-step=200-val_loss=nan.ckpt, epoch=2-step=300-val_loss=-0.63.ckpt",
    "loss0.92_step100.pt, loss0.52_step200.pt, lossnan_step300.pt",
    "step100_acc7.pt, step200_acc95.pt, step300_acc80.pt",
    "weights.100-0.53.pt, weights.200-12.5.pt, weights.300-1e-05.pt",
    "e1.100.pt, e1.200.pt, e2.300.pt"
  })
  void ignoresMetricInStepName(String first, String second, String third) throws IOException {
    save("w", first, second, third);
    assertThat(pairConsecutiveSteps())
        .containsExactly(second + " < " + first + " @200", third + " < " + second + " @300");
  }

  @Test
  void skipsCorruptStepAsBase() throws IOException {
    save("w", "1.pt", "2.pt", "3.pt");
    SafetensorsBuilder.truncateLastByte(directory.resolve("2.pt"));
    assertThat(pairConsecutiveSteps()).containsExactly("2.pt < 1.pt @2", "3.pt < 1.pt @3");
  }

  @Test
  void skipsUnreadableStepWithDifferentFileName() throws IOException {
    save("w", "s1/m.pt", "s2/other.pt", "s3/m.pt");
    SafetensorsBuilder.truncateLastByte(directory.resolve("s2/other.pt"));
    assertThat(pairConsecutiveSteps())
        .containsExactly("s2/other.pt < s1/m.pt @2", "s3/m.pt < s1/m.pt @3");
  }

  @Test
  void doesNotTreatShardNumbersAsSteps() throws IOException {
    for (String step : List.of("s1", "s2")) {
      save("a", step + "/m-00001-of-00002.pt");
      save("b", step + "/m-00002-of-00002.pt");
    }
    assertThat(pairConsecutiveSteps())
        .containsExactly("s2/m-?????-of-00002.pt < s1/m-?????-of-00002.pt @2");
  }

  private void save(String tensor, String... files) throws IOException {
    for (String file : files) {
      SafetensorsBuilder.ofNames(tensor).save(directory.resolve(file));
    }
  }

  private List<String> pairWithOldDirectory() {
    DiscoveryResult base = TestCheckpoints.discover(directory.resolve("old"));
    return formatPairs(
        Pairing.pair(
            TestCheckpoints.discover(directory.resolve("new")),
            base,
            Pairing.createSharedNameFilter(base)));
  }

  private List<String> pairConsecutiveSteps() {
    return formatPairs(TrainingRun.of(TestCheckpoints.discover(directory)).pairs());
  }

  private List<String> formatPairs(List<Pair> pairs) {
    return pairs.stream()
        .map(pair ->
            getRelativePath(pair.loaded())
                + " < "
                + getRelativePath(pair.base())
                + (pair.step() == null ? "" : " @" + pair.step().number()))
        .toList();
  }

  private String getRelativePath(@Nullable Checkpoint checkpoint) {
    return checkpoint == null ? "-" : checkpoint.path().replace("file:" + directory + "/", "");
  }
}
