package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** DCP's safetensors, which record neither global shapes nor the world size. */
class DcpSafetensorsTest {
  private static final int ROWS = 64;
  private static final int COLUMNS = 100;

  @TempDir Path directory;

  /**
   * Saves a rank's rows of the embeddings, with zeros after the first {@code valueCount} values.
   */
  private static void save(Path file, int rank, int valueCount) throws IOException {
    String shardingInfo = "{\"wte.weight\": {\"saved_offsets\": [" + rank * ROWS + ", 0]}}";
    new SafetensorsBuilder()
        .withMetadata(SafetensorsFormat.SHARDING_KEY, shardingInfo)
        .withTensor(
            "wte.weight",
            DType.FLOAT32,
            Shape.of(ROWS, COLUMNS),
            SafetensorsBuilder.generateGaussian(rank, valueCount))
        .save(file);
  }

  @Test
  void detectsTrailingZerosInLaterRank() throws IOException {
    Path second = directory.resolve("shard-00002-model-00001-of-00001.safetensors");
    save(directory.resolve("shard-00001-model-00001-of-00001.safetensors"), 0, ROWS * COLUMNS);
    save(second, 1, ROWS * COLUMNS);
    assertThat(Rows.audit(directory).outcome()).isEqualTo(Outcome.PASSED);
    save(second, 1, 3050);
    assertThat(Rows.audit(directory).text()).contains("zero bytes", "shard-00002");
  }

  @Test
  void detectsFileNumberMissingFromAllRanks() throws IOException {
    save(directory.resolve("shard-00001-model-00001-of-00002.safetensors"), 0, 1);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContaining("file 2 of 2 is missing");
    save(directory.resolve("shard-00002-model-00002-of-00002.safetensors"), 1, 1);
    assertThat(TestCheckpoints.loadTensors(directory)).containsOnlyKeys("wte.weight");
  }

  /** Saves the shard {@code index} of the one tensor in the file {@code number} of two. */
  private void saveShard(int rank, int number, int index) throws IOException {
    String name = "w" + number;
    new SafetensorsBuilder()
        .withMetadata(
            SafetensorsFormat.SHARDING_KEY,
            "{\"" + name + "\": {\"saved_offsets\": [" + index + "]}}")
        .withTensor(name, index)
        .save(
            directory.resolve(
                "shard-0000" + rank + "-model-0000" + number + "-of-00002.safetensors"));
  }

  @Test
  void detectsOneMissingFileOfTheLastRank() throws IOException {
    saveShard(1, 1, 0);
    saveShard(1, 2, 0);
    saveShard(2, 2, 1);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContaining("shard-00002-model-00001-of-00002.safetensors is missing");
    saveShard(2, 1, 1);
    assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(directory).get("w1")))
        .containsExactly(0, 1);
  }

  @Test
  void acceptsRanksThatWriteDifferentFiles() throws IOException {
    saveShard(1, 1, 0);
    saveShard(2, 1, 1);
    saveShard(3, 2, 0);
    assertThat(TestCheckpoints.loadTensors(directory)).containsOnlyKeys("w1", "w2");
    saveShard(2, 2, 1);
    assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(directory).get("w2")))
        .containsExactly(0, 1);
  }

  @Test
  void skipsShardsOnlyBelowConsolidatedModel() throws IOException {
    save(directory.resolve("sharded/shard-00001-model-00001-of-00001.safetensors"), 0, 1);
    SafetensorsBuilder.ofNames("a").save(directory.resolve("adapter_model.safetensors"));
    assertThat(TestCheckpoints.discover(directory).checkpoints()).hasSize(2);
    SafetensorsBuilder.ofNames("wte.weight").save(directory.resolve("model.safetensors"));
    assertThat(TestCheckpoints.discover(directory).checkpoints())
        .noneMatch(it -> it.path().contains("sharded"));
  }

  @Test
  void skipsShardsBelowIndexedModel() throws IOException {
    save(directory.resolve("sharded/shard-00001-model-00001-of-00001.safetensors"), 0, 1);
    SafetensorsBuilder.ofNames("wte.weight")
        .save(directory.resolve("model-00001-of-00001.safetensors"));
    Files.writeString(
        directory.resolve("model.safetensors.index.json"),
        "{\"weight_map\": {\"wte.weight\": \"model-00001-of-00001.safetensors\"}}");
    assertThat(TestCheckpoints.discover(directory).checkpoints()).hasSize(1);
  }

  @Test
  void detectsMissingRankFromParentConfig() throws IOException {
    save(directory.resolve("sharded/shard-00001-model-00001-of-00001.safetensors"), 0, 1);
    Files.writeString(directory.resolve("config.json"), "{\"vocab_size\": 128}");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContaining("the last rank is missing");
    save(directory.resolve("sharded/shard-00002-model-00001-of-00001.safetensors"), 1, 1);
    assertThat(TestCheckpoints.loadTensors(directory)).containsOnlyKeys("wte.weight");
  }
}
