package io.tensorckpt.report;

import io.tensorckpt.report.Section.Line;
import io.tensorckpt.report.Section.LineChart;
import io.tensorckpt.report.Section.LineCharts;
import io.tensorckpt.util.Formatting;
import java.util.Arrays;
import java.util.DoubleSummaryStatistics;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Draws charts of several lines over an integer axis, in SVG. A line has one color in all of them.
 */
final class LineChartDrawing {
  /** The number of colors in the stylesheet. */
  static final int MAX_LINES = 10;

  private static final int MAX_POINTS = 512;
  private static final int MAX_X_TICKS = 8;
  private static final double WIDTH = ChartFrame.RIGHT - ChartFrame.LEFT;

  private final LineCharts charts;
  private final List<String> lineNames;

  LineChartDrawing(LineCharts charts) {
    this.charts = charts;
    lineNames = streamLines().map(Line::name).distinct().toList();
  }

  private Stream<Line> streamLines() {
    return charts.charts().stream().flatMap(it -> it.lines().stream());
  }

  void draw(Markup html) {
    html.addElement("p", charts.caption(), "class", "quiet");
    html.open("p", "class", "legend");
    for (String name : lineNames) {
      if (!name.isEmpty()) {
        html.open("span").addElement("i", "", "class", getColorClass(name));
        html.addElement("span", Formatting.abbreviateMiddle(name, 60)).close();
      }
    }
    if (streamLines().flatMapToDouble(it -> Arrays.stream(it.y())).anyMatch(Double::isInfinite)) {
      html.open("span")
          .addElement("i", "", "class", "bad")
          .addElement("span", "NaN or Inf")
          .close();
    }
    html.close().open("div", "class", "figures");
    charts.charts().forEach(chart -> drawChart(html, chart));
    html.close();
  }

  private String getColorClass(String lineName) {
    return "c" + lineNames.indexOf(lineName) % MAX_LINES;
  }

  private void drawChart(Markup html, LineChart chart) {
    boolean isLogarithmic = charts.isLogarithmic();
    double[] xs =
        chart.lines().stream()
            .flatMapToDouble(it -> Arrays.stream(it.x()))
            .sorted()
            .distinct()
            .toArray();
    DoubleSummaryStatistics ys =
        chart.lines().stream()
            .flatMapToDouble(it -> Arrays.stream(it.y()))
            .filter(y -> Double.isFinite(y) && (isLogarithmic ? y > 0 : y != 0))
            .summaryStatistics();
    ChartAxis xAxis = new ChartAxis(xs[0], xs[xs.length - 1], isLogarithmic);
    // A linear axis includes zero, so that small fluctuations look small.
    ChartAxis yAxis =
        ys.getCount() == 0
            ? new ChartAxis(0, 1, false)
            : isLogarithmic
                ? new ChartAxis(ys.getMin(), ys.getMax(), true)
                : new ChartAxis(
                    Math.min(0, 1.1 * ys.getMin()), Math.max(0, 1.1 * ys.getMax()), false);
    ChartFrame.open(html, chart.name(), charts.xLabel(), yAxis, false);
    for (double tick : selectXTicks(xAxis, xs)) {
      ChartFrame.drawXLabel(html, formatX(tick), toX(xAxis, tick));
    }
    chart.lines().forEach(line -> drawLine(html, line, xAxis, yAxis));
    html.close().close();
  }

  /** Returns {@code xs} if all of their labels fit, or else round values. */
  private static double[] selectXTicks(ChartAxis axis, double[] xs) {
    double labelWidth = ChartFrame.getLabelWidth(formatX(axis.max()));
    boolean fits =
        IntStream.range(1, xs.length)
            .allMatch(i -> toX(axis, xs[i]) - toX(axis, xs[i - 1]) >= labelWidth);
    return fits ? xs : axis.createTicks((int) Math.min(MAX_X_TICKS, WIDTH / labelWidth), 1);
  }

  private static String formatX(double x) {
    return Formatting.formatCount(Math.round(x));
  }

  private static double toX(ChartAxis axis, double value) {
    return ChartFrame.LEFT + WIDTH * axis.toFraction(value);
  }

  private void drawLine(Markup html, Line line, ChartAxis xAxis, ChartAxis yAxis) {
    StringBuilder path = new StringBuilder();
    boolean isConnected = false;
    html.open("g", "class", getColorClass(line.name()));
    for (int i : selectPoints(line.y())) {
      double value = line.y()[i];
      String x = ChartFrame.formatCoordinate(toX(xAxis, line.x()[i]));
      String label =
          (lineNames.size() > 1 ? Formatting.abbreviateMiddle(line.name(), 60) + ", " : "")
              + charts.xLabel()
              + " "
              + formatX(line.x()[i])
              + ": ";
      if (Double.isFinite(value)) {
        String y = ChartFrame.formatCoordinate(ChartFrame.toY(yAxis, value));
        path.append(isConnected ? 'L' : 'M').append(x).append(' ').append(y);
        html.open("circle", "class", "mark", "cx", x, "cy", y, "r", "2.5");
        html.addElement("title", label + Formatting.formatNumber(value)).close();
      } else if (Double.isInfinite(value)) {
        // The dashed rule has the line's color, to show which line failed.
        html.open("g").addElement("title", label + "NaN or Inf");
        html.addElement(
            "path",
            "",
            "class",
            "line dashed",
            "d",
            "M" + x + " " + ChartFrame.TOP + "V" + ChartFrame.BOTTOM);
        html.addElement(
                "path",
                "",
                "class",
                "cross",
                "d",
                "M" + x + " " + ChartFrame.TOP + "m-4 -4l8 8m0 -8l-8 8")
            .close();
      }
      isConnected = Double.isFinite(value);
    }
    html.addElement("path", "", "class", "line", "d", path.toString()).close();
  }

  /** Returns the indices to draw. Downsampling retains each bucket's minimum and maximum. */
  private static int[] selectPoints(double[] values) {
    int bucketSize = (2 * values.length + MAX_POINTS - 1) / MAX_POINTS;
    if (values.length <= MAX_POINTS) {
      return IntStream.range(0, values.length).toArray();
    }
    IntStream.Builder indices = IntStream.builder();
    for (int start = 0; start < values.length; start += bucketSize) {
      int min = start;
      int max = start;
      for (int i = start; i < Math.min(values.length, start + bucketSize); i++) {
        min = values[i] < values[min] || Double.isNaN(values[min]) ? i : min;
        max = values[i] > values[max] || Double.isNaN(values[max]) ? i : max;
      }
      indices.add(min).add(max);
    }
    return indices.build().sorted().distinct().toArray();
  }
}
