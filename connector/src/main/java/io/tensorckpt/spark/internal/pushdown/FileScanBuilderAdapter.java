package io.tensorckpt.spark.internal.pushdown;

import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.execution.datasources.NoopCache$;
import org.apache.spark.sql.execution.datasources.PartitionSpec;
import org.apache.spark.sql.execution.datasources.PartitioningAwareFileIndex;
import org.apache.spark.sql.execution.datasources.v2.FileScanBuilder;
import org.apache.spark.sql.types.StructType;
import scala.Option;
import scala.collection.Seq;
import scala.collection.immutable.Map;
import scala.collection.immutable.Map$;
import scala.collection.mutable.LinkedHashMap;

/**
 * Adapts a builder to {@link FileScanBuilder}, the only type that Spark before 4.1 pushes Catalyst
 * filters to.
 */
final class FileScanBuilderAdapter extends FileScanBuilder implements SupportsPushDownLimit {
  private final FilteringScanBuilder builder;

  private FileScanBuilderAdapter(SparkSession session, FilteringScanBuilder builder) {
    super(session, new EmptyFileIndex(session), new StructType());
    this.builder = builder;
  }

  static SupportsPushDownLimit wrap(FilteringScanBuilder builder) {
    return new FileScanBuilderAdapter(SparkSession.active(), builder);
  }

  /** The signature under Scala 2.12. */
  @Override
  public Seq<Expression> pushFilters(Seq<Expression> filters) {
    return builder.pushFilters(filters);
  }

  /** The signature under Scala 2.13. */
  public scala.collection.immutable.Seq<Expression> pushFilters(
      scala.collection.immutable.Seq<Expression> filters) {
    return builder.pushFilters(filters);
  }

  @Override
  public void pruneColumns(StructType required) {
    builder.pruneColumns(required);
  }

  @Override
  public boolean pushLimit(int rows) {
    return builder.pushLimit(rows);
  }

  @Override
  public Scan build() {
    return builder.build();
  }

  /** The superclass reads only the partition schema from this index. */
  private static final class EmptyFileIndex extends PartitioningAwareFileIndex {
    EmptyFileIndex(SparkSession session) {
      super(session, Map$.MODULE$.empty(), Option.empty(), NoopCache$.MODULE$);
    }

    @Override
    public PartitionSpec partitionSpec() {
      return PartitionSpec.emptySpec();
    }

    @Override
    public LinkedHashMap<Path, FileStatus> leafFiles() {
      return new LinkedHashMap<>();
    }

    @Override
    public Map<Path, FileStatus[]> leafDirToChildrenFiles() {
      return Map$.MODULE$.empty();
    }

    @Override
    public Seq<Path> rootPaths() {
      return leafFiles().keys().toSeq();
    }

    @Override
    public void refresh() {}
  }
}
