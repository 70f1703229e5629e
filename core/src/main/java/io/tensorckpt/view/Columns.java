package io.tensorckpt.view;

import io.tensorckpt.checkpoint.TrainingStateDetector;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Collects a view's columns, in order, and names those that several views have. */
public final class Columns<T> {
  public static final String CHECKPOINT = "checkpoint";
  public static final String FILE = "file";
  public static final String DATA = "data";
  public static final String TIED_TO = "tied_to";
  public static final String INDEX = "index";
  public static final String ERROR = "error";
  static final String ERROR_KIND = "error_kind";
  static final String BASE_CHECKPOINT = "base_checkpoint";
  static final String NAME = "name";
  static final String DTYPE = "dtype";
  static final String SHAPE = "shape";
  static final String NUMEL = "numel";
  static final String NBYTES = "nbytes";
  static final String STORED_NAME = "stored_name";
  static final String ROLE = "role";
  static final String NOTE = "note";
  static final String STEP = "step";
  static final String STATUS = "status";
  static final String REL_L2 = "rel_l2";
  static final String COSINE = "cosine";
  static final String L2_NORM = "l2_norm";
  static final String SINGULAR_VALUES = "singular_values";

  private static final String TRAINING_STATE = "training_state";

  private final List<ViewColumn<T>> columns = new ArrayList<>();

  private Columns() {}

  static <T> List<ViewColumn<T>> collect(Consumer<Columns<T>> definition) {
    Columns<T> collector = new Columns<>();
    definition.accept(collector);
    return List.copyOf(collector.columns);
  }

  void addColumn(
      String name,
      ColumnType type,
      ViewColumn.Availability availability,
      Function<T, @Nullable Object> getter) {
    columns.add(new ViewColumn<>(name, type, availability, getter));
  }

  /** Adds a column that is known from the headers. */
  void addMetadata(String name, ColumnType type, Function<T, @Nullable Object> getter) {
    addColumn(name, type, ViewColumn.Availability.PLANNING, getter);
  }

  /** Adds a column that is known from the headers, and is null where {@code component} is. */
  <C> void addMetadata(
      String name,
      ColumnType type,
      Function<T, @Nullable C> component,
      Function<C, @Nullable Object> getter) {
    addMetadata(name, type, compose(component, getter));
  }

  /** Adds a column that needs the tensor's values. */
  void addComputed(String name, ColumnType type, Function<T, @Nullable Object> getter) {
    addColumn(name, type, ViewColumn.Availability.VALUES, getter);
  }

  /** Adds a column that needs the tensor's values, and is null where {@code component} is. */
  <C> void addComputed(
      String name,
      ColumnType type,
      Function<T, @Nullable C> component,
      Function<C, @Nullable Object> getter) {
    addComputed(name, type, compose(component, getter));
  }

  /** Adds the error columns if {@code onError=row}. */
  void addErrors(ReadOptions options, Function<T, @Nullable Failure> error) {
    if (options.onError() == OnError.ROW) {
      addComputed(ERROR, ColumnType.TEXT, error, Failure::message);
      addComputed(ERROR_KIND, ColumnType.TEXT, error, Failure::kind);
    }
  }

  /** Adds {@code index} if the option {@code axis} is set, and {@code role}. */
  static <R extends TensorRecord> void addIndexAndRole(Columns<R> target, ReadOptions options) {
    if (options.find(Option.AXIS).isPresent()) {
      target.addColumn(
          INDEX, ColumnType.LONG, ViewColumn.Availability.EXECUTION, TensorRecord::index);
    }
    target.addMetadata(
        ROLE,
        ColumnType.TEXT,
        TensorRecord::getSubject,
        tensor -> tensor.isTrainingState() ? TRAINING_STATE : "model");
  }

  /** Returns the error that {@link #addErrors} put in {@code row}, if there is one. */
  static @Nullable Failure parseError(ViewRow row) {
    FailureKind kind =
        row.has(ERROR_KIND)
            ? FailureKind.valueOf(row.getString(ERROR_KIND).toUpperCase(Locale.ROOT))
            : FailureKind.CORRUPT;
    return row.has(ERROR) ? new Failure(row.getString(ERROR), kind) : null;
  }

  /** Returns a tensor's metadata from the cells of {@code row}. */
  static TensorMetadata parseTensor(
      ViewRow row, String name, String dtype, String shapeColumn, String numelColumn) {
    Shape shape =
        Shape.of(
            row.getList(shapeColumn).stream()
                .mapToLong(dim -> ((Number) dim).longValue())
                .toArray());
    DType parsedDtype =
        DType.find(dtype)
            .orElseThrow(() ->
                new IllegalArgumentException(
                    "the row of tensor '" + name + "' has the unknown dtype '" + dtype + "'"));
    return new TensorMetadata(
        name,
        parsedDtype,
        shape,
        row.getLong(numelColumn),
        row.getLong(NBYTES),
        name,
        row.has(ROLE)
            ? row.getString(ROLE).equals(TRAINING_STATE)
            : TrainingStateDetector.isOptimizerPath(name),
        row.findString(AnalysisColumns.TOKEN));
  }

  private static <T, C> Function<T, @Nullable Object> compose(
      Function<T, @Nullable C> component, Function<C, @Nullable Object> getter) {
    return record -> {
      C value = component.apply(record);
      return value == null ? null : getter.apply(value);
    };
  }
}
