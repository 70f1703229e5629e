package io.tensorckpt.report;

import io.tensorckpt.report.Section.HeatMap;
import io.tensorckpt.report.Section.Panel;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import java.util.ArrayList;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Consumer;

/** The heat maps of a report: for each model, of its weights, experts and training state. */
final class HeatMaps {
  private static final int MAX_PANELS = 24;

  /** No panel is added to a heat map that has this many cells. */
  private static final int MAX_CELLS = 50_000;

  private final PerModel<LayerMap> weights;
  private final PerModel<LayerMap> trainingState;
  private final PerModel<ExpertMap> experts;

  HeatMaps(ModelIndex models) {
    weights = new PerModel<>(models, LayerMap::new);
    trainingState = new PerModel<>(models, LayerMap::new);
    experts = new PerModel<>(models, ExpertMap::new);
  }

  void add(TensorRecord record, double numerator, double denominator) {
    visitCells(
        record, cell -> cell.add(numerator, denominator, record.getNonFiniteCount() > 0), true);
  }

  /** Links each of {@code records} to its cells by its index. Call it after the last addition. */
  void linkRows(List<? extends TensorRecord> records) {
    for (int i = 0; i < records.size(); i++) {
      int rowIndex = i;
      TensorMetadata tensor = records.get(i).getSubject();
      if (tensor != null && tensor.isFloating()) {
        visitCells(records.get(i), cell -> cell.addRowIndex(rowIndex), false);
      }
    }
  }

  private void visitCells(TensorRecord record, Consumer<HeatCell> action, boolean createsCells) {
    (record.isTrainingState() ? trainingState : weights)
        .update(record, map -> map.findCell(record.getName(), createsCells).ifPresent(action));
    ExpertMap.findPosition(record)
        .ifPresent(position ->
            experts.update(record, map -> map.findCell(position, createsCells).ifPresent(action)));
  }

  /**
   * @param metric the name of the cells' values
   */
  List<Section> createExpertSections(String metric, TableSize size) {
    return List.of(
        ExpertMap.createTable(experts.toList(), metric, size).withNote(experts.describeOmitted()),
        createHeatMap(
            "By layer and expert",
            "Each cell is the " + metric + " of one expert's tensors.",
            experts,
            ExpertMap::createPanel));
  }

  HeatMap createWeightMap(String title, String caption) {
    return createHeatMap(title, caption, weights, LayerMap::createPanel);
  }

  HeatMap createTrainingStateMap(String title, String caption) {
    return createHeatMap(title, caption, trainingState, LayerMap::createPanel);
  }

  /** Draws the models with NaN or Inf first, so that the limits do not hide them. */
  private static <T> HeatMap createHeatMap(
      String title, String caption, PerModel<T> maps, BiFunction<T, String, Panel> panelFactory) {
    List<Panel> candidates = new ArrayList<>();
    List<Panel> finite = new ArrayList<>();
    for (PerModel.Labeled<T> map : maps.toList()) {
      Panel panel = panelFactory.apply(map.value(), map.label());
      (panel.hasNonFinite() ? candidates : finite).add(panel);
    }
    candidates.addAll(finite);
    int panelCount = 0;
    long cellCount = 0;
    while (panelCount < Math.min(MAX_PANELS, candidates.size()) && cellCount < MAX_CELLS) {
      cellCount += candidates.get(panelCount++).countCells();
    }
    return new HeatMap(
        title,
        (caption + " " + maps.describeOmitted(panelCount)).strip(),
        candidates.subList(0, panelCount));
  }
}
