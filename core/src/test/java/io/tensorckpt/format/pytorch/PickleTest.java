package io.tensorckpt.format.pytorch;

import static io.tensorckpt.format.pytorch.PickleFixtures.ARRAY;
import static io.tensorckpt.format.pytorch.PickleFixtures.assertRejected;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PickleTest {
  private final Path directory;

  PickleTest(@TempDir Path directory) {
    this.directory = directory;
  }

  private Path writePickle(String opcodes) throws IOException {
    return Files.write(directory.resolve("model.pkl"), PickleFixtures.encodePickle(opcodes));
  }

  @Test
  void listsOsSystemCallWithoutExecutingIt() throws IOException {
    Path markerFile = directory.resolve("witness");
    Path file = writePickle("(Vrun\ncos\nsystem\n(Vtouch " + markerFile + "\ntRVw\n" + ARRAY + "d");

    assertThat(TestCheckpoints.loadTensors(file)).containsOnlyKeys("w");
    assertThat(PickleFixtures.readEntries(file))
        .contains(new MetadataEntry("os.system", "global", "os.system"));
    assertThat(markerFile).doesNotExist();
  }

  @Test
  void rejectsDeepNesting() throws IOException {
    assertRejected(
        writePickle("(".repeat(100_000) + ARRAY + "l".repeat(100_000)), "nesting", "maxDepth");
  }

  @Test
  void limitsNameExpansionBySharedContainers() throws IOException {
    assertRejected(writePickle(ARRAY + "2\u0086".repeat(60)), "too many names", "maxExpansion");
  }

  @Test
  void skipsSharedContainersWithoutTensors() throws IOException {
    assertThat(
            TestCheckpoints.loadTensors(writePickle("(I1\n" + "2\u0086".repeat(60) + ARRAY + "t")))
        .containsOnlyKeys("1");
  }

  @Test
  void skipsCyclicGraphWithoutTensors() throws IOException {
    List<Integer> nodes = IntStream.range(0, 40).boxed().toList();
    String allReferences = nodes.stream().map(i -> "g" + i + "\n").collect(Collectors.joining());
    String createLists = nodes.stream().map(i -> "]p" + i + "\n0").collect(Collectors.joining());
    String fillLists =
        nodes.stream()
            .map(i -> "g" + i + "\n(" + allReferences + "e0")
            .collect(Collectors.joining());

    assertThat(
            TestCheckpoints.loadTensors(
                writePickle(createLists + fillLists + "(g0\n" + ARRAY + "t")))
        .containsOnlyKeys("1");
  }

  @Test
  void findsTensorThroughCycleFromEitherNode() throws IOException {
    String parent = "}p0\nVchild\n}p1\nVparent\ng0\nssVw\n" + ARRAY + "s";
    assertThat(TestCheckpoints.loadTensors(writePickle("(" + parent + "g1\nt")))
        .containsOnlyKeys("0.w", "1.parent.w");
  }

  @Test
  void rejectsCyclicTensorReference() throws IOException {
    String sparse =
        "ctorch._utils\n_rebuild_sparse_tensor\n(ctorch\nsparse_coo\n]p0\ntRp1\ng0\ng1\na0";
    assertRejected(writePickle(sparse), "nested");
  }

  @Test
  void addsSuffixToDuplicateNames() throws IOException {
    assertThat(TestCheckpoints.loadTensors(writePickle("(I1\n" + ARRAY + "V1\n" + ARRAY + "d")))
        .containsOnlyKeys("1", "1#2");
  }

  @Test
  void readsConsecutivePicklesAsList() throws IOException {
    assertThat(TestCheckpoints.loadTensors(writePickle(ARRAY + ".\u0080\u0002" + ARRAY)))
        .containsOnlyKeys("0", "1");
  }

  @Test
  void rejectsTensorsWithoutValues() throws IOException {
    assertRejected(
        writePickle(
            "(Vw\nctorch._utils\n_rebuild_meta_tensor_no_storage\n(ctorch\nfloat32\n(I2\nt(I1\ntI00\ntRd"),
        "tensor 'w'",
        "meta");
    assertRejected(
        writePickle(
            "(Vw\nctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_wrapper_subclass\n"
                + "cmine\nHollow\n(t}tRd"),
        "tensor 'w'",
        "mine.Hollow");
    assertRejected(
        writePickle("(Vw\nctorch.nn.parameter\nUninitializedParameter\n(I01\ntRd"),
        "tensor 'w'",
        "lazy");
  }

  @Test
  void usesStateDictNamesForCompiledAndTracedModules() throws IOException {
    String attributes = "(V_parameters\n(Vw\n" + ARRAY + "dV_buffers\n}V_modules\n}d";
    String traced = "ctorch.fx.graph_module\nreduce_graph_module\n(" + attributes + "Vcode\ntR";
    assertThat(TestCheckpoints.loadTensors(writePickle(traced))).containsOnlyKeys("w");
    assertThat(
            TestCheckpoints.loadTensors(
                writePickle("ctorch._dynamo.eval_frame\nOptimizedModule\n(" + traced + "NtR")))
        .containsOnlyKeys("_orig_mod.w");
  }

  @Test
  void reportsTruncatedSignatureOfSecondPickle() throws IOException {
    Path file = writePickle(ARRAY);
    Files.write(file, new byte[] {(byte) 0x80, 2}, StandardOpenOption.APPEND);
    assertRejected(file, "truncated");
  }

  @Test
  void readsPaddleBfloat16AndSlicedTensors() throws IOException {
    String slices = "VUnpackBigParamInfor@@\n(Vbig\n(VOriginShape\n(I2\nI1\ntVslices\n(Va\nVb\nldd";
    Map<String, Tensor> state =
        TestCheckpoints.loadTensors(
            writePickle(
                "(Va\n" + ARRAY + "Vb\n" + ARRAY + slices + "VStructuredToParameterName@@\n}d"));
    assertThat(state).containsOnlyKeys("big");
    assertThat(state.values())
        .allMatch(big -> big.dtype() == DType.BFLOAT16 && big.shape().equals(Shape.of(2, 1)));

    String pair = "cbuiltins\ntuple\n((Vfc.w_0\n" + ARRAY + "ttR";
    String staticGraph = "cbuiltins\neval\n(Vdata\n(Vdata\n" + ARRAY + "dtR";
    assertThat(
            TestCheckpoints.loadTensors(writePickle("(" + pair + staticGraph + ARRAY + "l"))
                .values())
        .extracting(Tensor::dtype)
        .containsExactly(DType.BFLOAT16, DType.BFLOAT16, DType.UINT16);
  }

  @ParameterizedTest
  @CsvSource({
    "'N\u00ff', not an opcode",
    "'Nh9', never set",
    "'Nr\u00ff\u00ff\u00ff\u007f', out of range",
    "'NR', operands",
    "'Nt', mark",
    "'B\u00ff\u00ff\u00ff\u00ff', truncated",
    "'NQ', persistent",
    "'N\u0097', out-of-band"
  })
  void rejectsCorruptPickleWithCause(String opcodes, String expectedMessage) throws IOException {
    assertRejected(writePickle(opcodes), expectedMessage);
  }
}
