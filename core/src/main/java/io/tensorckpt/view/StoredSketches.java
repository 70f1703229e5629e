package io.tensorckpt.view;

import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.similarity.ModelSketch;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import java.io.IOException;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Reads sketches from rows of the stats view that were stored in a table or as JSON Lines. */
public final class StoredSketches {
  private static final List<String> REQUIRED_COLUMNS =
      List.of(Columns.CHECKPOINT, Columns.NAME, Columns.DTYPE, Columns.SHAPE, StatsView.SKETCH);
  private static final String SHA256 = "sha256";
  private static final List<String> OPTIONAL_COLUMNS = List.of(Columns.ROLE, Columns.ERROR, SHA256);
  private static final Pattern HIDDEN_NAME = Pattern.compile("(?s)[._].*");

  private StoredSketches() {}

  /**
   * Returns the columns that {@link #parseRow} reads from a table that has {@code
   * availableColumns}.
   */
  public static List<String> selectColumns(List<String> availableColumns) {
    return Stream.concat(
            REQUIRED_COLUMNS.stream(), availableColumns.stream().filter(OPTIONAL_COLUMNS::contains))
        .toList();
  }

  /** Passes the checkpoint and the entry of {@code row} to {@code action}, unless it is state. */
  public static void parseRow(ViewRow row, BiConsumer<String, ModelSketch.Entry> action) {
    if (row.has(Columns.ERROR)) {
      action.accept(row.getString(Columns.CHECKPOINT), ModelSketch.Entry.UNREADABLE);
    } else if (row.has(Columns.NAME) && row.has(Columns.DTYPE)) {
      TensorMetadata tensor =
          Columns.parseTensor(
              row,
              row.getString(Columns.NAME),
              row.getString(Columns.DTYPE),
              Columns.SHAPE,
              Columns.NUMEL);
      if (!tensor.isTrainingState()) {
        action.accept(
            row.getString(Columns.CHECKPOINT),
            ModelSketch.Entry.of(
                tensor, row.findDoubles(StatsView.SKETCH), row.findString(SHA256)));
      }
    }
  }

  /** Reads a JSON Lines file, or a directory of them as Spark writes it. */
  static void readFile(
      String path, FileAccess access, BiConsumer<String, ModelSketch.Entry> action) {
    try (ReadSession session = new ReadSession(access)) {
      List<StoredFile> files =
          access
              .findFiles(access.qualify(path), name -> !HIDDEN_NAME.matcher(name).matches())
              .orElseThrow(() -> new FileReadException(path, "the path does not exist"));
      for (StoredFile file :
          files.stream().filter(it -> !HIDDEN_NAME.matcher(it.name()).matches()).toList()) {
        session.prefetch(file.toRange());
        Json.parse(
            new ByteSourceInputStream(session, ByteSource.of(file)),
            file.path(),
            parser -> {
              for (; parser.currentToken() != null; parser.nextToken()) {
                parseRow(toRow(JsonValue.read(parser), file), action);
              }
            });
      }
    } catch (IOException e) {
      throw FileReadException.of(path, e);
    }
  }

  private static ViewRow toRow(JsonValue json, StoredFile file) {
    if (json.get(Columns.CHECKPOINT).isMissing()) {
      throw new FileReadException(
          file.path(), "these are not rows of the stats view: a line has no key 'checkpoint'");
    }
    return column ->
        json.get(column).value() instanceof List<?>
            ? json.get(column).items().stream().map(item -> Double.valueOf(item.text())).toList()
            : json.get(column).value();
  }
}
