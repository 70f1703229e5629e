package io.tensorckpt.spark.write;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.SidecarFiles;
import io.tensorckpt.write.SourceMetadata;
import io.tensorckpt.write.WriteJob;
import io.tensorckpt.write.WriteOptions;
import io.tensorckpt.write.WriteTarget;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.SparkSession;

/**
 * A tensor's bytes that inject a fault into the task that reads them, after it has begun a shard.
 */
record FaultInjectingSource(ByteSource source, Fault fault) implements ByteSource {
  interface Fault extends Serializable {
    void inject() throws IOException, InterruptedException;
  }

  /** Overwrites the location with the new checkpoint, in a shard for each tensor. */
  static void overwrite(SparkSession spark, OutputLocation location, Fault fault)
      throws IOException {
    List<TensorDescriptor> tensors =
        OutputLocation.NEW.tensors().stream()
            .map(it ->
                it.withData(it.dtype(), it.shape(), new FaultInjectingSource(it.data(), fault)))
            .toList();
    SparkExecutor executor = new SparkExecutor(spark, location.hadoop());
    WriteOptions options =
        new WriteOptions(
            location.directory(), WriteOptions.Format.SAFETENSORS, 1, null, null, false);
    new WriteJob(
            options,
            WriteTarget.of(options, CheckpointFileNames.MODEL, location.access()),
            SourceMetadata.UNKNOWN,
            SidecarFiles.NONE,
            executor.access(),
            OutputFileSystem.of(location.directory(), location.access()))
        .run(Map.of(), scratch -> tensors, executor);
  }

  @Override
  public long length() {
    return source.length();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer into) throws IOException {
    try {
      fault.inject();
    } catch (InterruptedException e) {
      throw new IOException(e);
    }
    source.read(session, position, into);
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(source);
  }
}
