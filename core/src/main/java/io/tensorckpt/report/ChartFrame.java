package io.tensorckpt.report;

import io.tensorckpt.util.Formatting;

/** The geometry, axes and labels that the SVG charts share. */
final class ChartFrame {
  static final double LEFT = 64;
  static final double RIGHT = 420;
  static final double TOP = 10;
  static final double BOTTOM = 150;

  private static final double CHARACTER_WIDTH = 6.5;
  private static final int MAX_Y_TICKS = 5;

  private ChartFrame() {}

  /** Opens a figure and its SVG, and draws the axes and the labeled grid lines of {@code yAxis}. */
  static void open(Markup html, String caption, String xLabel, ChartAxis yAxis, boolean isCount) {
    String height = Integer.toString((int) BOTTOM + (xLabel.isEmpty() ? 20 : 34));
    html.open("figure", "class", "chart")
        .addElement("figcaption", Formatting.abbreviateMiddle(caption, 120));
    html.open(
        "svg",
        "viewBox",
        "0 0 450 " + height,
        "role",
        "img",
        "aria-label",
        Formatting.abbreviateMiddle(caption, 120));
    StringBuilder path =
        new StringBuilder(Formatting.format("M%s %sV%sH%s", LEFT, TOP, BOTTOM, RIGHT));
    for (double tick : yAxis.createTicks(MAX_Y_TICKS, isCount ? 1 : 0)) {
      double y = toY(yAxis, tick);
      path.append(Formatting.format("M%s %.1fH%s", LEFT, y, RIGHT));
      drawLabel(html, formatTick(tick), LEFT - 5, y + 4, "end");
    }
    html.addElement("path", "", "class", "axis", "d", path.toString());
    if (!xLabel.isEmpty()) {
      drawLabel(html, xLabel, (LEFT + RIGHT) / 2, BOTTOM + 30, "middle");
    }
  }

  private static String formatTick(double tick) {
    return Math.abs(tick) < 1e7 && tick == Math.rint(tick)
        ? Formatting.formatCount((long) tick)
        : Formatting.formatNumber(tick).replaceFirst("(\\.\\d*?[1-9])0+(?=e|$)|\\.0+(?=e|$)", "$1");
  }

  static double toY(ChartAxis axis, double value) {
    return BOTTOM - (BOTTOM - TOP) * axis.toFraction(value);
  }

  /** Returns the width that {@code label} needs on the x-axis, with its margin. */
  static double getLabelWidth(String label) {
    return (label.length() + 2) * CHARACTER_WIDTH;
  }

  static void drawXLabel(Markup html, String text, double x) {
    html.addElement("path", "", "class", "axis", "d", Formatting.format("M%.1f %sv4", x, BOTTOM));
    drawLabel(html, text, x, BOTTOM + 15, "middle");
  }

  private static void drawLabel(Markup html, String text, double x, double y, String anchor) {
    html.addElement(
        "text", text, "x", formatCoordinate(x), "y", formatCoordinate(y), "text-anchor", anchor);
  }

  static String formatCoordinate(double coordinate) {
    return Formatting.format("%.1f", coordinate);
  }
}
