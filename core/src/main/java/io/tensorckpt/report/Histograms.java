package io.tensorckpt.report;

import io.tensorckpt.scan.TensorRecord;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Histograms of named metrics over tensors. Weights and training state have separate axes. */
final class Histograms {
  private final Map<String, LogHistogram> weights = new LinkedHashMap<>();
  private final Map<String, LogHistogram> trainingState = new LinkedHashMap<>();

  void add(TensorRecord record, String metric, double value) {
    (record.isTrainingState() ? trainingState : weights)
        .computeIfAbsent(metric, key -> new LogHistogram())
        .add(value);
  }

  Section createCharts(String title) {
    List<Section.Series> series = new ArrayList<>();
    weights.forEach((metric, it) -> series.add(it.toSeries("weights by " + metric)));
    trainingState.forEach((metric, it) -> series.add(it.toSeries("training state by " + metric)));
    return new Section.BarCharts(title, series);
  }
}
