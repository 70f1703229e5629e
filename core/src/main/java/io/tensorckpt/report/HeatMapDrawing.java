package io.tensorckpt.report;

import io.tensorckpt.report.Section.Grid;
import io.tensorckpt.report.Section.HeatMap;
import io.tensorckpt.report.Section.Panel;
import io.tensorckpt.util.Formatting;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Draws a heat map's grids as tables of shaded cells. Each panel has its own scale and key. */
final class HeatMapDrawing {
  private static final int MAX_LABELS = 16;
  private static final int MAX_EXPANDED_PANELS = 3;
  private static final String NON_FINITE = "NaN or Inf";
  private static final String ZERO_BASE = "changed from all zeros";

  private final Markup html;
  private final ColorScale scale;
  private final boolean hasControls;

  private HeatMapDrawing(Markup html, Panel panel, boolean hasControls) {
    this.html = html;
    this.hasControls = hasControls;
    scale = new ColorScale(panel.streamCells().mapToDouble(HeatCell::getValue));
  }

  static void draw(Markup html, HeatMap map, boolean hasControls) {
    List<Panel> panels = map.panels();
    html.addElement(
        "p",
        map.caption() + (panels.size() > 1 ? " Each map has its own color scale." : ""),
        "class",
        "quiet");
    for (int i = 0; i < panels.size(); i++) {
      Panel panel = panels.get(i);
      if (panel.name().isEmpty()) {
        html.open("div", "class", "panel");
      } else {
        if (i == 0 || panels.size() <= MAX_EXPANDED_PANELS) {
          html.open("details", "class", "panel", "open", "");
        } else {
          html.open("details", "class", "panel");
        }
        html.addElement(
            "summary", panel.name() + (panel.hasNonFinite() ? " (" + NON_FINITE + ")" : ""));
      }
      new HeatMapDrawing(html, panel, hasControls).drawPanel(panel);
      html.close();
    }
  }

  private void drawPanel(Panel panel) {
    drawKey(panel);
    html.open("div", "class", "figures");
    panel.grids().forEach(this::drawGrid);
    html.close();
    if (!panel.note().isEmpty()) {
      html.addElement("p", panel.note(), "class", "quiet");
    }
  }

  /** Lists the colors that {@code panel} uses, each with the range of its values. */
  private void drawKey(Panel panel) {
    Set<String> styles = panel.streamCells().map(this::getStyle).collect(Collectors.toSet());
    html.open("p", "class", "key");
    if (styles.contains("zero")) {
      drawKeyEntry("zero", "0");
    }
    for (ColorScale.Interval interval : scale.getIntervals()) {
      String min = Formatting.formatNumber(interval.min());
      String max = Formatting.formatNumber(interval.max());
      drawKeyEntry("s" + interval.shade(), min, min.equals(max) ? "" : "to " + max);
    }
    if (styles.contains("unbounded")) {
      drawKeyEntry("unbounded", "changed from", "all zeros");
    }
    if (styles.contains("bad")) {
      drawKeyEntry("bad", NON_FINITE);
    }
    html.close();
  }

  private void drawKeyEntry(String style, String... labelLines) {
    html.open("span").addElement("i", "", "class", style);
    Arrays.stream(labelLines).forEach(line -> html.addElement("span", line));
    html.close();
  }

  private void drawGrid(Grid grid) {
    int columnCount = grid.columnLabels().size();
    int labelStride = (columnCount + MAX_LABELS - 1) / MAX_LABELS;
    int cellWidth = Math.max(6, Math.min(30, 768 / columnCount));
    html.open("figure", "class", "scroll")
        .addElement("figcaption", Formatting.abbreviateMiddle(grid.name(), 80));
    html.open("table", "class", "heat", "style", "--cell:" + cellWidth + "px");
    html.open("tr").addElement("th", "");
    for (int column = 0; column < columnCount; column += labelStride) {
      String span = Integer.toString(Math.min(labelStride, columnCount - column));
      html.addElement("th", grid.columnLabels().get(column), "class", "layer", "colspan", span);
    }
    html.close();
    for (int row = 0; row < grid.rowLabels().size(); row++) {
      html.open("tr").addElement("th", Formatting.abbreviateMiddle(grid.rowLabels().get(row), 60));
      for (int column = 0; column < columnCount; column++) {
        drawCell(grid.cells()[row][column], grid.columnLabels().get(column));
      }
      html.close();
    }
    html.close().close();
  }

  private void drawCell(@Nullable HeatCell cell, String columnLabel) {
    if (cell == null) {
      html.addElement("td", "");
      return;
    }
    String value =
        cell.hasNonFinite()
            ? NON_FINITE
            : Double.isInfinite(cell.getValue())
                ? ZERO_BASE
                : Formatting.formatNumber(cell.getValue());
    String tooltip = columnLabel.isEmpty() ? value : columnLabel + ": " + value;
    if (hasControls) {
      String rows =
          cell.getRowIndices().stream().map(String::valueOf).collect(Collectors.joining(","));
      html.addElement("td", "", "class", getStyle(cell), "title", tooltip, "data-rows", rows);
    } else {
      html.addElement("td", "", "class", getStyle(cell), "title", tooltip);
    }
  }

  private String getStyle(HeatCell cell) {
    double value = cell.getValue();
    if (Double.isInfinite(value)) {
      return cell.hasNonFinite() ? "bad" : "unbounded";
    }
    return value > 0 ? "s" + scale.getShade(value) : "zero";
  }
}
