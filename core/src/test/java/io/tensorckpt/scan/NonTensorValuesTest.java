package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.Limits;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessagePacker;

class NonTensorValuesTest {
  private static final Path BEFORE = TestCheckpoints.FIXTURES.resolve("values/before.pkl");
  private static final Path AFTER = TestCheckpoints.FIXTURES.resolve("values/after.pkl");
  private static final byte FLAX_COMPLEX = 2;

  @TempDir Path directory;

  private static List<String> listDifferingKeys(Path loaded, Path base) {
    return new NonTensorValues(TestCheckpoints.ACCESS, Limits.DEFAULT)
            .matchDiffering(
                TestCheckpoints.discover(loaded).checkpoints().get(0),
                TestCheckpoints.discover(base).checkpoints().get(0),
                key -> true)
            .stream()
            .map(it -> Objects.requireNonNullElse(it.loaded(), it.base()).name())
            .toList();
  }

  private Path saveFlax(String name, int value, int scalarCount) throws IOException {
    Path file = directory.resolve(name + "_flax.msgpack");
    try (MessagePacker out = MessagePack.newDefaultPacker(Files.newOutputStream(file))) {
      out.packMapHeader(2).packString("phase").packExtensionTypeHeader(FLAX_COMPLEX, 3);
      out.packArrayHeader(2).packInt(value).packInt(0);
      out.packString("rates").packArrayHeader(scalarCount);
      for (int i = 0; i < scalarCount; i++) {
        out.packDouble(value);
      }
    }
    return file;
  }

  @Test
  void findsDifferingValuesOfPickles() {
    assertThat(listDifferingKeys(AFTER, BEFORE))
        .containsExactlyInAnyOrder("rate", "blob", "phase", "extra");
    assertThat(listDifferingKeys(BEFORE, BEFORE)).isEmpty();
  }

  @Test
  void findsDifferingFlaxScalars() throws IOException {
    assertThat(listDifferingKeys(saveFlax("a", 1, 1), saveFlax("b", 2, 1)))
        .containsExactlyInAnyOrder("phase", "rates.0");
  }

  @Test
  void countsDifferencesBeyondTheRowLimit() throws IOException {
    assertThat(listDifferingKeys(saveFlax("a", 1, 99), saveFlax("b", 2, 99)))
        .hasSize(32)
        .endsWith("(69 more values)");
  }

  @Test
  void maskIsARowMajorTensor() {
    assertThat(TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(BEFORE).get("w.mask")))
        .containsExactly(1, 1, 0, 0, 0, 0);
    assertThat(Rows.formatRows(Rows.of(AFTER, "view=diff", "base=" + BEFORE), "name", "status"))
        .contains("w equal", "w.mask changed", "rate changed");
  }
}
