package io.tensorckpt.format.gguf;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TestMetadata;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@SuppressWarnings("ByteBufferBackingArray") // Its buffers are whole arrays.
class GgufFormatTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("gguf");

  @Test
  void readsPlainTypesAndKeysInBothByteOrders() throws IOException {
    for (String name : List.of("plain.gguf", "big_endian.gguf")) {
      assertThat(TestCheckpoints.loadTensors(FIXTURES.resolve(name)))
          .hasSize(7)
          .allSatisfy((dtype, tensor) -> {
            assertThat(tensor.dtype()).hasToString(dtype);
            assertThat(tensor.shape()).isEqualTo(Shape.of(2, 3));
            assertThat(TestCheckpoints.decodeValues(tensor)).containsExactly(-3, -2, -1, 0, 1, 2);
          });
      List<MetadataEntry> entries = TestMetadata.readEntries(FIXTURES.resolve(name));
      assertThat(entries)
          .contains(
              new MetadataEntry("small", "int8", "-5"),
              new MetadataEntry("large", "uint64", "18446744073709551615"),
              new MetadataEntry("ratio", "float32", "0.1"),
              new MetadataEntry("flag", "bool", "true"),
              new MetadataEntry("nested", "array<array>", "[[1, 2], [3]]"));
      assertThat(entries)
          .filteredOn(entry -> entry.key().equals("tokens"))
          .singleElement()
          .extracting(MetadataEntry::value)
          .asString()
          .startsWith("[\"\\\"\", \"é\", ")
          .endsWith("\"t13\", ... 20 in all]");
    }
  }

  @Test
  void swapsScalesOfBigEndianBlocks(@TempDir Path directory) throws IOException {
    ByteBuffer file = createBigEndianHeader(1, 0).putLong(1).put((byte) 'w');
    file.putInt(1).putLong(64).putInt(8).putLong(0).position(64);
    file.putShort((short) 0x3800).put((byte) 6).position(64 + 34).putShort((short) 0x4000);
    Path path = Files.write(directory.resolve("m.gguf"), file.put(64 + 67, (byte) -2).array());
    assertThat(TestCheckpoints.decodeValues(getTensor(TestCheckpoints.loadTensors(path), "w")))
        .startsWith(3, 0)
        .endsWith(0, -4);
  }

  @Test
  void loadsSplitModelFromDirectoryOrFirstPart() {
    for (Path path :
        List.of(FIXTURES.resolve("llama"), FIXTURES.resolve("llama/" + formatPartName(1)))) {
      assertThat(TestCheckpoints.discover(path).checkpoints()).hasSize(1);
      assertThat(TestCheckpoints.loadTensors(path)).hasSize(6);
    }
  }

  @Test
  void rejectsIncompleteSplitModel(@TempDir Path directory) throws IOException {
    Path first =
        Files.copy(
            FIXTURES.resolve("llama/" + formatPartName(1)), directory.resolve(formatPartName(1)));
    Files.copy(
        FIXTURES.resolve("llama/" + formatPartName(3)), directory.resolve(formatPartName(3)));
    assertThat(TestCheckpoints.discover(directory).checkpoints()).hasSize(1);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContainingAll(formatPartName(2), "missing", formatPartName(1));

    Files.copy(FIXTURES.resolve("plain.gguf"), directory.resolve(formatPartName(2)));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContaining("10 tensors, not the 6");

    Path renamed = Files.move(first, directory.resolve("renamed.gguf"));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(renamed))
        .hasMessageContaining("first of 3 parts");
  }

  @Test
  void nameMapperRenamesAndDeinterleavesRows() {
    Map<String, Tensor> tensors = TestMetadata.loadWithHubNames(FIXTURES.resolve("llama"));
    String attention = "model.layers.0.self_attn.";
    assertThat(tensors).containsKey("rope_freqs.weight").hasSize(6);
    assertThat(getTensor(tensors, attention + "q_proj.weight").dtype()).isEqualTo(DType.Q8_0);
    for (String name :
        List.of(
            "model.embed_tokens.weight",
            attention + "q_proj.weight",
            attention + "q_proj.bias",
            attention + "k_proj.weight",
            attention + "v_proj.weight")) {
      Tensor tensor = getTensor(tensors, name);
      double[] values = TestCheckpoints.decodeValues(tensor);
      for (int i = 0; i < values.length; i++) {
        long row = i / tensor.shape().stride(0);
        assertThat(values[i]).as(name).isCloseTo(row + 1.0, within(0.05));
      }
    }
  }

  @Test
  void nameMapperRejectsUnsupportedArchitecture() {
    assertThatThrownBy(() -> TestMetadata.loadWithHubNames(FIXTURES.resolve("plain.gguf")))
        .hasMessageContainingAll("architecture 'test'", "llama");
  }

  @Test
  void rejectsOversizedNameInLargeFile(@TempDir Path directory) throws IOException {
    Path path =
        Files.write(
            directory.resolve("large.gguf"),
            createBigEndianHeader(0, 1).putLong(400 << 20).array());
    try (RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
      file.setLength(1 << 30);
    }
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(path))
        .hasMessageContaining("a name has 419430400 bytes");
  }

  @Test
  void capsNestingDepthRegardlessOfMaxDepth(@TempDir Path directory) throws IOException {
    ByteBuffer file =
        ByteBuffer.allocate(1 << 20).put(createBigEndianHeader(0, 1).flip()).putLong(0).putInt(9);
    while (file.remaining() >= 12) {
      file.putInt(9).putLong(1);
    }
    Path path = Files.write(directory.resolve("deep.gguf"), file.array());
    FormatDetector inspector =
        new FormatDetector(new Limits(1, Integer.MAX_VALUE, 1, 1 << 20, false), true);
    List<StoredFile> files = TestCheckpoints.ACCESS.findFile("file:" + path).stream().toList();
    assertThat(inspector.scan(files, TestCheckpoints.ACCESS).get(0).error())
        .hasMessageContaining("no more than 512");
  }

  @Test
  void rejectsNestingBeyondMaxDepth(@TempDir Path directory) throws IOException {
    ByteBuffer file = createBigEndianHeader(0, 1).putLong(0).putInt(9);
    while (file.remaining() >= 12) {
      file.putInt(9).putLong(1);
    }
    Path path = Files.write(directory.resolve("deep.gguf"), file.array());
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(path)).hasMessageContaining("maxDepth");
  }

  @Test
  void skipsTextFileThatStartsWithMagic(@TempDir Path directory) throws IOException {
    Files.writeString(directory.resolve("notes"), "GGUF files are beside this one");
    Files.copy(FIXTURES.resolve("plain.gguf"), directory.resolve("sha256-0123"));
    assertThat(TestCheckpoints.loadTensors(directory)).hasSize(7);
  }

  private static ByteBuffer createBigEndianHeader(long tensors, long keys) {
    ByteBuffer file = ByteBuffer.allocate(4096).put("GGUF".getBytes(ISO_8859_1));
    return file.putInt(3).putLong(tensors).putLong(keys);
  }

  private static String formatPartName(int number) {
    return "tiny-0000" + number + "-of-00003.gguf";
  }

  private static Tensor getTensor(Map<String, Tensor> tensors, String name) {
    return Objects.requireNonNull(tensors.get(name), name);
  }
}
