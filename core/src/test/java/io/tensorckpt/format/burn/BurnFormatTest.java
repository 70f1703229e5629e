package io.tensorckpt.format.burn;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.zip.GZIPOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessagePacker;

class BurnFormatTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("burn");

  @TempDir Path directory;

  static Set<String> fixtures() throws IOException {
    return readExpectedValues().keySet();
  }

  @ParameterizedTest
  @MethodSource("fixtures")
  void readsValuesWrittenByBurn(String fixture) throws IOException {
    ExpectedValues.assertLoads(
        FIXTURES.resolve(fixture), readExpectedValues().getOrDefault(fixture, List.of()));
  }

  @ParameterizedTest
  @MethodSource("fixtures")
  void reportsTruncationAtAnyLength(String fixture) throws IOException {
    byte[] original = Files.readAllBytes(FIXTURES.resolve(fixture));
    Path file = directory.resolve(Path.of(fixture).getFileName());
    for (int length = original.length - 1;
        length > 16;
        length -= 1 + (original.length - length) / 16) {
      Files.write(file, Arrays.copyOf(original, length));
      assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory), "at %d", length)
          .hasMessageContainingAll(file.toString(), "truncated");
    }
  }

  @Test
  void rejectsBurnpackTruncatedByPaddingLength() throws IOException {
    byte[] original = Files.readAllBytes(FIXTURES.resolve("current/model.bpk"));
    int headerEnd = 10 + ByteBuffer.wrap(original).order(ByteOrder.LITTLE_ENDIAN).getInt(6);
    Path file = directory.resolve("model.bpk");
    Files.write(file, Arrays.copyOf(original, original.length - (-headerEnd & 255)));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(file)).hasMessageContaining("truncated");
  }

  @ParameterizedTest
  @ValueSource(strings = {"large.mpk", "large.mpk.gz"})
  void readsTensorsAcrossBufferBoundaries(String name) throws IOException {
    int[] lengths = {1, 4000, 4096, 0, 70_000, 5, 300_000, 4097};
    try (OutputStream file = Files.newOutputStream(directory.resolve(name));
        MessagePacker out =
            MessagePack.newDefaultPacker(
                name.endsWith(".gz") ? new GZIPOutputStream(file) : file)) {
      out.packMapHeader(2).packString("metadata").packMapHeader(1);
      out.packString("float").packString("f32").packString("item").packArrayHeader(lengths.length);
      for (int length : lengths) {
        out.packMapHeader(3)
            .packString("bytes")
            .packBinaryHeader(length)
            .addPayload(createRandomBytes(length));
        out.packString("shape").packArrayHeader(1).packInt(length);
        out.packString("dtype").packString("U8");
      }
    }
    assertThat(TestCheckpoints.loadTensors(directory).values())
        .extracting(Tensor::data)
        .containsExactlyElementsOf(
            Arrays.stream(lengths).mapToObj(this::createRandomBytes).toList());
  }

  @Test
  void sharesOneStreamAcrossGzippedTensors() {
    for (String fixture : List.of("current/half.mpk.gz", "current/double.json.gz")) {
      assertThat(
              loadCheckpoint(fixture).tensors().stream()
                  .map(t -> t.data().findSequentialSource())
                  .distinct())
          .hasSize(1);
    }
  }

  @Test
  void keepsModuleFieldsNamedLikeTensorKeys() throws IOException {
    String tensor = "{'bytes':[7],'shape':[1],'dtype':'U8'}";
    Path file =
        writeJsonRecord(
            "{'param':T,'value':[null,{'id':'a','param':T}],'shape':T}".replace("T", tensor));
    assertThat(TestCheckpoints.loadTensors(file).keySet())
        .containsExactly("param", "value.1", "shape");
  }

  @Test
  void readsLegacyJsonNullAsNan() throws IOException {
    Path file = writeJsonRecord("{'w':{'value':[null,0.1],'shape':[2]}}");
    assertThat(TestCheckpoints.loadTensors(file).values())
        .extracting(TestCheckpoints::decodeValues)
        .containsExactly(new double[] {Double.NaN, 0.1f});
  }

  @Test
  void rejectsInvalidRecordsWithCause() throws IOException {
    Path quantized =
        writeJsonRecord("{'q':{'bytes':[1],'shape':[1],'dtype':{'QFloat':{'value':'Q8S'}}}}");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(quantized))
        .hasMessageContainingAll("'q'", "quantized");
    Path wrongLength = writeJsonRecord("{'w':{'bytes':[1,2,3],'shape':[1],'dtype':'F32'}}");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(wrongLength))
        .hasMessageContainingAll("'w'", "needs 4 bytes");
    Path nonNumericData = writeJsonRecord("{'w':{'bytes':['N/A'],'shape':[1],'dtype':'U8'}}");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(nonNumericData))
        .hasMessageContainingAll("'w'", "damaged");
    Path nonIntegerShape =
        writeJsonRecord("{'w':{'id':'a','param':{'value':[1.5],'shape':[1.0]}}}");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(nonIntegerShape))
        .hasMessageContainingAll("'w.param'", "damaged");
    Path deep = writeJsonRecord("[".repeat(900) + "]".repeat(900));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(deep)).hasMessageContaining("maxDepth");
    assertThatThrownBy(
            () -> TestCheckpoints.loadTensors(TestCheckpoints.FIXTURES.resolve("burn-bincode.bin")))
        .hasMessageContaining("bincode");
  }

  @Test
  void returnsMetadataAndScalarsAsEntries() {
    assertThat(loadCheckpoint("current/adam.mpk").inspections().get(0).metadata().entries())
        .contains(new MetadataEntry("metadata.version", "string", "0.21.0"))
        .anyMatch(entry -> entry.key().endsWith(".momentum.time") && entry.value().equals("1"))
        .noneMatch(entry -> entry.key().endsWith("dtype"));
    assertThat(loadCheckpoint("current/model.bpk").inspections().get(0).metadata().entries())
        .contains(new MetadataEntry("producer", "string", "burn"));
  }

  private static Checkpoint loadCheckpoint(String fixture) {
    return TestCheckpoints.discover(FIXTURES.resolve(fixture)).checkpoints().get(0);
  }

  private Path writeJsonRecord(String item) throws IOException {
    String record = "{'metadata':{'float':'f32','int':'i32','format':''},'item':" + item + "}";
    return Files.writeString(directory.resolve("record.json"), record.replace('\'', '"'));
  }

  private byte[] createRandomBytes(int length) {
    byte[] bytes = new byte[length];
    new Random(length).nextBytes(bytes);
    return bytes;
  }

  private static Map<String, List<String>> readExpectedValues() throws IOException {
    Map<String, List<String>> expected = ExpectedValues.read("burn-current.tsv");
    expected.putAll(ExpectedValues.read("burn-old.tsv"));
    expected.putAll(ExpectedValues.read("burn-unpadded.tsv"));
    return expected;
  }
}
