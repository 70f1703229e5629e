package io.tensorckpt.engine;

import io.tensorckpt.audit.NamePatterns;
import io.tensorckpt.report.CheckpointNames;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.view.ColumnType;
import io.tensorckpt.view.Projection;
import io.tensorckpt.view.ViewColumn;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * An adapter that was extracted from a fine-tune. Its fractions are of the squared norm of the
 * change.
 *
 * @param heldFraction of the change in all compared weights
 * @param heldLayerFraction of the change in the adapted layers
 * @param omittedNames the tensors that differ and that the adapter does not change
 * @param configDifferences the settings that differ, which no adapter holds
 */
public record ExtractedLora(
    String path,
    int rank,
    int layerCount,
    double heldFraction,
    double heldLayerFraction,
    List<String> omittedNames,
    List<String> configDifferences) {
  /** The columns of its one row. */
  public static final Projection<ExtractedLora> COLUMNS =
      new Projection<>(
          List.of(
              createColumn("path", ColumnType.TEXT, ExtractedLora::path),
              createColumn("rank", ColumnType.INTEGER, ExtractedLora::rank),
              createColumn("layer_count", ColumnType.INTEGER, ExtractedLora::layerCount),
              createColumn("held_fraction", ColumnType.DOUBLE, ExtractedLora::heldFraction),
              createColumn(
                  "held_layer_fraction", ColumnType.DOUBLE, ExtractedLora::heldLayerFraction),
              createColumn("omitted", ColumnType.TEXT, it -> String.join("\n", it.omittedNames)),
              createColumn("message", ColumnType.TEXT, it -> String.join("\n", it.describe()))));

  private static ViewColumn<ExtractedLora> createColumn(
      String name, ColumnType type, Function<ExtractedLora, @Nullable Object> getter) {
    return new ViewColumn<>(name, type, ViewColumn.Availability.VALUES, getter);
  }

  /** Returns the lines of a report. */
  public List<String> describe() {
    List<String> lines = new ArrayList<>();
    lines.add(
        Formatting.format(
            "%s: an adapter of rank %d for %s.",
            CheckpointNames.toDisplayPath(path),
            rank,
            Formatting.formatCount(layerCount, "linear layer")));
    lines.add(
        "It holds "
            + formatFraction(heldFraction)
            + " of the squared change of the weights"
            + (omittedNames.isEmpty()
                ? "."
                : ", and " + formatFraction(heldLayerFraction) + " of that in its layers."));
    if (!omittedNames.isEmpty()) {
      Map<String, Long> counts =
          omittedNames.stream()
              .collect(
                  Collectors.groupingBy(
                      NamePatterns::toPattern, LinkedHashMap::new, Collectors.counting()));
      lines.add(
          "It cannot hold the changes of "
              + Formatting.formatCount(omittedNames.size(), "tensor")
              + ":");
      omittedNames.forEach(name -> {
        String pattern = NamePatterns.toPattern(name);
        Long count = counts.remove(pattern);
        if (count != null) {
          lines.add(
              "  " + (count == 1 ? name : pattern + " (" + Formatting.formatCount(count) + ")"));
        }
      });
    }
    if (!configDifferences.isEmpty()) {
      lines.add(
          "It cannot hold the changes of the config: "
              + String.join("; ", configDifferences)
              + ".");
    }
    return lines.stream().map(Formatting::escapeControlCharacters).toList();
  }

  private static String formatFraction(double fraction) {
    return Formatting.format("%.1f%%", 100 * fraction);
  }
}
