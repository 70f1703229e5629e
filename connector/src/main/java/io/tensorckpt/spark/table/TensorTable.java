package io.tensorckpt.spark.table;

import io.tensorckpt.io.Urls;
import io.tensorckpt.option.InputTable;
import io.tensorckpt.option.Options;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.internal.pushdown.FilteringScanBuilder;
import io.tensorckpt.spark.scan.PredicateScanBuilder;
import io.tensorckpt.spark.scan.SparkTypes;
import io.tensorckpt.spark.scan.StatusColumn;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewType;
import java.lang.ref.WeakReference;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.jspecify.annotations.Nullable;

/** One view of some paths. It does not declare writing, so that all four save modes arrive. */
public final class TensorTable implements SupportsRead, SupportsMetadataColumns {
  public static final String FORMAT = "tensorckpt";

  private final Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
  private final View<?> view;
  private final @Nullable TableRows inputRows;
  private volatile ReadOptions scannedOptions;

  public TensorTable(Map<String, String> options) {
    this.options.putAll(options);
    this.view = createView(options);
    scannedOptions = view.getOptions();
    inputRows =
        InputTable.find(view.getOptions().values())
            .map(table -> new TableRows(table, SparkSession.active()))
            .orElse(null);
  }

  /** Returns the options of the SQL table {@code tensorckpt.namespace.`path`}. */
  public static Map<String, String> toOptions(List<String> namespace, String path) {
    return Map.of(
        "path", path, "view", namespace.isEmpty() ? "tensors" : String.join(".", namespace));
  }

  /**
   * Returns a reference that is cleared once nothing can read this table. The Python package then
   * deletes its temporary checkpoints. An RDD does not keep the table reachable, but it does keep
   * the options of its scan, which share this string instance.
   */
  public WeakReference<String> createUsageReference() {
    return new WeakReference<>(options.get("view"));
  }

  public boolean castsWithoutOverflowRule() {
    return options.containsKey("cast") && !options.containsKey("overflow");
  }

  /** Every path that it reads, as the user gave it. Of a table, those that the last query read. */
  public List<String> paths() {
    return Stream.of(scannedOptions.loaded(), scannedOptions.base())
        .filter(Objects::nonNull)
        .flatMap(side -> side.paths().stream())
        .toList();
  }

  @Override
  public String name() {
    return FORMAT
        + " "
        + (inputRows != null
            ? inputRows.getTable().name()
            : String.join(", ", Urls.redactPaths(view.getOptions().loaded().paths())));
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return SparkTypes.toSchema(view.getColumns());
  }

  @Override
  public MetadataColumn[] metadataColumns() {
    return new MetadataColumn[] {new StatusColumn()};
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_READ, TableCapability.MICRO_BATCH_READ);
  }

  /** Returns the table's options, overridden by those of one read. */
  public Map<String, String> mergeOptions(CaseInsensitiveStringMap scanOptions) {
    Map<String, String> merged = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    merged.putAll(options);
    merged.putAll(scanOptions.asCaseSensitiveMap());
    return merged;
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap scanOptions) {
    Map<String, String> merged = mergeOptions(scanOptions);
    if (inputRows != null) {
      merged.putAll(inputRows.collectOptions());
    } else if (InputTable.find(new Options(merged)).isPresent()) {
      throw new IllegalArgumentException(
          "give pathsTable or pairsTable to CREATE TEMPORARY VIEW ... USING tensorckpt");
    }
    // Parsed again: only now is the query's own session sure to be the active one, whose settings
    // give some defaults, and SQL's WITH clause gives options after the columns are fixed.
    View<?> scanned = createView(merged);
    if (!SparkTypes.toSchema(scanned.getColumns()).equals(schema())) {
      throw new IllegalArgumentException(
          "these options change the columns; give them to the function tensorckpt(view, path, map(...))");
    }
    if (inputRows != null) {
      scannedOptions = scanned.getOptions();
    }
    return SparkInternalApi.FILTERS.callOrFallBack(
        () -> FilteringScanBuilder.of(scanned, merged),
        () -> new PredicateScanBuilder(scanned, merged));
  }

  private static View<?> createView(Map<String, String> options) {
    return ViewType.createView(
        ViewType.rejectUnusedPublicKey(
            ReadOptions.parse(
                List.of(), options, SparkExecutor.getSessionDefaults(SparkSession.active()))));
  }
}
