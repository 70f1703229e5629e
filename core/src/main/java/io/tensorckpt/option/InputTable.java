package io.tensorckpt.option;

import com.fasterxml.jackson.core.io.JsonStringEncoder;
import io.tensorckpt.io.Urls;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.StringJoiner;
import org.jspecify.annotations.Nullable;

/**
 * The table that the option {@code pathsTable} or {@code pairsTable} names. The caller reads it,
 * and passes its rows on as options.
 *
 * @param columns those that the table must have: {@code path}, and for pairs {@code base}
 */
public record InputTable(String optionKey, String name, List<String> columns) {
  /**
   * Returns the table that {@code options} name, if any.
   *
   * @throws IllegalArgumentException if they also give the paths in another way
   */
  public static Optional<InputTable> find(Options options) {
    Optional<InputTable> pairs =
        options
            .find(Option.PAIRS_TABLE)
            .map(name -> new InputTable(Option.PAIRS_TABLE.key(), name, List.of("path", "base")));
    if (pairs.isPresent()) {
      pairs.get().rejectOptions(options, Option.PATHS_TABLE, Option.BASE);
    }
    Optional<InputTable> table =
        pairs.or(() ->
            options
                .find(Option.PATHS_TABLE)
                .map(name -> new InputTable(Option.PATHS_TABLE.key(), name, List.of("path"))));
    table.ifPresent(it -> it.rejectOptions(options, Option.PATH, Option.PATHS));
    return table;
  }

  private void rejectOptions(Options options, Option<?>... conflicting) {
    for (Option<?> option : conflicting) {
      if (options.find(option).isPresent()) {
        throw new IllegalArgumentException(
            "the option " + optionKey + " cannot go with " + option.key());
      }
    }
  }

  /**
   * Returns the options that load {@code rows}.
   *
   * @param rows each with the values of {@link #columns}, in order
   */
  public Map<String, String> toOptions(List<List<@Nullable String>> rows) {
    return columns.size() == 1
        ? Map.of(Option.PATHS.key(), formatColumn(rows, 0))
        : Map.of(
            Option.PATHS.key(),
            formatColumn(rows, 0),
            Option.PAIR_BASES.key(),
            formatColumn(rows, 1));
  }

  private String formatColumn(List<List<@Nullable String>> rows, int index) {
    StringJoiner array = new StringJoiner(",", "[", "]");
    for (List<@Nullable String> row : rows) {
      String path = row.get(index);
      if (path == null || path.isEmpty()) {
        throw new IllegalArgumentException(
            "%s %s has a row without a value in the column %s: %s"
                .formatted(
                    optionKey,
                    name,
                    columns.get(index),
                    Urls.redactPaths(row.stream().map(String::valueOf).toList())));
      }
      array.add('"' + new String(JsonStringEncoder.getInstance().quoteAsString(path)) + '"');
    }
    return array.toString();
  }
}
