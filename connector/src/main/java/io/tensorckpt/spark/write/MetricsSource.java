package io.tensorckpt.spark.write;

import io.tensorckpt.spark.exec.SqlMetrics;
import io.tensorckpt.util.Metric;
import java.util.Arrays;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.connector.metric.CustomMetric;
import org.apache.spark.sql.connector.metric.CustomTaskMetric;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * An empty table that reports its options as metrics. Spark's write node has no metrics for a
 * source that takes every save mode, so a write scans this table, which runs no task.
 */
public final class MetricsSource implements TableProvider {
  /** Shows {@code values} in the SQL tab, in a query that is nested in the current one. */
  static void reportMetrics(SparkSession session, Map<Metric, Long> values) {
    DataFrameReader reader = session.read().format(MetricsSource.class.getName());
    streamMetrics()
        .forEach(metric -> reader.option(metric.name(), String.valueOf(values.get(metric))));
    reader.load().collectAsList();
  }

  private static Stream<Metric> streamMetrics() {
    return Arrays.stream(Metric.values())
        .filter(it -> it.isWriteOnly() || it == Metric.BYTES_READ || it == Metric.READ_REQUESTS);
  }

  @Override
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    return new StructType();
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> options) {
    return new MetricsTable();
  }

  private static final class MetricsTable implements SupportsRead {
    @Override
    public String name() {
      return "tensorckpt write";
    }

    @Override
    @SuppressWarnings("deprecation")
    public StructType schema() {
      return new StructType();
    }

    @Override
    public Set<TableCapability> capabilities() {
      return Set.of(TableCapability.BATCH_READ);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
      return () -> new MetricsScan(options);
    }
  }

  private record MetricsScan(CaseInsensitiveStringMap options) implements Scan, Batch {
    @Override
    public StructType readSchema() {
      return new StructType();
    }

    @Override
    public Batch toBatch() {
      return this;
    }

    @Override
    public InputPartition[] planInputPartitions() {
      return new InputPartition[0];
    }

    @Override
    public PartitionReaderFactory createReaderFactory() {
      return partition -> {
        throw new IllegalStateException("the table of metrics has no partition");
      };
    }

    @Override
    public CustomMetric[] supportedCustomMetrics() {
      return SqlMetrics.declareMetrics(streamMetrics());
    }

    @Override
    public CustomTaskMetric[] reportDriverMetrics() {
      return SqlMetrics.toTaskMetrics(
          streamMetrics().collect(Collectors.toMap(it -> it, it -> options.getLong(it.name(), 0))));
    }
  }
}
