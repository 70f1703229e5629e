package io.tensorckpt.format;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.io.Crc;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Tests the fixtures whose values are 0, 1, 2 and so on: TensorFlow, Keras, TFLite, Flax, Orbax and
 * rank files.
 */
class SequentialValueFixturesTest {
  @TempDir Path directory;

  private Path copyFixture(String fixture) throws IOException {
    Path source = TestCheckpoints.FIXTURES.resolve(fixture);
    try (Stream<Path> files = Files.walk(source)) {
      for (Path file : files.toList()) {
        Files.copy(file, directory.resolve("copy").resolve(source.relativize(file).toString()));
      }
    }
    return directory.resolve("copy");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "tensorflow/objects | w | float32 [3, 4]",
        "tensorflow/objects.index | half | bfloat16 [5]",
        "tensorflow/sliced.index | w | float32 [3, 70]",
        "keras/half.weights.h5 | layers/dense/vars/0 | bfloat16 [3, 4]",
        "keras/model.keras | layers/dense/vars/0 | float32 [3, 4]",
        "tflite | m/d/BiasAdd/ReadVariableOp | float32 [4]",
        "flax | dense.w | float32 [20, 30]",
        "orbax/database | dense.w | float32 [20, 30]",
        "orbax/files | dense.w | float32 [20, 30]",
        "orbax/files | dense.half | bfloat16 [5]",
        "ranks/dtensor | a.weight | float32 [3, 5]",
        "ranks/pieces | a.weight | float32 [3, 5]",
        "ranks/zero2 | a.weight | float32 [3, 5]",
        "ranks/zero2 | frozen.weight | float32 [3, 3]",
        "ranks/zero3 | a.weight | float32 [3, 5]",
        "ranks/zero3 | frozen.weight | float32 [3, 3]"
      })
  void readsSequentialValues(String path, String name, String type) {
    Tensor tensor = TestCheckpoints.loadTensors(TestCheckpoints.FIXTURES.resolve(path)).get(name);
    assertThat(tensor.dtype() + " " + tensor.shape()).isEqualTo(type);
    assertThat(TestCheckpoints.decodeValues(tensor))
        .containsExactly(
            IntStream.range(0, (int) tensor.shape().numel()).asDoubleStream().toArray());
  }

  @Test
  void readsBundleStringsAndVerifiesChecksums() throws IOException {
    Path copy = copyFixture("tensorflow");
    assertThat(TestCheckpoints.loadTensors(copy.resolve("objects")).get("words").data())
        .asString()
        .isEqualTo("\0\0\0\0\t\0\0\0two words");
    Path data = copy.resolve("sliced.data-00000-of-00001");
    byte[] flipped = Files.readAllBytes(data);
    flipped[100] ^= 1;
    Files.write(data, flipped);
    assertThat(Rows.audit(copy).text()).contains("sliced.data", "checksum");
  }

  @ParameterizedTest
  @CsvSource({
    "ranks/dtensor, model_world_size_2_rank_1.pt",
    "ranks/pieces, shard-00001-model-00001-of-00001.safetensors",
    "ranks/zero2, zero_pp_rank_1_mp_rank_00_optim_states.pt",
    "ranks/zero2, mp_rank_00_model_states.pt",
    "ranks/zero3, zero_pp_rank_0_mp_rank_00_model_states.pt",
    "orbax/files, dense.w/c/1/0",
    "tensorflow, objects.index",
    "tensorflow, objects.data-00000-of-00001"
  })
  void rejectsMissingFile(String fixture, String file) throws IOException {
    Path copy = copyFixture(fixture);
    Files.delete(copy.resolve(file));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(copy)).hasMessageContaining("missing");
  }

  @Test
  void rejectsUnknownBundleType() throws IOException {
    Path index = copyFixture("tensorflow").resolve("objects.index");
    byte[] bytes = Files.readAllBytes(index);
    ByteBuffer table = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    int end = 1;
    while (table.getInt(end) != computeMaskedCrc(bytes, end)) {
      end++;
    }
    // The first block's entry of type 14, bfloat16, gets type 29.
    bytes[new String(bytes, StandardCharsets.ISO_8859_1).indexOf("\10\16\22") + 1] = 29;
    table.putInt(end, computeMaskedCrc(bytes, end));
    Files.write(index, bytes);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(index))
        .hasMessageContainingAll("half", "TensorFlow's type 29 is unsupported");
  }

  private static int computeMaskedCrc(byte[] bytes, int count) {
    return Integer.rotateRight(Crc.CASTAGNOLI.compute(ByteBuffer.wrap(bytes, 0, count)), 15)
        + 0xa282ead8;
  }

  @Test
  void rejectsUnknownTfliteType() throws IOException {
    assertThat(
            TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(writeTfliteModel(9)).get("")))
        .containsExactly(0, 1, 2, 3);
    Path unknown = writeTfliteModel(19);
    assertThat(Rows.formatRows(Rows.of(directory, "view=files"), "status"))
        .containsExactly("unsupported");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(unknown))
        .hasMessageContaining("TFLite's type 19 is unsupported");
  }

  /** A model of one nameless tensor of four bytes. */
  private Path writeTfliteModel(int type) throws IOException {
    ByteBuffer file = ByteBuffer.allocate(140).order(ByteOrder.LITTLE_ENDIAN);
    file.putInt(44).put("TFL3".getBytes(StandardCharsets.US_ASCII));
    // The vtables of tables with five, three and one fields, at offsets 8, 24 and 36.
    IntStream.of(14, 24, 4, 8, 12, 16, 20, 0, 10, 16, 4, 8, 12, 0, 6, 8, 4, 0)
        .forEach(number -> file.putShort((short) number));
    int[] model = {36, 0, 0, 12, 0, 52};
    int[] subgraphs = {1, 4, 40, 4};
    int[] tensors = {1, 4, 68, 12, type, 0, 1, 4};
    int[] buffers = {1, 4, 88, 4, 4, 0x03020100};
    Stream.of(model, subgraphs, tensors, buffers).flatMapToInt(IntStream::of).forEach(file::putInt);
    return Files.write(directory.resolve("model.tflite"), file.array());
  }

  @Test
  void splitsZeroCheckpointIntoModelAndOptimizer() throws IOException {
    Path copy = copyFixture("ranks/zero3");
    List<ViewRow> rows = Rows.of(copy, "view=checkpoints");
    assertThat(Rows.formatRows(rows, "role", "tensors")).containsExactly("model 3", "optimizer 5");
    for (ViewRow row : rows) {
      assertThat(
              Rows.formatRows(
                  Rows.of(
                      Path.of(row.getString("checkpoint").substring("file:".length())),
                      "view=checkpoints"),
                  "role"))
          .containsExactly(row.getString("role"));
    }
    assertThat(
            TestCheckpoints.loadTensors(copy.resolve("zero_pp_rank_1_mp_rank_00_optim_states.pt")))
        .containsKey("optimizer_state_dict.fp32_flat_groups.0");
    Rows.convert(copy, directory.resolve("out"));
    assertThat(TestCheckpoints.loadTensors(directory.resolve("out/model.safetensors")))
        .containsOnlyKeys("a.weight", "a.bias", "frozen.weight");
  }

  @Test
  void rejectsRanksOfDifferentRunOrLayout() throws IOException {
    Path copy = copyFixture("ranks/zero3");
    String name = "zero_pp_rank_1_mp_rank_00_optim_states.pt";
    Files.copy(
        TestCheckpoints.FIXTURES.resolve("ranks/zero2/" + name),
        copy.resolve(name),
        StandardCopyOption.REPLACE_EXISTING);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(copy))
        .hasMessageContaining("another world size or stage");
    Files.move(copy.resolve(name), copy.resolve(name.replace("rank_00", "rank_01")));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(copy))
        .hasMessageContaining("cannot be joined");
  }

  @Test
  void skipsCopiesInOtherFormats() throws IOException {
    Path copy = copyFixture("flax");
    SafetensorsBuilder.ofNames("w").save(copy.resolve("model.safetensors"));
    assertThat(TestCheckpoints.loadTensors(copy)).containsOnlyKeys("w");
    assertThat(Rows.formatRows(Rows.of(copy, "view=files"), "status"))
        .containsExactly("ok", "copy");
    assertThat(TestCheckpoints.loadTensors(copy.resolve("flax_model.msgpack")))
        .containsKey("dense.w");
  }
}
