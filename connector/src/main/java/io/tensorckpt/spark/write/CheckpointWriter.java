package io.tensorckpt.spark.write;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.internal.optimizer.CachedFrames;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.PartitionedWrite;
import io.tensorckpt.write.WriteOptions;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.CreatableRelationProvider;
import org.apache.spark.sql.types.StructType;

/** {@code df.write.format("tensorckpt")}, through the one interface that gets every save mode. */
public class CheckpointWriter implements CreatableRelationProvider {
  private static final String PARTITION_BY = "__partition_columns";

  @Override
  public final BaseRelation createRelation(
      SQLContext context,
      SaveMode mode,
      scala.collection.immutable.Map<String, String> parameters,
      Dataset<Row> frame) {
    write(frame, mode, ScalaLists.toJavaMap(parameters), UnaryOperator.identity());
    return new BaseRelation() {
      @Override
      public SQLContext sqlContext() {
        return context;
      }

      @Override
      public StructType schema() {
        return frame.schema();
      }
    };
  }

  /**
   * @param fileSystemWrapper wraps the file system that the driver changes, so that tests can
   *     inject faults
   */
  static void write(
      Dataset<Row> frame,
      SaveMode mode,
      Map<String, String> rawOptions,
      UnaryOperator<OutputFileSystem> fileSystemWrapper) {
    List<String> partitionColumns =
        rawOptions.containsKey(PARTITION_BY)
            ? Option.PATHS.type().parse("partitionBy", rawOptions.get(PARTITION_BY))
            : List.of();
    if (mode == SaveMode.Append && partitionColumns.isEmpty()) {
      throw new IllegalArgumentException(
          "tensorckpt cannot append to a checkpoint; write the union of the old rows and the new"
              + " with the mode overwrite");
    }
    WriteOptions options = new Options(rawOptions).toWriteOptions();
    Overflow overflow = new Options(rawOptions).find(Option.OVERFLOW).orElse(Overflow.ERROR);
    InputRows input = new InputRows(frame, partitionColumns, overflow);
    SparkExecutor executor = new SparkExecutor(frame.sparkSession(), rawOptions);
    FileAccess access = executor.access();
    try {
      OutputFileSystem fileSystem =
          fileSystemWrapper.apply(OutputFileSystem.of(access.qualify(options.path()), access));
      FrameWrite write = new FrameWrite(input, mode, executor, fileSystem);
      Optional<String> written =
          partitionColumns.isEmpty()
              ? write.writeCheckpoint(options)
              : write.writePartitions(
                  new PartitionedWrite(options, partitionColumns, access, fileSystem));
      if (written.isPresent()) {
        CachedFrames.refresh(
            frame.sparkSession(),
            table ->
                table.paths().stream().anyMatch(path -> mayReadFrom(path, written.get(), access)));
        MetricsSource.reportMetrics(frame.sparkSession(), access.metrics().getValues());
      }
    } catch (IOException e) {
      throw new UncheckedIOException("cannot write " + options.path() + ": " + e, e);
    }
  }

  /** Whether loading the path or glob could find something in the directory. */
  private static boolean mayReadFrom(String path, String directory, FileAccess access) {
    try {
      String literal = access.qualify(path).replaceFirst("/[^/]*[*?\\[{].*", "");
      if (LocalPaths.isLocal(literal) && LocalPaths.isLocal(directory)) {
        return pathsOverlap(literal, directory)
            || pathsOverlap(access.resolveRealPath(literal), access.resolveRealPath(directory));
      }
      return pathsOverlap(literal, directory);
    } catch (IOException unknown) {
      return true;
    }
  }

  private static boolean pathsOverlap(String first, String second) {
    return PathUtils.isWithin(first, second) || PathUtils.isWithin(second, first);
  }
}
