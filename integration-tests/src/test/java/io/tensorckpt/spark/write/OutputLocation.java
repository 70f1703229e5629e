package io.tensorckpt.spark.write;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.SidecarFiles;
import io.tensorckpt.write.SourceMetadata;
import io.tensorckpt.write.WriteJob;
import io.tensorckpt.write.WriteOptions;
import io.tensorckpt.write.WriteTarget;
import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;

/** A directory on some file system, with the Hadoop options that reach it. */
record OutputLocation(String directory, Map<String, String> hadoop) implements Serializable {
  static final Path FIXTURES = Path.of("../fixtures").toAbsolutePath().normalize();
  static final OutputLocation OLD =
      new OutputLocation("file:" + FIXTURES.resolve("paddle/pdmodel"), Map.of());
  static final OutputLocation NEW =
      new OutputLocation("file:" + FIXTURES.resolve("safetensors/sharded"), Map.of());

  /** Splits the new checkpoint into two shards. */
  static final long SHARD_BYTES = 350;

  /** Each new configuration parses Hadoop's XML defaults, which takes longer than a small write. */
  private static final Map<Map<String, String>, FileAccess> ACCESS_BY_OPTIONS =
      new ConcurrentHashMap<>();

  OutputLocation child(String name) {
    return new OutputLocation(directory + "/" + name, hadoop);
  }

  FileAccess access() {
    return ACCESS_BY_OPTIONS.computeIfAbsent(
        hadoop,
        options -> {
          Configuration configuration = new Configuration();
          options.forEach(configuration::set);
          return new FileAccess(configuration);
        });
  }

  /** Puts a checkpoint here, in files of at most that size. */
  OutputLocation withOld(OutputLocation old, long maxShardBytes) throws IOException {
    WriteOptions options =
        new WriteOptions(
            directory, WriteOptions.Format.SAFETENSORS, maxShardBytes, null, null, false);
    new WriteJob(
            options,
            WriteTarget.of(options, CheckpointFileNames.MODEL, access()),
            SourceMetadata.UNKNOWN,
            SidecarFiles.NONE,
            access(),
            OutputFileSystem.of(directory, access()))
        .run(
            Map.of(),
            scratch -> old.tensors(),
            new ThreadExecutor(access(), 1, ProgressListener.NONE));
    return this;
  }

  /** The same in one file. */
  OutputLocation withOld() throws IOException {
    return withOld(OLD, Long.MAX_VALUE);
  }

  Dataset<Row> rows(SparkSession spark) {
    return spark.read().format("tensorckpt").options(hadoop).load(directory);
  }

  void write(
      Dataset<Row> rows, SaveMode mode, String format, UnaryOperator<OutputFileSystem> onDriver) {
    write(rows, mode, format, SHARD_BYTES, onDriver);
  }

  void write(
      Dataset<Row> rows,
      SaveMode mode,
      String format,
      long shardBytes,
      UnaryOperator<OutputFileSystem> onDriver) {
    Map<String, String> options = new HashMap<>(hadoop);
    options.putAll(Map.of("path", directory, "format", format, "maxShardBytes", "" + shardBytes));
    CheckpointWriter.write(rows, mode, options, onDriver);
  }

  /** What transformers would load: the single file, or else the index with its shards. */
  Map<String, List<Object>> loadAsTransformers() throws IOException {
    for (String entry : List.of("model.safetensors", "model.safetensors.index.json")) {
      if (access().findFile(child(entry).directory).isPresent()) {
        return child(entry).loadContent();
      }
    }
    return Map.of();
  }

  /** The one checkpoint here, as each name's dtype, shape and bytes; empty if there is none. */
  Map<String, List<Object>> loadContent() throws IOException {
    Map<String, List<Object>> content = new TreeMap<>();
    try (ReadSession session = new ReadSession(access())) {
      for (TensorDescriptor tensor : tensors()) {
        Object bytes = tensor.data().read(session, 0, (int) tensor.data().length());
        content.put(tensor.name(), List.of(tensor.dtype(), tensor.shape(), bytes));
      }
    }
    return content;
  }

  List<TensorDescriptor> tensors() {
    Checkpoint checkpoint = checkpoint();
    if (checkpoint.failure() != null) {
      assertThat(checkpoint.failure()).hasMessageContaining("no checkpoint was found");
    }
    return checkpoint.tensors();
  }

  /** The files here, hidden ones too, that are not the checkpoint's. */
  List<String> listUnreferencedFiles() throws IOException {
    List<String> paths = new ArrayList<>();
    access().listFiles(directory, name -> true).forEach(file -> paths.add(file.path()));
    paths.removeAll(checkpoint().files().stream().map(StoredFile::path).toList());
    return paths;
  }

  private Checkpoint checkpoint() {
    List<Checkpoint> found =
        CheckpointDiscovery.discover(List.of(directory), access()).checkpoints();
    assertThat(found).as(directory).hasSize(1);
    return found.get(0);
  }
}
