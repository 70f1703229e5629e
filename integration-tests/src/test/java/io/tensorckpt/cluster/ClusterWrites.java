package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;
import org.apache.hadoop.fs.FileSystem;
import org.apache.spark.api.java.function.FilterFunction;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SparkSession;

/** Writes on executors in their own JVMs, with a count of the bytes that each side moves. */
record ClusterWrites(SparkSession spark, StorageLocation root) {
  private static final int TENSOR_COUNT = 6;

  /** Two tensors exceed S3's minimum part size of 5 MiB. */
  private static final int TENSOR_BYTES = 2570 << 10;

  private static final long MODEL_BYTES = (long) TENSOR_COUNT * TENSOR_BYTES;

  /**
   * @param driverBytes read or written by this JVM's clients of the file system
   * @param taskBytes written by each successful task
   */
  private record Traffic(long driverBytes, List<Long> taskBytes) {
    void assertWrittenOnce(long allowedExtraBytes) {
      assertThat(driverBytes).isLessThan(MODEL_BYTES / 100);
      assertThat(taskBytes.stream().mapToLong(Long::longValue).sum())
          .isBetween(MODEL_BYTES, MODEL_BYTES + (64 << 10) + allowedExtraBytes);
    }
  }

  /** Overwrites one file, which two tasks write, and then shards with shards of the same names. */
  void overwriteFromScan(boolean hasStoreCopy) throws Exception {
    StorageLocation source = saveSource();
    Dataset<Row> rows = source.load(spark, Map.of());
    StorageLocation output = root.child("scanned");
    output.child("model.safetensors").writeModel(1, 1, 1);
    Traffic oneFile = measureOverwrite(rows, output, Map.of("tensorckpt.write.task.bytes", "6m"));
    oneFile.assertWrittenOnce(0);
    assertThat(oneFile.taskBytes).hasSize(2);
    assertSameTensors(source, output);
    output.delete();
    output.child("model-00001-of-00002.safetensors").writeModel(1, 1, 1);
    Traffic shards = measureOverwrite(rows, output, Map.of("maxShardBytes", "8m"));
    shards.assertWrittenOnce(hasStoreCopy ? 0 : MODEL_BYTES);
    assertSameTensors(source, output);
    output.delete();
  }

  /**
   * Overwrites a file with rows that pass through {@code onRow}, in three tasks.
   *
   * @param minPartBytes what a task rewrites to make the header a part
   */
  void overwriteWithComputedRows(FilterFunction<Row> onRow, long minPartBytes) throws Exception {
    StorageLocation source = saveSource();
    StorageLocation output = root.child("computed");
    output.child("model.safetensors").writeModel(1, 1, 1);
    Dataset<Row> rows = source.load(spark, Map.of("maxPartitionBytes", "5300k")).filter(onRow);
    measureOverwrite(rows, output, Map.of()).assertWrittenOnce(minPartBytes);
    assertSameTensors(source, output);
    output.delete();
  }

  /** The source is on the local disk, so that only the output counts as traffic. */
  private static StorageLocation saveSource() throws IOException {
    return Servers.DISK.child("source/model.safetensors").writeModel(TENSOR_COUNT, TENSOR_BYTES, 2);
  }

  private Traffic measureOverwrite(
      Dataset<Row> rows, StorageLocation output, Map<String, String> options)
      throws TimeoutException {
    Map<String, Long> bytesByTask = new ConcurrentHashMap<>();
    SparkListener listener =
        new SparkListener() {
          @Override
          public void onTaskEnd(SparkListenerTaskEnd end) {
            if (end.taskInfo().successful()) {
              bytesByTask.put(
                  end.stageId() + "." + end.taskInfo().index(),
                  end.taskMetrics().outputMetrics().bytesWritten());
            }
          }
        };
    spark.sparkContext().listenerBus().waitUntilEmpty();
    spark.sparkContext().addSparkListener(listener);
    long startBytes = countDriverBytes();
    rows.write()
        .format("tensorckpt")
        .mode("overwrite")
        .options(output.options())
        .options(options)
        .save(output.path());
    long driverBytes = countDriverBytes() - startBytes;
    spark.sparkContext().listenerBus().waitUntilEmpty();
    spark.sparkContext().removeSparkListener(listener);
    return new Traffic(driverBytes, List.copyOf(bytesByTask.values()));
  }

  @SuppressWarnings("deprecation")
  private long countDriverBytes() {
    return FileSystem.getAllStatistics().stream()
        .filter(it -> root.path().startsWith(it.getScheme() + ":"))
        .mapToLong(it -> it.getBytesRead() + it.getBytesWritten())
        .sum();
  }

  private void assertSameTensors(StorageLocation source, StorageLocation output) {
    assertThat(
            output
                .load(spark, Map.of("view", "diff", "base", source.path()))
                .select("status")
                .collectAsList())
        .hasSize(TENSOR_COUNT)
        .containsOnly(RowFactory.create("equal"));
  }
}
