package io.tensorckpt.report;

import io.tensorckpt.audit.TensorLabels;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.report.Section.Line;
import io.tensorckpt.report.Section.LineChart;
import io.tensorckpt.report.Section.LineCharts;
import io.tensorckpt.scan.TensorMetadata;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.DoubleSummaryStatistics;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** The means of one model's named metrics, by module and layer. Experts are averaged. */
final class ModuleMetrics {
  private static final int MAX_MODULES = 1000;
  private static final int MAX_LAYERS = 512;

  /** The layer of a tensor that is outside the layers. */
  private static final int NO_LAYER = -1;

  private static final class ModuleState {
    final String name;
    final Map<String, NavigableMap<Integer, DoubleSummaryStatistics>> valuesByMetric =
        new HashMap<>();
    long tensorCount;
    long elementCount;

    ModuleState(String name) {
      this.name = name;
    }

    @Nullable Double findMean(String metric) {
      DoubleSummaryStatistics total = new DoubleSummaryStatistics();
      getValues(metric).values().forEach(total::combine);
      return total.getCount() == 0 ? null : total.getAverage();
    }

    NavigableMap<Integer, DoubleSummaryStatistics> getValues(String metric) {
      return valuesByMetric.computeIfAbsent(metric, key -> new TreeMap<>());
    }

    Line toLine(String metric) {
      Map<Integer, DoubleSummaryStatistics> layers = getValues(metric).subMap(0, MAX_LAYERS);
      return new Line(
          name,
          layers.keySet().stream().mapToDouble(Integer::doubleValue).toArray(),
          layers.values().stream().mapToDouble(DoubleSummaryStatistics::getAverage).toArray());
    }
  }

  private record ModuleRow(String model, ModuleState module) {}

  private final Set<String> metricNames = new LinkedHashSet<>();
  private final Map<String, ModuleState> modules = new HashMap<>();

  /** Values that are not finite are skipped. */
  void add(TensorMetadata tensor, Map<String, Double> metrics) {
    TensorLabels labels = TensorLabels.of(tensor.name());
    if (modules.size() == MAX_MODULES && !modules.containsKey(labels.module())) {
      return;
    }
    ModuleState module = modules.computeIfAbsent(labels.module(), ModuleState::new);
    module.tensorCount++;
    module.elementCount += tensor.numel();
    metricNames.addAll(metrics.keySet());
    metrics.forEach((metric, value) -> {
      if (Double.isFinite(value)) {
        module
            .getValues(metric)
            .computeIfAbsent(
                Objects.requireNonNullElse(labels.layer(), NO_LAYER),
                layer -> new DoubleSummaryStatistics())
            .accept(value);
      }
    });
  }

  static Section.Table createTable(List<PerModel.Labeled<ModuleMetrics>> models, TableSize size) {
    List<TableColumn<ModuleRow>> columns = new ArrayList<>();
    columns.add(TableColumn.ofText("checkpoint", ModuleRow::model));
    columns.add(TableColumn.ofText("module", it -> TableColumn.shortenName(it.module.name)));
    columns.add(TableColumn.ofNumber("matrices", it -> it.module.tensorCount));
    models.stream()
        .flatMap(it -> it.value().metricNames.stream())
        .distinct()
        .forEach(
            metric -> columns.add(TableColumn.ofNumber(metric, it -> it.module.findMean(metric))));
    List<ModuleRow> rows =
        models.stream()
            .flatMap(model ->
                model.value().sortBySize().stream().map(it -> new ModuleRow(model.label(), it)))
            .toList();
    return TableColumn.createTable(
        "Means by module", columns, rows, size.shownCount(), rows.size());
  }

  /**
   * @param model the model's label; empty if the report has no other
   * @param note appended to the caption
   */
  LineCharts createCharts(String model, String note) {
    List<ModuleState> drawn =
        sortBySize().stream()
            .filter(module ->
                metricNames.stream().anyMatch(metric -> module.toLine(metric).x().length > 1))
            .limit(LineChartDrawing.MAX_LINES)
            .toList();
    return new LineCharts(
        "Metrics over the layers" + (model.isEmpty() ? "" : " of " + model),
        ("Each line is one of the largest modules. " + note).strip(),
        "layer",
        false,
        metricNames.stream()
            .map(metric ->
                new LineChart(metric, drawn.stream().map(it -> it.toLine(metric)).toList()))
            .toList());
  }

  private List<ModuleState> sortBySize() {
    return modules.values().stream()
        .sorted(
            Comparator.comparingLong((ModuleState it) -> -it.elementCount)
                .thenComparing(it -> it.name, NaturalOrder::compare))
        .toList();
  }
}
