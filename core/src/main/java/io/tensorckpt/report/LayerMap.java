package io.tensorckpt.report;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.report.Section.Grid;
import io.tensorckpt.util.Formatting;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Groups tensors by layer and module. In {@code model.layers.3.experts.7.weight} the stack is
 * {@code model.layers.*}, the layer 3 and the module {@code experts.*.weight}.
 */
final class LayerMap {
  private static final Pattern LIST_INDEX = Pattern.compile("(?<![^./])\\d{1,9}(?![^./])");
  private static final String NO_STACK = "outside the layers";
  private static final int MAX_STACKS = 12;
  private static final int MAX_MODULES = 64;
  private static final int MAX_COLUMNS = 128;

  private static final Comparator<String> ORDER =
      Comparator.<String, Boolean>comparing(NO_STACK::equals).thenComparing(NaturalOrder::compare);

  private final Map<String, Stack> stacks = new TreeMap<>(ORDER);
  private long omittedCount;

  /**
   * Returns the cell of the tensor {@code name}, or empty if there is none.
   *
   * @param createsCell whether a missing cell is created, within the limits
   */
  Optional<HeatCell> findCell(String name, boolean createsCell) {
    Matcher index = LIST_INDEX.matcher(name);
    boolean layered = index.find();
    String key = layered ? name.substring(0, index.start()) + "*" : NO_STACK;
    int layer = layered ? Integer.parseInt(index.group()) : 0;
    String rest = layered ? name.substring(Math.min(name.length(), index.end() + 1)) : name;
    String module = LIST_INDEX.matcher(rest).replaceAll("*");
    Stack stack =
        createsCell && stacks.size() < MAX_STACKS
            ? stacks.computeIfAbsent(key, k -> new Stack())
            : stacks.get(key);
    HeatCell cell =
        stack == null
            ? null
            : createsCell ? stack.createCell(module, layer) : stack.findCell(module, layer);
    omittedCount += createsCell && cell == null ? 1 : 0;
    return Optional.ofNullable(cell);
  }

  Section.Panel createPanel(String name) {
    return new Section.Panel(
        name,
        stacks.entrySet().stream()
            .map(entry -> entry.getValue().createGrid(entry.getKey()))
            .toList(),
        omittedCount == 0
            ? ""
            : "No room for " + Formatting.formatCount(omittedCount, "tensor") + ".");
  }

  private static final class Stack {
    private final Map<String, Map<Integer, HeatCell>> modules = new TreeMap<>();

    /** Adjacent layers share a column once there are too many. */
    private int layersPerColumn = 1;

    @Nullable HeatCell findCell(String module, int layer) {
      return modules.getOrDefault(module, Map.of()).get(layer / layersPerColumn);
    }

    /** Returns the new or existing cell, or null if there are too many modules. */
    @Nullable HeatCell createCell(String module, int layer) {
      if (modules.size() == MAX_MODULES && !modules.containsKey(module)) {
        return null;
      }
      while (layer / layersPerColumn >= MAX_COLUMNS) {
        layersPerColumn *= 2;
        modules.replaceAll((name, cells) -> mergeAdjacentColumns(cells));
      }
      return modules
          .computeIfAbsent(module, name -> new HashMap<>())
          .computeIfAbsent(layer / layersPerColumn, column -> new HeatCell());
    }

    private static Map<Integer, HeatCell> mergeAdjacentColumns(Map<Integer, HeatCell> cells) {
      Map<Integer, HeatCell> merged = new HashMap<>();
      cells.forEach((column, cell) -> merged.merge(column / 2, cell, HeatCell::merge));
      return merged;
    }

    Grid createGrid(String name) {
      List<String> names = List.copyOf(modules.keySet());
      List<Integer> columns =
          modules.values().stream().flatMap(c -> c.keySet().stream()).distinct().sorted().toList();
      return new Grid(
          layersPerColumn == 1
              ? name
              : name + ", " + Formatting.formatCount(layersPerColumn) + " to a column",
          names,
          columns.stream()
              .map(column ->
                  name.equals(NO_STACK) ? "" : Long.toString((long) column * layersPerColumn))
              .toList(),
          modules.values().stream()
              .map(cells -> columns.stream().map(cells::get).toArray(HeatCell[]::new))
              .toArray(HeatCell[][]::new));
    }
  }
}
