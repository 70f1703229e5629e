package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.index.ShardIndex;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.report.Report;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A checkpoint that is broken never passes an audit, and one that is healthy always does. */
class IntegrityTest {
  private static final Shape MATRIX = Shape.of(64, 100);
  @TempDir Path directory;

  private static double[] createDenseValues(int count) {
    return new Random(count).doubles(count, 0.5, 1).toArray();
  }

  private Path saveModel() throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (int layer = 0; layer < 5; layer++) {
      weights.withTensor(layer + ".weight", DType.FLOAT32, MATRIX, createDenseValues(6400));
    }
    return weights.save(directory.resolve("model.safetensors"));
  }

  private static void zeroFileTail(Path file, long from, long to) throws IOException {
    byte[] bytes = Files.readAllBytes(file);
    Arrays.fill(bytes, (int) from, (int) Math.min(to, bytes.length), (byte) 0);
    Files.write(file, bytes);
  }

  private void assertFinds(String... words) {
    Report report = Rows.audit(directory);
    assertThat(report.outcome()).isEqualTo(Outcome.FAILED);
    assertThat(report.text()).contains(words).doesNotContain("Clean");
  }

  @ParameterizedTest
  @ValueSource(longs = {100, 5000, 25_600 + 4000, 2 * 25_600 + 7, 3 * 25_600, 5 * 25_600})
  void zerosToTheEndOfAFileAreFound(long zeros) throws IOException {
    Path file = saveModel();
    zeroFileTail(file, Files.size(file) - zeros, Long.MAX_VALUE);
    assertFinds("zero bytes", "model.safetensors");
  }

  @Test
  void legitimateZerosPass() throws IOException {
    double[] padded = createDenseValues(3000);
    double[] columns = createDenseValues(6400);
    double[] mask = new double[6400];
    Arrays.setAll(columns, i -> i % 100 < 80 ? 1 : 0);
    Arrays.setAll(mask, i -> i % 100 < i / 100 ? 1 : 0);
    for (double[] last : List.of(padded, columns, mask, new double[0])) {
      new SafetensorsBuilder()
          .withTensor("a.lora_A.weight", DType.FLOAT32, MATRIX, createDenseValues(6400))
          .withTensor("words.weight", DType.FLOAT32, MATRIX, last)
          .withTensor("z.lora_B.weight", DType.FLOAT32, MATRIX)
          .withTensor("z.bias", DType.FLOAT32, Shape.of(999))
          .withTensor("buffer", DType.FLOAT32, Shape.of(0))
          .save(directory.resolve("model.safetensors"));
      assertThat(Rows.audit(directory).outcome()).isEqualTo(Outcome.PASSED);
    }
  }

  @Test
  void weightsThatWereNeverGatheredAreFound() throws IOException {
    new SafetensorsBuilder()
        .withTensor("up.weight")
        .withTensor("norm.weight", 1, 1)
        .save(directory.resolve("model.safetensors"));
    assertFinds("up.weight", "empty");
  }

  @Test
  void emptyAdapterIsFoundBesideValidModel() throws IOException {
    saveModel();
    new SafetensorsBuilder().save(directory.resolve("adapter_model.safetensors"));
    assertFinds("adapter_model.safetensors", "no tensors");
  }

  @Test
  void everyBadShardIsNamedAndTheRestAudited() throws IOException {
    Files.write(directory.resolve("model-00001-of-00005.safetensors"), new byte[99]);
    Files.write(directory.resolve("model-00002-of-00005.safetensors"), new byte[99]);
    new SafetensorsBuilder()
        .withTensor("dead", Double.NaN)
        .save(directory.resolve("model-00004-of-00005.safetensors"));
    String[] words = {"00001-of", "00002-of", "00003-of", "00005-of", "NaN or Inf in 1 tensor"};
    assertFinds(words);
    Map<String, String> shards = new TreeMap<>();
    IntStream.rangeClosed(1, 5)
        .forEach(i ->
            shards.put(
                i == 4 ? "dead" : "w" + i, CheckpointFileNames.MODEL.getShardFileName(i, 5)));
    Files.write(
        directory.resolve(CheckpointFileNames.MODEL.getIndexFileName()),
        new ShardIndex(shards, 0).encode());
    assertFinds(words);
  }

  @Test
  void trailingBytesAreAFindingUnlessIgnored() throws IOException {
    Files.write(saveModel(), new byte[] {1, 2}, StandardOpenOption.APPEND);
    assertFinds("2 surplus bytes", "tensors are whole");
    Rows.convert(directory, directory.resolve("repaired"), "ignoreTrailingBytes=true");
    assertThat(Rows.audit(directory.resolve("repaired")).outcome()).isEqualTo(Outcome.PASSED);
  }

  @Test
  void onlyWhatIsCorruptIsDropped() throws IOException {
    SafetensorsBuilder.ofNames("a1", "a2").save(directory.resolve("a.safetensors"));
    SafetensorsBuilder.truncateLastByte(
        SafetensorsBuilder.ofNames("b").save(directory.resolve("b.safetensors")));
    assertThat(Rows.formatRows(Rows.of(directory, "ignoreCorruptFiles=true"), "name"))
        .containsExactly("a1", "a2");
    for (String option : List.of("remap=\\d =>", "maxTensors=1")) {
      assertThatThrownBy(() -> Rows.of(directory, "ignoreCorruptFiles=true", option))
          .hasMessageContaining("a.safetensors");
    }
    assertThat(Rows.formatRows(Rows.of(directory, "onError=row", "maxTensors=1"), "error_kind"))
        .containsExactly("limit", "corrupt");
    assertThat(FileReadException.of("a", new IllegalStateException()).isCorrupt()).isFalse();
  }

  @Test
  void rankSliceIsNotComparedWithWholeTensor() throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("w", 1, 2, 3, 4)
            .withTensor("norm", 5)
            .save(directory.resolve("base/model.safetensors"));
    Path rank =
        new SafetensorsBuilder()
            .withTensor("w", 3, 4)
            .withTensor("norm", 5)
            .save(directory.resolve("consolidated.01.pth"));
    Path first =
        new SafetensorsBuilder()
            .withTensor("w", 1, 2)
            .withTensor("norm", 5)
            .save(directory.resolve("consolidated.00.pth"));
    assertThat(Rows.formatRows(Rows.of(rank, "view=diff", "base=" + base), "status", "rel_l2"))
        .containsExactly("sliced null", "equal 0.0");
    assertThat(Rows.formatRows(Rows.of(rank, "view=diff", "base=" + first), "status"))
        .containsOnly("sliced");
    assertThat(Rows.formatRows(Rows.of(rank, "view=diff", "base=" + rank), "status"))
        .containsOnly("equal");
  }
}
