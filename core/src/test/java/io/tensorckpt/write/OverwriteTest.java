package io.tensorckpt.write;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.index.PendingWrite;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.write.FaultInjector.Operation;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What an overwrite leaves, when it returns and wherever it is stopped. */
class OverwriteTest {

  @TempDir Path root;

  /** Each tensor fills a shard. */
  private static Map<String, Tensor> createModel(int shards, DType dtype) {
    Map<String, Tensor> tensors = new TreeMap<>();
    for (int i = 0; i < shards; i++) {
      tensors.put(dtype + "." + i, WriteRunner.createRandomTensor(dtype, 600));
    }
    return tensors;
  }

  private static List<String> listFileNames(int shards) {
    return shards == 1
        ? List.of("model.safetensors")
        : Stream.concat(
                Stream.of("model.safetensors.index.json"),
                IntStream.rangeClosed(1, shards)
                    .mapToObj(i -> "model-0000" + i + "-of-0000" + shards + ".safetensors"))
            .toList();
  }

  @ParameterizedTest
  @CsvSource({"0,1", "0,2", "1,1", "1,2", "2,1", "2,2", "2,3"})
  void crashAtAnyStepLeavesOldOrNewCheckpoint(int oldShards, int newShards) throws IOException {
    Map<String, Tensor> old = createModel(oldShards, DType.INT8);
    Map<String, Tensor> replacement = createModel(newShards, DType.UINT8);
    List<Boolean> committed = new ArrayList<>();
    for (boolean crashed = true; crashed; ) {
      Path out = Files.createDirectory(root.resolve("" + committed.size()));
      if (oldShards > 0) {
        WriteRunner.to(out, WriteOptions.Format.SAFETENSORS).write(old);
      }
      WriteRunner crashing =
          WriteRunner.to(out, WriteOptions.Format.SAFETENSORS)
              .with(FaultInjector.crashAfter(committed.size()));
      crashed = FaultInjector.runUntilCrash(() -> crashing.write(replacement));
      List<String> picked = loadAsTransformers(out);
      assertThat(picked)
          .isIn(ExpectedValues.formatLines(old), ExpectedValues.formatLines(replacement));
      if (!picked.isEmpty()) {
        ExpectedValues.assertLoads(out, picked);
        ExpectedValues.assertLoads(out.resolve("*.safetensors*"), picked);
      }
      committed.add(picked.equals(ExpectedValues.formatLines(replacement)));
      if (crashed) {
        assertThat(WriteRunner.to(out, WriteOptions.Format.SAFETENSORS).createJob().outputExists())
            .isEqualTo(!picked.isEmpty());
        WriteRunner.to(out, WriteOptions.Format.SAFETENSORS).write(replacement);
      }
      assertThat(WriteRunner.listFiles(out))
          .containsExactlyInAnyOrderElementsOf(listFileNames(newShards));
    }
    assertThat(committed).isSorted().contains(false, true);
  }

  @ParameterizedTest
  @CsvSource({"0,1", "0,2", "1,2", "2,1", "2,2"})
  void syncsDirectoryAroundTheIndexAndAfterTheLastChange(int oldShards, int newShards)
      throws IOException {
    if (oldShards > 0) {
      WriteRunner.to(root, WriteOptions.Format.SAFETENSORS)
          .write(createModel(oldShards, DType.INT8));
    }
    List<FaultInjector.Call> calls = new ArrayList<>();
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS)
        .with(new FaultInjector(calls::add))
        .write(createModel(newShards, DType.UINT8));

    calls.removeIf(call -> call.path().contains(".tensorckpt"));
    assertThat(calls.get(calls.size() - 1).matches(Operation.SYNC, root.getFileName().toString()))
        .isTrue();
    for (int i = 0; i < calls.size(); i++) {
      FaultInjector.Call call = calls.get(i);
      if (call.matches(Operation.PUBLISH, ".index.json")
          || call.matches(Operation.REMOVE, ".pending")
          || call.matches(Operation.REMOVE, "/model.safetensors")) {
        assertThat(calls.get(i - 1).operation()).as("before %s", call).isEqualTo(Operation.SYNC);
      }
    }
  }

  private static List<String> loadAsTransformers(Path directory) {
    return Stream.of("model.safetensors", "model.safetensors.index.json")
        .map(directory::resolve)
        .filter(Files::exists)
        .findFirst()
        .map(entry -> ExpectedValues.formatLines(TestCheckpoints.loadTensors(entry)))
        .orElse(List.of());
  }

  @Test
  void replacesOnlySameStemAndKeepsPermissions() throws IOException {
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).write(createModel(2, DType.INT8));
    List<String> others =
        List.of(
            "optimizer.pt",
            "pytorch_model.bin",
            "best.safetensors",
            "adapter_model.safetensors",
            "labels.npy",
            "step-1/model.safetensors");
    for (String name : others) {
      SafetensorsBuilder.ofNames("other").save(root.resolve(name));
    }
    for (String name : listFileNames(2)) {
      Files.setPosixFilePermissions(
          root.resolve(name), PosixFilePermissions.fromString("rw-------"));
    }
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).write(createModel(3, DType.UINT8));
    assertThat(WriteRunner.listFiles(root))
        .containsAll(others)
        .containsAll(listFileNames(3))
        .hasSize(others.size() + 4);
    for (String name : listFileNames(3)) {
      assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(root.resolve(name))))
          .isEqualTo("rw-------");
    }
  }

  @Test
  void oldWeightsThatCannotBeRemovedFailTheWrite() throws IOException {
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).write(createModel(1, DType.INT8));
    WriteRunner refused =
        WriteRunner.to(root, WriteOptions.Format.SAFETENSORS)
            .with(
                new FaultInjector(call -> {
                  if (call.operation() == Operation.REMOVE) {
                    throw new AccessDeniedException(call.path());
                  }
                }));
    assertThatThrownBy(() -> refused.write(createModel(2, DType.UINT8)))
        .isInstanceOf(AccessDeniedException.class);
    ExpectedValues.assertLoads(root, ExpectedValues.formatLines(createModel(1, DType.INT8)));
  }

  @Test
  void readsVersion1LayoutWithOrWithoutIndex() throws IOException {
    Path stored = TestCheckpoints.FIXTURES.resolve("stored/1");
    List<String> values =
        ExpectedValues.formatLines(
            TestCheckpoints.loadTensors(TestCheckpoints.FIXTURES.resolve("safetensors/sharded")));
    for (String directory : List.of("single", "sharded", "paddle")) {
      ExpectedValues.assertLoads(stored.resolve(directory), values);
    }
    for (String name : WriteRunner.listFiles(stored.resolve("sharded"))) {
      if (name.contains("-job")) {
        Files.copy(stored.resolve("sharded").resolve(name), root.resolve(name));
      }
    }
    ExpectedValues.assertLoads(root, values);
    assertThat(TestCheckpoints.discover(root).checkpoints()).hasSize(1);
    ExpectedValues.assertLoads(
        Path.of(
            TestCheckpoints.discover(root).checkpoints().get(0).path().substring("file:".length())),
        values);
    assertThat(WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).createJob().outputExists())
        .isTrue();
  }

  @Test
  void corruptPendingRecordHidesNoFile() throws IOException {
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).write(createModel(2, DType.INT8));
    byte[] record =
        new PendingWrite(Map.of("a", 1L), Map.of(listFileNames(2).get(1), 700L)).encode();
    for (int offset = 0; offset < record.length; offset++) {
      byte[] corrupt = record.clone();
      corrupt[offset] = '[';
      for (byte[] content : List.of(Arrays.copyOf(record, offset), corrupt)) {
        Files.write(root.resolve("model.safetensors.pending"), content);
        List<Checkpoint> found = TestCheckpoints.discover(root).checkpoints();
        assertThat(found.get(0).tensors()).hasSize(2);
        assertThat(found).allMatch(it -> it.failure() == null || it.failure().isCorrupt());
      }
    }
  }

  @Test
  void longTensorNameRoundTrips() throws IOException {
    Map<String, Tensor> tensors =
        Map.of(
            "n".repeat(60_000),
            WriteRunner.createRandomTensor(DType.INT8, 1),
            "b",
            WriteRunner.createRandomTensor(DType.INT8, 2));
    WriteRunner.to(root, WriteOptions.Format.SAFETENSORS).write(tensors);
    ExpectedValues.assertLoads(root, ExpectedValues.formatLines(tensors));
  }

  @ParameterizedTest
  @CsvSource({
    "pytorch_model-00001-of-00002.bin, model.safetensors.index.json",
    "model.safetensors-00001-of-00002.safetensors, model.safetensors.index.json",
    "adapter_model.bin, adapter_model.safetensors.index.json",
    "open_clip_pytorch_model.bin, open_clip_model.safetensors.index.json",
    "diffusion_pytorch_model.bin.index.fp16.json, diffusion_pytorch_model.safetensors.index.fp16.json",
    "diffusion_pytorch_model-00001-of-00002.fp16.safetensors, diffusion_pytorch_model.safetensors.index.fp16.json"
  })
  void mapsLoaderFileNameToSafetensorsName(String source, String index) {
    assertThat(CheckpointFileNames.of(source).isKnownToLoaders()).isTrue();
    assertThat(CheckpointFileNames.of(source).getIndexFileName()).isEqualTo(index);
  }
}
