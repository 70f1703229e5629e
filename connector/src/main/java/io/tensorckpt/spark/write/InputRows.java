package io.tensorckpt.spark.write;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.internal.optimizer.OutputSchemaInference;
import io.tensorckpt.spark.internal.optimizer.WrittenFrame;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import io.tensorckpt.write.RowStager;
import io.tensorckpt.write.TensorChunk;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.types.StructField;
import org.jspecify.annotations.Nullable;

/** A frame of {@code tensors} or {@code chunks} rows that is to be written. */
final class InputRows {
  private static final String INTEGER = "(tiny|small|big)?int";

  private static final String CHECKPOINT = "checkpoint";

  private enum Column {
    NAME("string", "string"),
    DTYPE("string", "string"),
    SHAPE("array<bigint>", "array<(" + INTEGER + "|void)>"),
    DATA("binary", "binary"),
    OFFSET("bigint", INTEGER),
    TENSOR_SHAPE("array<bigint>", "array<(" + INTEGER + "|void)>"),
    ERROR("string", "string");

    final String label = name().toLowerCase(Locale.ROOT);
    final String type;
    final String accepted;

    Column(String type, String accepted) {
      this.type = type;
      this.accepted = accepted;
    }
  }

  /**
   * A row's position in the staging files, with the values of its partition columns and then of
   * {@code checkpoint}.
   */
  private record StagedRow(List<String> labels, RowStager.RowLocation location)
      implements Serializable {}

  private record TensorKey(String source, String name) {}

  private final Dataset<Row> frame;
  private final List<String> partitionColumns;
  private final Overflow overflow;

  /** The stored name of each scanned tensor, by its file and its name. */
  private final Map<TensorKey, String> storedNames = new HashMap<>();

  /** The values of the column {@code checkpoint} in each staged partition. */
  private final Map<List<String>, Set<String>> checkpointsByPartition = new HashMap<>();

  private final boolean hasCheckpoint;
  private final WrittenFrame query;
  private final List<Column> presentColumns = new ArrayList<>();

  InputRows(Dataset<Row> frame, List<String> partitionColumns, Overflow overflow) {
    this.frame = frame;
    this.partitionColumns = partitionColumns;
    this.overflow = overflow;

    Map<String, String> types = new LinkedHashMap<>();
    for (StructField field : frame.schema().fields()) {
      types.put(field.name().toLowerCase(Locale.ROOT), field.dataType().catalogString());
    }
    boolean hasChunks =
        types.containsKey(Column.OFFSET.label) || types.containsKey(Column.TENSOR_SHAPE.label);
    for (Column column : Column.values()) {
      boolean isNeeded =
          column.compareTo(Column.DATA) <= 0 || (hasChunks && column != Column.ERROR);
      if (types.getOrDefault(column.label, "").matches(column.accepted)) {
        presentColumns.add(column);
      } else if (isNeeded) {
        throw new IllegalArgumentException(
            "tensorckpt writes rows of the tensors or the chunks view, and needs the column "
                + (column.label + " " + column.type + "; the columns are " + types));
      }
    }
    hasCheckpoint = Arrays.stream(frame.columns()).filter(CHECKPOINT::equals).count() == 1;
    List<String> textColumns = new ArrayList<>(partitionColumns);
    if (hasCheckpoint && !partitionColumns.isEmpty()) {
      textColumns.add(CHECKPOINT);
    }
    query = new WrittenFrame(select(listLabels(presentColumns), textColumns), overflow);
  }

  WrittenFrame query() {
    return query;
  }

  /** Returns the scan's tensors, if the frame returns them unchanged. */
  Optional<List<TensorDescriptor>> findUnchangedTensors() {
    return query.findUnchangedRows().map(this::assembleTensors);
  }

  /**
   * Returns the scan's tensors by the values of the partition columns, under the same condition.
   */
  Optional<Map<List<String>, List<TensorDescriptor>>> findUnchangedPartitions() {
    // Without the column checkpoint, the names alone must identify the partitions.

    List<String> labels = new ArrayList<>(listLabels(presentColumns));
    if (hasCheckpoint) {
      labels.add(CHECKPOINT);
    }
    List<TensorRow> rows =
        new WrittenFrame(select(labels, List.of()), overflow).findUnchangedRows().orElse(null);
    if (rows == null) {
      return Optional.empty();
    }
    Map<TensorKey, List<String>> partitionByTensor = new HashMap<>();
    for (Row row :
        select(List.of(hasCheckpoint ? CHECKPOINT : "''", Column.NAME.label), partitionColumns)
            .collectAsList()) {
      List<String> partition = IntStream.range(2, row.length()).mapToObj(row::getString).toList();
      TensorKey key = new TensorKey(row.getString(0), row.getString(1));
      if (!partition.equals(partitionByTensor.computeIfAbsent(key, absent -> partition))) {
        return Optional.empty();
      }
    }
    Map<List<String>, List<TensorRow>> rowsByPartition = new LinkedHashMap<>();
    for (TensorRow row : rows) {
      List<String> partition =
          partitionByTensor.get(
              new TensorKey(hasCheckpoint ? row.checkpoint() : "", requireTensor(row).name()));
      if (partition == null) {
        return Optional.empty();
      }
      rowsByPartition.computeIfAbsent(partition, absent -> new ArrayList<>()).add(row);
    }
    Map<List<String>, List<TensorDescriptor>> partitions = new LinkedHashMap<>();
    rowsByPartition.forEach(
        (partition, group) -> partitions.put(partition, assembleTensors(group)));
    return Optional.of(partitions);
  }

  /** Returns the name in its file of a tensor that the frame returns unchanged. */
  String getStoredName(TensorDescriptor tensor) {
    return storedNames.getOrDefault(
        new TensorKey(tensor.file().path(), tensor.name()), tensor.name());
  }

  /**
   * Runs the query, and writes its rows to their slots or to staging files. Returns the tensors by
   * the values of the partition columns.
   */
  Map<List<String>, List<TensorDescriptor>> stageRows(RowStager stager, SparkExecutor executor)
      throws IOException {
    SparkExecutor.TaskScopeFactory scopes = executor.getScopeFactory();
    List<Column> columns = List.copyOf(presentColumns);
    JavaRDD<@Nullable Object[]> cells = query.toCells();
    List<byte[]> results =
        executor.runJob(
            "compute and stage rows",
            () ->
                cells
                    .mapPartitions(rows ->
                        List.of(stageTaskRows(rows, columns, stager, scopes.createScope()))
                            .iterator())
                    .collect());
    Map<List<String>, List<RowStager.RowLocation>> locationsByPartition = new LinkedHashMap<>();
    for (byte[] result : results) {
      for (StagedRow row : executor.<List<StagedRow>>unpackResult(result)) {
        List<String> partition = row.labels.subList(0, partitionColumns.size());
        locationsByPartition
            .computeIfAbsent(partition, absent -> new ArrayList<>())
            .add(row.location);
        checkpointsByPartition
            .computeIfAbsent(partition, absent -> new TreeSet<>())
            .addAll(row.labels.subList(partition.size(), row.labels.size()));
      }
    }
    Map<List<String>, List<TensorDescriptor>> partitions = new LinkedHashMap<>();
    for (var partition : locationsByPartition.entrySet()) {
      partitions.put(
          partition.getKey(), RowStager.assembleTensors(partition.getValue(), executor.access()));
    }
    return partitions;
  }

  /** Returns the checkpoints that the staged rows of {@code partition} name. */
  Set<String> getCheckpoints(List<String> partition) {
    return checkpointsByPartition.getOrDefault(partition, Set.of());
  }

  private static byte[] stageTaskRows(
      Iterator<@Nullable Object[]> cells, List<Column> columns, RowStager stager, TaskScope scope)
      throws IOException {
    List<List<String>> partitions = new ArrayList<>();
    Iterator<RowStager.Row> rows =
        new Iterator<>() {
          @Override
          public boolean hasNext() {
            return cells.hasNext();
          }

          @Override
          public RowStager.Row next() {
            @Nullable Object[] row = cells.next();
            partitions.add(Arrays.stream(row).skip(columns.size()).map(String::valueOf).toList());
            return parseRow(indexByColumn(columns, row));
          }
        };
    List<RowStager.RowLocation> locations = stager.writeRows(rows, scope);
    return SparkExecutor.packResult(
        IntStream.range(0, locations.size())
            .mapToObj(i -> new StagedRow(partitions.get(i), locations.get(i)))
            .toList(),
        scope);
  }

  /** The tensors that the rows are expected to make up, in order; none if that is not known. */
  Map<String, TensorType> inferTensorTypes() {
    Map<String, TensorType> types = new LinkedHashMap<>();
    List<Column> columns = presentColumns.stream().filter(column -> column != Column.DATA).toList();
    for (@Nullable Object[] cells :
        OutputSchemaInference.of(select(listLabels(columns), List.of()))) {
      try {
        TensorChunk.Span span = parseSpan(indexByColumn(columns, cells));
        types.putIfAbsent(span.name(), span.type());
      } catch (InvalidDataException invalid) {
        // The query itself will report this with more context.
        types.clear();
        break;
      }
    }
    return types;
  }

  private static List<String> listLabels(List<Column> columns) {
    return columns.stream().map(column -> column.label).toList();
  }

  /** Selects {@code expressions}, and then {@code textColumns} as strings, with "" for null. */
  private Dataset<Row> select(List<String> expressions, List<String> textColumns) {
    return frame.selectExpr(
        Stream.concat(
                expressions.stream(),
                textColumns.stream()
                    .map(name -> "coalesce(CAST(`" + name.replace("`", "``") + "` AS STRING), '')"))
            .toArray(String[]::new));
  }

  /** Returns the cells that are not null. */
  private static Map<Column, Object> indexByColumn(List<Column> columns, @Nullable Object[] cells) {
    Map<Column, Object> row = new EnumMap<>(Column.class);
    for (int i = 0; i < columns.size(); i++) {
      Object cell = cells[i];
      if (cell != null) {
        row.put(columns.get(i), cell);
      }
    }
    return row;
  }

  private List<TensorDescriptor> assembleTensors(List<TensorRow> rows) {
    Map<String, List<TensorChunk>> byCheckpoint = new LinkedHashMap<>();
    boolean hasChunks = presentColumns.contains(Column.OFFSET);
    for (TensorRow row : rows) {
      TensorDescriptor part = requireTensor(row);
      storedNames.put(new TensorKey(part.file().path(), part.name()), part.storedName());
      Shape shape = hasChunks ? Objects.requireNonNull(row.wholeShape()) : part.shape();
      long offset = hasChunks ? row.offset() : 0;
      TensorChunk.Span span =
          new TensorChunk.Span(part.name(), part.dtype(), shape, offset, part.numel());
      byCheckpoint
          .computeIfAbsent(row.checkpoint(), checkpoint -> new ArrayList<>())
          .add(new TensorChunk(span, part.data(), part.file(), part.undecoded()));
    }
    return byCheckpoint.values().stream()
        .map(TensorChunk::assembleTensors)
        .flatMap(List::stream)
        .toList();
  }

  private static TensorDescriptor requireTensor(TensorRow row) {
    if (row.tensor() == null) {
      throw createErrorRowException(row.error() == null ? "" : row.error().message());
    }
    return row.tensor();
  }

  private static RowStager.Row parseRow(Map<Column, Object> row) {
    TensorChunk.Span span = parseSpan(row);
    try {
      byte[] data = (byte[]) requireCell(row, Column.DATA);
      Tensor.checkLength(span.dtype(), parseShape(row, Column.SHAPE), data.length);
      return new RowStager.Row(span, data);
    } catch (InvalidDataException e) {
      throw e.withTensorName(span.name());
    }
  }

  private static TensorChunk.Span parseSpan(Map<Column, Object> row) {
    if (row.get(Column.ERROR) instanceof String error) {
      throw createErrorRowException(error);
    }
    String name = (String) requireCell(row, Column.NAME);
    try {
      DType dtype = DType.parse((String) requireCell(row, Column.DTYPE));
      Shape shape = parseShape(row, Column.SHAPE);
      boolean isWhole = !row.containsKey(Column.OFFSET) && !row.containsKey(Column.TENSOR_SHAPE);
      long offset = isWhole ? 0 : ((Number) requireCell(row, Column.OFFSET)).longValue();
      return new TensorChunk.Span(
          name,
          dtype,
          isWhole ? shape : parseShape(row, Column.TENSOR_SHAPE),
          offset,
          shape.numel());
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
  }

  private static Shape parseShape(Map<Column, Object> row, Column column) {
    List<?> dims = (List<?>) requireCell(row, column);
    if (dims.contains(null)) {
      throw new InvalidDataException("its %s holds a null", column.label);
    }
    return Shape.of(dims.stream().mapToLong(dim -> ((Number) dim).longValue()).toArray());
  }

  private static Object requireCell(Map<Column, Object> row, Column column) {
    Object cell = row.get(column);
    if (cell == null) {
      throw new InvalidDataException("a row's %s is null", column.label);
    }
    return cell;
  }

  private static InvalidDataException createErrorRowException(String error) {
    return new InvalidDataException(
        "cannot write a row whose tensor could not be read; its column error is: %s", error);
  }
}
