package io.tensorckpt.format.onnx;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TestMetadata;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class OnnxFormatTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("onnx");
  private static final int FLOAT = 1;
  private static final int UINT8 = 2;
  private static final int INT16 = 5;

  private Path directory;

  @BeforeEach
  void setUpDirectory(@TempDir Path temporary) {
    directory = temporary;
  }

  @Test
  void decodesTypedFieldsLikeRawData() {
    Map<String, Tensor> tensors = TestCheckpoints.loadTensors(FIXTURES.resolve("types.onnx"));
    assertThat(tensors).hasSize(51);
    for (DType dtype : DType.values()) {
      Tensor raw = tensors.get(dtype + ".raw");
      if (raw != null) {
        assertThat(raw.dtype()).isEqualTo(dtype);
        assertThat(getTensor(tensors, dtype + ".typed").data())
            .as("%s", dtype)
            .isEqualTo(raw.data());
      }
    }
    for (String dtype : List.of("int2", "int4", "int64", "float16", "float4_e2m1fn", "float64")) {
      assertThat(TestCheckpoints.decodeValues(getTensor(tensors, dtype + ".typed")))
          .containsExactly(1, -2, 0, -1, 1);
    }
    assertThat(getTensor(tensors, "string").data())
        .isEqualTo("\0\0\0\0\2\0\0\0é\3\0\0\0abc".getBytes(UTF_8));
  }

  @Test
  void findsTensorsInConstantsSubgraphsAndFunctions() {
    Map<String, Tensor> tensors = TestCheckpoints.loadTensors(FIXTURES.resolve("structure.onnx"));
    assertThat(String.join(" ", tensors.keySet()))
        .isEqualTo("w linear tensor float ints strings coordinates w#2 w#3 Scale.k");
    assertThat(getValues(tensors, "w#2")).containsExactly(2);
    assertThat(getValues(tensors, "w#3")).containsExactly(3);
    assertThat(getValues(tensors, "linear")).containsExactly(0, 7, 0, 0, 0, 8);
    assertThat(getValues(tensors, "coordinates")).containsExactly(0, 7, 0, 0, 0, 8);
    assertThat(getValues(tensors, "float")).containsExactly(1.5);
    assertThat(getValues(tensors, "ints")).containsExactly(-1, 300);
    assertThat(getValues(tensors, "Scale.k")).containsExactly(6);
    assertThat(getTensor(tensors, "Scale.k").shape()).isEqualTo(Shape.of());
    assertThat(getTensor(tensors, "strings").shape()).isEqualTo(Shape.of(2));
  }

  @Test
  void returnsProducerOpsetsAndProperties() throws IOException {
    assertThat(TestMetadata.readEntries(FIXTURES.resolve("structure.onnx")))
        .containsExactly(
            new MetadataEntry("ir_version", "int64", "10"),
            new MetadataEntry("producer_name", "string", "maker"),
            new MetadataEntry("opset_import.ai.onnx", "int64", "21"),
            new MetadataEntry("opset_import.local", "int64", "1"),
            new MetadataEntry("metadata_props.licence", "string", "none"));
  }

  @Test
  void readsPackedAndOmittedProto3Fields() throws IOException {
    ProtoBuilder zero = new ProtoBuilder().addString(1, "value_int");
    ProtoBuilder packed =
        new ProtoBuilder().addString(1, "value_ints").addPackedVarints(8, 1, -1, 500);
    ProtoBuilder graph =
        new ProtoBuilder()
            .addMessage(1, ProtoBuilder.newNode("Constant", "", "zero").addMessage(5, zero))
            .addMessage(1, ProtoBuilder.newNode("Constant", "", "packed").addMessage(5, packed))
            .addMessage(
                1,
                ProtoBuilder.newNode("Constant", "", "foreign")
                    .addMessage(5, zero)
                    .addString(7, "other"));
    Map<String, Tensor> tensors =
        TestCheckpoints.loadTensors(graph.saveModel(directory.resolve("model")));
    assertThat(tensors).containsOnlyKeys("zero", "packed");
    assertThat(getValues(tensors, "zero")).containsExactly(0);
    assertThat(getValues(tensors, "packed")).containsExactly(1, -1, 500);
  }

  @Test
  void joinsPackedAndUnpackedRunsOfAnyLength() throws IOException {
    long[] run = new Random(2).longs(5000, Short.MIN_VALUE, Short.MAX_VALUE).toArray();
    ProtoBuilder shorts =
        ProtoBuilder.newTensor("s", INT16, 10_001)
            .addPackedVarints(5, run)
            .addVarint(5, -7)
            .addPackedVarints(5, run);
    ProtoBuilder floats =
        ProtoBuilder.newTensor("f", FLOAT, 3002)
            .addFloat(4, 1)
            .addBytes(4, new byte[12_000])
            .addFloat(4, 2);
    Path model =
        new ProtoBuilder()
            .addMessage(5, shorts)
            .addMessage(5, floats)
            .saveModel(directory.resolve("m"));
    double[] values = getValues(TestCheckpoints.loadTensors(model), "s");
    double[] expected = Arrays.stream(run).asDoubleStream().toArray();
    assertThat(values).startsWith(expected).endsWith(expected);
    assertThat(values[5000]).isEqualTo(-7);
    assertThat(getValues(TestCheckpoints.loadTensors(model), "f")).startsWith(1, 0).endsWith(0, 2);
  }

  @Test
  void rejectsWrongPackedIntegerCount() throws IOException {
    for (long length : new long[] {2, 4, 1L << 40}) {
      Path file =
          ProtoBuilder.newTensor("w", INT16, length)
              .addPackedVarints(5, 1, 2, 300)
              .save(directory.resolve("t.pb"));
      assertThatThrownBy(() -> TestCheckpoints.loadTensors(file))
          .hasMessageContainingAll("t.pb", "'w'", "count of values");
    }
  }

  @Test
  void namesUnnamedTensorAfterItsFile() {
    assertThat(getValues(TestCheckpoints.loadTensors(FIXTURES.resolve("input_0.pb")), "input_0"))
        .containsExactly(1, 2, 3);
  }

  @Test
  void skipsUnrelatedProtobufFiles() throws IOException {
    Files.copy(FIXTURES.resolve("input_0.pb"), directory.resolve("input_0.pb"));
    new ProtoBuilder()
        .addMessage(1, new ProtoBuilder().addString(1, "<unk>"))
        .save(directory.resolve("tokenizer.model"));
    new ProtoBuilder().addVarint(1, 1).addString(2, "graph").save(directory.resolve("other.pb"));
    ProtoBuilder sequence =
        new ProtoBuilder()
            .addString(1, "s")
            .addVarint(2, 1)
            .addMessage(3, ProtoBuilder.newTensor("", FLOAT, 0));
    sequence.save(directory.resolve("sequence.pb"));
    assertThat(TestCheckpoints.loadTensors(directory)).containsOnlyKeys("input_0");
  }

  @Test
  void groupsExternalDataWithModel() {
    assertThat(TestCheckpoints.discover(FIXTURES.resolve("external")).checkpoints()).hasSize(1);
    assertThat(getValues(TestCheckpoints.loadTensors(FIXTURES.resolve("external")), "b"))
        .containsExactly(3, 4, 5);
  }

  @Test
  void rejectsExternalDataOutsideDirectory() throws IOException {
    Path outside = Files.write(directory.resolve("private"), new byte[4]);
    Path inner = Files.createDirectory(directory.resolve("inner"));
    Files.createSymbolicLink(inner.resolve("link"), outside);
    Files.createSymbolicLink(inner.resolve("up"), directory);
    for (String location : List.of("../private", outside.toString(), "link", "up/private")) {
      Path model = writeModelWithExternalData(location, inner.resolve("model.onnx"));
      assertThatThrownBy(() -> TestCheckpoints.loadTensors(model))
          .hasMessageContainingAll("model.onnx", "'w'", "outside");
    }
  }

  @Test
  void acceptsHuggingFaceCacheSymlinks() throws IOException {
    Path blobs = Files.createDirectory(directory.resolve("blobs"));
    Path snapshot = Files.createDirectory(directory.resolve("snapshot"));
    Path data = Files.write(blobs.resolve("1"), new byte[] {1, 2, 3, 4, 5});
    Files.createSymbolicLink(snapshot.resolve("data"), data);
    Files.createSymbolicLink(
        snapshot.resolve("m.onnx"), writeModelWithExternalData("data", blobs.resolve("2")));
    assertThat(getValues(TestCheckpoints.loadTensors(snapshot), "w")).containsExactly(1, 2, 3, 4);

    Files.write(data, new byte[3]);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(snapshot))
        .hasMessageContainingAll("snapshot/data", "truncated", "m.onnx");
  }

  @Test
  void reportsTruncationAtEveryLength() throws IOException {
    for (String name : List.of("export/model.onnx", "input_0.pb")) {
      byte[] original = Files.readAllBytes(FIXTURES.resolve(name));
      Path truncated = directory.resolve("cut" + name.substring(name.indexOf('.')));
      for (int length = name.endsWith(".pb") ? 4 : 1; length < original.length; length++) {
        Files.write(truncated, Arrays.copyOf(original, length));
        assertThatThrownBy(() -> TestCheckpoints.loadTensors(truncated), "%s at %d", name, length)
            .hasMessageContainingAll(truncated.toString(), "truncated");
      }
    }
  }

  @Test
  void rejectsNestingBeyondMaxDepth() throws IOException {
    ProtoBuilder graph = new ProtoBuilder();
    for (int depth = 0; depth <= Limits.DEFAULT.maxDepth(); depth++) {
      graph =
          new ProtoBuilder()
              .addMessage(
                  1, new ProtoBuilder().addMessage(5, new ProtoBuilder().addMessage(6, graph)));
    }
    Path model = graph.saveModel(directory.resolve("deep.onnx"));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(model)).hasMessageContaining("maxDepth");
  }

  @Test
  void listsLargeTensorWithoutReadingData() throws IOException {
    long length = 5L << 30;
    ProtoBuilder start =
        new ProtoBuilder().addVarint(1, length).addVarint(2, UINT8).addFieldHeader(9, length);
    Path path = start.save(directory.resolve("huge.pb"));
    try (RandomAccessFile sparse = new RandomAccessFile(path.toFile(), "rw")) {
      sparse.seek(sparse.length() + length);
      sparse.write(new ProtoBuilder().addString(8, "named last").toBytes());
    }
    StoredFile file =
        TestCheckpoints.ACCESS
            .findFile(TestCheckpoints.ACCESS.qualify(path.toString()))
            .orElseThrow();
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      HeaderContext context =
          new HeaderContext(file, TestCheckpoints.ACCESS, session, Limits.DEFAULT, false);
      TensorDescriptor tensor = new OnnxFormat().readHeader(context).tensors().get(0);
      assertThat(tensor.name()).isEqualTo("named last");
      assertThat(tensor.data().length()).isEqualTo(length);
      assertThat(session.bytesRead()).isLessThan(32 << 10);
    }
  }

  private static Path writeModelWithExternalData(String location, Path file) throws IOException {
    ProtoBuilder tensor =
        ProtoBuilder.newTensor("w", UINT8, 4)
            .addProperty(13, "location", location)
            .addVarint(14, 1);
    return new ProtoBuilder().addMessage(5, tensor).saveModel(file);
  }

  private static double[] getValues(Map<String, Tensor> tensors, String name) {
    return TestCheckpoints.decodeValues(getTensor(tensors, name));
  }

  private static Tensor getTensor(Map<String, Tensor> tensors, String name) {
    return Objects.requireNonNull(tensors.get(name), name);
  }
}
