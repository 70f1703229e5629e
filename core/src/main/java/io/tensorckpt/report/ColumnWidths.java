package io.tensorckpt.report;

import io.tensorckpt.report.Section.Heading;
import io.tensorckpt.util.Formatting;
import java.util.List;

/** Aligns the columns of a plain-text table. Measure every row first, and then format each. */
final class ColumnWidths {
  /** A longer cell widens only its own row. */
  private static final int MAX_WIDTH = 124;

  private final List<Heading> headings;
  private final int[] widths;

  ColumnWidths(List<Heading> headings) {
    this.headings = headings;
    this.widths = headings.stream().mapToInt(heading -> heading.name().length()).toArray();
  }

  void measureRow(List<String> cells) {
    for (int i = 0; i < widths.length; i++) {
      widths[i] =
          Math.max(
              widths[i],
              Math.min(
                  MAX_WIDTH, getDisplayWidth(Formatting.escapeControlCharacters(cells.get(i)))));
    }
  }

  String formatHeader() {
    return formatRow(headings.stream().map(Heading::name).toList());
  }

  String formatRow(List<String> cells) {
    StringBuilder line = new StringBuilder();
    for (int i = 0; i < widths.length; i++) {
      String cell = Formatting.escapeControlCharacters(cells.get(i));
      String padding = " ".repeat(Math.max(0, widths[i] - getDisplayWidth(cell)));
      line.append("  ").append(headings.get(i).numeric() ? padding + cell : cell + padding);
    }
    return line.toString().stripTrailing();
  }

  private static int getDisplayWidth(String text) {
    return text.codePoints().map(c -> Character.isIdeographic(c) ? 2 : 1).sum();
  }
}
