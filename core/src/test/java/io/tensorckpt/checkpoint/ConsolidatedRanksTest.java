package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Meta's rank files, for four query heads of one row each. */
class ConsolidatedRanksTest {
  private static final String KEYS = "layers.0.attention.wk.weight";

  @TempDir Path directory;

  /** Saves one rank for each value, which is the first element of that rank's key head. */
  private void saveRanks(double... keyValues) throws IOException {
    for (int rank = 0; rank < keyValues.length; rank++) {
      new SafetensorsBuilder()
          .withTensor("layers.0.attention.wq.weight", DType.FLOAT32, Shape.of(1, 4), rank)
          .withTensor(KEYS, DType.FLOAT32, Shape.of(1, 4), keyValues[rank])
          .save(directory.resolve("consolidated.0" + rank + ".pth"));
    }
  }

  private void saveParams(int keyHeadCount) throws IOException {
    Files.writeString(
        directory.resolve("params.json"), "{\"n_heads\": 4, \"n_kv_heads\": " + keyHeadCount + "}");
  }

  private Tensor loadKeys() {
    return TestCheckpoints.loadTensors(directory).get(KEYS);
  }

  @Test
  void keepsOneReplicaOfEachKeyHeadWithOrWithoutParams() throws IOException {
    saveRanks(5, 5, 7, 7);
    assertThat(TestCheckpoints.decodeValues(loadKeys())).containsExactly(5, 0, 0, 0, 7, 0, 0, 0);
    saveParams(2);
    assertThat(loadKeys().shape()).isEqualTo(Shape.of(2, 4));
  }

  @Test
  void concatenatesDistinctKeyHeads() throws IOException {
    saveRanks(5, 6, 7, 8);
    assertThat(loadKeys().shape()).isEqualTo(Shape.of(4, 4));
  }

  @Test
  void rejectsReplicasThatDiffer() throws IOException {
    saveRanks(5, 5, 7, 8);
    assertThatThrownBy(this::loadKeys).hasMessageContaining("the same key head");
  }

  @Test
  void rejectsParamsThatDoNotMatchTheShapes() throws IOException {
    saveRanks(5, 6, 7, 8);
    saveParams(3);
    assertThatThrownBy(this::loadKeys).hasMessageContaining("expected key heads of 3 rows");
  }
}
