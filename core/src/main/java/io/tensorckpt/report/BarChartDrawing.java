package io.tensorckpt.report;

import io.tensorckpt.report.Section.BarList;
import io.tensorckpt.report.Section.Series;
import io.tensorckpt.util.Formatting;
import java.util.Arrays;

/** Draws histograms in SVG, and lists of labeled bars as tables. */
final class BarChartDrawing {
  private static final int MAX_BARS = 400;
  private static final double WIDTH = ChartFrame.RIGHT - ChartFrame.LEFT;

  private BarChartDrawing() {}

  /** Draws {@code series}, whose values are counts. */
  static void drawHistogram(Markup html, Series series) {
    double[] all = series.values();
    int stride = (all.length + MAX_BARS - 1) / MAX_BARS;
    double[] counts = new double[(all.length + stride - 1) / stride];
    for (int i = 0; i < all.length; i++) {
      counts[i / stride] = Math.max(counts[i / stride], all[i]);
    }
    ChartAxis axis = new ChartAxis(0, Arrays.stream(counts).reduce(1, Math::max), false);
    ChartFrame.open(html, series.name(), "", axis, true);
    double barWidth = WIDTH / counts.length;
    double labelWidth =
        series.labels().stream().mapToDouble(ChartFrame::getLabelWidth).max().orElse(0);
    int labelStride = (int) Math.ceil(labelWidth / barWidth);
    for (int i = 0; i < counts.length; i++) {
      double x = ChartFrame.LEFT + i * barWidth;
      String label = series.labels().get(i * stride);
      if (i % labelStride == 0) {
        ChartFrame.drawXLabel(html, label, x + barWidth / 2);
      }
      if (counts[i] > 0) {
        double y = Math.min(ChartFrame.toY(axis, counts[i]), ChartFrame.BOTTOM - 1);
        String outline =
            Formatting.format(
                "M%1$.1f %2$.1fh%3$.1fV%4$sH%1$.1fz",
                x + barWidth * 0.05, y, barWidth * 0.9, ChartFrame.BOTTOM);
        html.open("path", "class", "mark", "d", outline)
            .addElement("title", label + ": " + Formatting.formatCount((long) counts[i]))
            .close();
      }
    }
    html.close().close();
  }

  static void drawList(Markup html, BarList list) {
    double[] values = list.series().values();
    double max = Arrays.stream(values).filter(Double::isFinite).reduce(Double.MIN_VALUE, Math::max);
    html.addElement("p", list.series().name(), "class", "quiet");
    html.open("div", "class", "scroll bars").open("table");
    for (int i = 0; i < values.length; i++) {
      boolean isFinite = Double.isFinite(values[i]);
      html.open("tr").addElement("th", TableColumn.shortenName(list.series().labels().get(i)));
      html.addElement(
          "td",
          isFinite ? Formatting.formatNumber(values[i]) : "NaN or Inf",
          "class",
          isFinite ? "" : "nonfinite");
      String width = Formatting.format("width:%.1fpx", isFinite ? values[i] / max * WIDTH : 0);
      html.open("td").addElement("i", "", "style", width).close().close();
    }
    html.close().close();
  }
}
