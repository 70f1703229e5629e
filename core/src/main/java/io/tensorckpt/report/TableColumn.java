package io.tensorckpt.report;

import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.view.RowValues;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** How one column of a report's table is computed from records of type {@code T}. */
record TableColumn<T>(String heading, boolean isNumeric, Function<T, String> formatter) {
  private static final int MAX_NAME_LENGTH = 120;
  private static final int MAX_SINGULAR_VALUES = 32;
  private static final int MAX_MESSAGE_LENGTH = 900;

  static <T> TableColumn<T> ofName(Function<T, String> name) {
    return new TableColumn<>("name", false, record -> shortenName(name.apply(record)));
  }

  static <T extends TensorRecord> TableColumn<T> ofToken() {
    return ofText(
            "token", (TensorMetadata it) -> it.token() == null ? null : TokenRows.quote(it.token()))
        .within(TensorRecord::getSubject);
  }

  /** The page's script highlights the rows in which this column is not empty. */
  static <T extends TensorRecord> TableColumn<T> ofNonFiniteCount() {
    return ofNumber("nonfinite", it -> it.getNonFiniteCount() == 0 ? null : it.getNonFiniteCount());
  }

  /** Shows only the largest values of a full spectrum. */
  static <T extends TensorRecord> TableColumn<T> ofSingularValues() {
    return ofText(
            "singular_values",
            (Spectrum spectrum) -> {
              double[] values = spectrum.singularValues();
              return values == null || values.length <= MAX_SINGULAR_VALUES
                  ? values
                  : formatCell(Arrays.copyOf(values, MAX_SINGULAR_VALUES)).replace("]", ", ...]");
            })
        .within(TensorRecord::getSpectrum);
  }

  static String shortenName(String name) {
    return Formatting.abbreviateMiddle(name, MAX_NAME_LENGTH);
  }

  static <T> TableColumn<T> ofMessage(String heading, Function<T, String> message) {
    return new TableColumn<>(
        heading,
        false,
        record -> Formatting.abbreviateMiddle(message.apply(record), MAX_MESSAGE_LENGTH));
  }

  static <T> TableColumn<T> ofText(String heading, Function<T, @Nullable Object> getter) {
    return new TableColumn<>(heading, false, record -> formatCell(getter.apply(record)));
  }

  static <T> TableColumn<T> ofNumber(String heading, Function<T, @Nullable Object> getter) {
    return new TableColumn<>(heading, true, record -> formatCell(getter.apply(record)));
  }

  private static String formatCell(@Nullable Object value) {
    return Formatting.formatCell(
        RowValues.boxArray(value instanceof Shape shape ? shape.dims() : value));
  }

  /**
   * Returns this column for a component of other records. It is empty where the component is null.
   */
  <R> TableColumn<R> within(Function<R, @Nullable T> component) {
    return new TableColumn<>(
        heading,
        isNumeric,
        record -> {
          T value = component.apply(record);
          return value == null ? "" : formatter.apply(value);
        });
  }

  Section.Heading toHeading() {
    return new Section.Heading(heading, isNumeric);
  }

  static <T> List<String> formatCells(List<TableColumn<T>> columns, T record) {
    return columns.stream().map(column -> column.formatter.apply(record)).toList();
  }

  /** Creates a table without the columns that are empty in every record. */
  static <T> Section.Table createTable(
      String title,
      List<TableColumn<T>> columns,
      List<T> records,
      int shownCount,
      long totalCount) {
    List<TableColumn<T>> nonEmpty =
        columns.stream()
            .filter(column ->
                records.stream().anyMatch(record -> !column.formatter.apply(record).isEmpty()))
            .toList();
    return Section.Table.of(
        title,
        nonEmpty.stream().map(TableColumn::toHeading).toList(),
        records.stream().map(record -> formatCells(nonEmpty, record)).toList(),
        shownCount,
        totalCount);
  }
}
