package io.tensorckpt.write;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** Runs whole writes in the calling thread. */
final class WriteRunner implements Executor {
  private static final OutputFileSystem LOCAL_FILE_SYSTEM = new LocalOutputFileSystem();

  private final WriteOptions options;
  private OutputFileSystem driverFileSystem = LOCAL_FILE_SYSTEM;
  private long attempts;
  private Map<String, TensorType> expected = Map.of();
  private Runnable afterTasks = () -> {};

  WriteRunner(WriteOptions options) {
    this.options = options;
  }

  static WriteRunner to(Path directory, WriteOptions.Format format) {
    return new WriteRunner(
        new WriteOptions(directory.toString(), format, 1 << 10, null, null, false));
  }

  static Tensor createRandomTensor(DType dtype, long... dims) {
    Shape shape = Shape.of(dims);
    byte[] data = new byte[(int) dtype.byteCount(shape.numel())];
    new Random(data.length).nextBytes(data);
    return new Tensor(dtype, shape, data);
  }

  static List<RowStager.Row> toRows(Map<String, Tensor> tensors) {
    List<RowStager.Row> rows = new ArrayList<>();
    tensors.forEach((name, item) ->
        rows.add(
            new RowStager.Row(
                new TensorChunk.Span(name, item.dtype(), item.shape(), 0, item.shape().numel()),
                item.data())));
    return rows;
  }

  /** Every file below the directory, hidden ones too. */
  static List<String> listFiles(Path directory) throws IOException {
    try (Stream<Path> all = Files.walk(directory)) {
      return all.filter(Files::isRegularFile)
          .map(item -> directory.relativize(item).toString())
          .toList();
    }
  }

  WriteRunner expecting(Map<String, Tensor> tensors) {
    expected = new TreeMap<>();
    tensors.forEach((name, tensor) -> expected.put(name, tensor.getType()));
    return this;
  }

  WriteRunner afterTasks(Runnable step) {
    afterTasks = step;
    return this;
  }

  /** Routes the driver's changes to the file system through {@code injector}. */
  WriteRunner with(FaultInjector injector) {
    driverFileSystem = injector.apply(LOCAL_FILE_SYSTEM);
    return this;
  }

  WriteJob createJob() throws IOException {
    WriteTarget target = WriteTarget.of(options, CheckpointFileNames.MODEL, TestCheckpoints.ACCESS);
    return new WriteJob(
        options,
        target,
        SourceMetadata.UNKNOWN,
        SidecarFiles.of(options, TestCheckpoints.ACCESS),
        TestCheckpoints.ACCESS,
        driverFileSystem);
  }

  void write(Map<String, Tensor> tensors) throws IOException {
    writePartitions(List.of(toRows(tensors)));
  }

  void writePartitions(List<List<RowStager.Row>> partitions) throws IOException {
    WriteJob.Source source =
        scratch -> {
          List<RowStager.RowLocation> pieces = new ArrayList<>();
          for (List<RowStager.Row> rows : partitions) {
            pieces.addAll(scratch.writeRows(rows.iterator(), createAttemptScope()));
          }
          return RowStager.assembleTensors(pieces, TestCheckpoints.ACCESS);
        };
    createJob().run(expected, source, this);
  }

  @Override
  public int parallelism() {
    return 2;
  }

  /** Runs each task twice, as speculation may. */
  @Override
  public <R> void run(List<? extends Task<R>> tasks, Consumer<R> results) throws IOException {
    for (Task<R> task : tasks) {
      results.accept(task.run(createAttemptScope()));
      task.run(createAttemptScope());
    }
    afterTasks.run();
  }

  @Override
  public FileAccess access() {
    return TestCheckpoints.ACCESS;
  }

  @Override
  public boolean isDistributed() {
    return false;
  }

  private TaskScope createAttemptScope() {
    return new TaskScope(TestCheckpoints.ACCESS, attempts++, read -> {}, written -> {});
  }
}
