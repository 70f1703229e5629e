package io.tensorckpt.report;

import io.tensorckpt.audit.TensorLabels;
import io.tensorckpt.scan.TensorRecord;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;

/** Groups the tensors of one mixture of experts by layer and expert. */
final class ExpertMap {
  private static final int MAX_LAYERS = 256;
  private static final int MAX_EXPERTS = 512;

  record Position(int layer, int expert) {}

  /** The values of one layer's experts, in ascending order. */
  private record LayerRow(String model, int layer, List<Map.Entry<Integer, Double>> experts) {
    Map.Entry<Integer, Double> getQuantile(double fraction) {
      return experts.get((int) (fraction * (experts.size() - 1)));
    }
  }

  private final NavigableMap<Integer, Map<Integer, HeatCell>> cellsByLayer = new TreeMap<>();

  /** Returns the position of {@code record}, or empty if it is no expert's weight. */
  static Optional<Position> findPosition(TensorRecord record) {
    // Most models have no experts, and this spares them the parsing of every name.
    if (record.isTrainingState()
        || (record.index() == null && !record.getName().contains("xpert"))) {
      return Optional.empty();
    }
    Integer expert = TensorLabels.findExpert(record, true);
    if (expert == null || expert >= MAX_EXPERTS) {
      return Optional.empty();
    }
    int layer = Objects.requireNonNullElse(TensorLabels.of(record.getName()).layer(), 0);
    return layer < MAX_LAYERS ? Optional.of(new Position(layer, expert)) : Optional.empty();
  }

  /**
   * @param createsCell whether a missing cell is created
   */
  Optional<HeatCell> findCell(Position position, boolean createsCell) {
    return Optional.ofNullable(
        createsCell
            ? cellsByLayer
                .computeIfAbsent(position.layer, key -> new HashMap<>())
                .computeIfAbsent(position.expert, key -> new HeatCell())
            : cellsByLayer.getOrDefault(position.layer, Map.of()).get(position.expert));
  }

  /**
   * @param metric the name of the cells' values
   */
  static Section.Table createTable(
      List<PerModel.Labeled<ExpertMap>> maps, String metric, TableSize size) {
    List<LayerRow> rows = new ArrayList<>();
    for (PerModel.Labeled<ExpertMap> map : maps) {
      map.value()
          .cellsByLayer
          .forEach(
              (layer, cells) -> rows.add(new LayerRow(map.label(), layer, sortByValue(cells))));
    }
    return TableColumn.createTable(
        "Experts by layer: " + metric,
        List.of(
            TableColumn.ofText("checkpoint", LayerRow::model),
            TableColumn.ofNumber("layer", LayerRow::layer),
            TableColumn.ofNumber("experts", row -> row.experts.size()),
            TableColumn.ofNumber("min", row -> row.getQuantile(0).getValue()),
            TableColumn.ofNumber("min_expert", row -> row.getQuantile(0).getKey()),
            TableColumn.ofNumber("median", row -> row.getQuantile(0.5).getValue()),
            TableColumn.ofNumber("max", row -> row.getQuantile(1).getValue()),
            TableColumn.ofNumber("max_expert", row -> row.getQuantile(1).getKey())),
        rows,
        size.shownCount(),
        rows.size());
  }

  private static List<Map.Entry<Integer, Double>> sortByValue(Map<Integer, HeatCell> cells) {
    return cells.entrySet().stream()
        .map(it -> Map.entry(it.getKey(), it.getValue().getValue()))
        .sorted(
            Map.Entry.<Integer, Double>comparingByValue().thenComparing(Map.Entry.comparingByKey()))
        .toList();
  }

  Section.Panel createPanel(String name) {
    List<Integer> experts =
        cellsByLayer.values().stream()
            .flatMap(it -> it.keySet().stream())
            .distinct()
            .sorted()
            .toList();
    Section.Grid grid =
        new Section.Grid(
            "experts",
            cellsByLayer.keySet().stream().map(layer -> "layer " + layer).toList(),
            experts.stream().map(String::valueOf).toList(),
            cellsByLayer.values().stream()
                .map(cells -> experts.stream().map(cells::get).toArray(HeatCell[]::new))
                .toArray(HeatCell[][]::new));
    return new Section.Panel(name, List.of(grid), "");
  }
}
