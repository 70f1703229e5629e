package io.tensorckpt.cli;

import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.option.InputTable;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The rows of {@code --paths-table} or {@code --pairs-table}, from a local JSON Lines file. */
record TableFile(InputTable table, List<List<@Nullable String>> rows) {
  /**
   * Reads {@code file}, if it is given.
   *
   * @throws IllegalArgumentException unless either {@code paths} or {@code file} is given
   */
  static Optional<TableFile> readInsteadOf(
      List<String> paths, Option<String> option, @Nullable Path file) throws IOException {
    if (paths.isEmpty() == (file == null)) {
      throw new IllegalArgumentException(
          file == null
              ? "a PATH is required"
              : "the table " + file + " cannot go with the paths " + paths);
    }
    return file == null ? Optional.empty() : Optional.of(read(option, file));
  }

  private static TableFile read(Option<String> option, Path file) throws IOException {
    InputTable table =
        InputTable.find(new Options(Map.of(option.key(), file.toString()))).orElseThrow();
    List<List<@Nullable String>> rows = new ArrayList<>();
    try (InputStream in = Files.newInputStream(file)) {
      Json.parse(
          in,
          file.toString(),
          parser -> {
            for (; parser.currentToken() != null; parser.nextToken()) {
              JsonValue row = JsonValue.read(parser);
              rows.add(
                  table.columns().stream()
                      .<@Nullable String>map(
                          column -> row.get(column).value() instanceof String path ? path : null)
                      .toList());
            }
          });
    } catch (NoSuchFileException e) {
      throw new IllegalArgumentException("the table " + file + " does not exist", e);
    }
    if (rows.isEmpty()) {
      throw new IllegalArgumentException("the table " + file + " has no rows");
    }
    return new TableFile(table, rows);
  }

  Map<String, String> toOptions() {
    Map<String, String> options = new HashMap<>(table.toOptions(rows));
    options.put(table.optionKey(), table.name());
    return options;
  }

  Stream<String> streamPaths() {
    return rows.stream().flatMap(List::stream).filter(Objects::nonNull);
  }
}
