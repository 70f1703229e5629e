package io.tensorckpt.report;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;

/**
 * What an audit or a diff found, ready to be shown on a terminal or as a page.
 *
 * @param summaries the verdicts; empty for a report on findings or relatives
 * @param findings those that the verdict rests on
 */
public record Report(
    String title,
    Outcome outcome,
    List<String> summary,
    List<Section> sections,
    List<Summary> summaries,
    List<Finding> findings) {
  public Report {
    sections = sections.stream().filter(section -> !section.isEmpty()).toList();
  }

  /** The summary and the tables, without the charts. */
  public String text() {
    List<String> lines = new ArrayList<>(List.of(Formatting.escapeControlCharacters(title)));
    summary.forEach(line -> lines.add(Formatting.escapeControlCharacters(line)));
    for (Section section : sections) {
      Section printed = section instanceof Section.TensorTable tensors ? tensors.text() : section;
      if (printed instanceof Section.Table table && !table.isEmpty()) {
        ColumnWidths widths = new ColumnWidths(table.headings());
        table.rows().forEach(widths::measureRow);
        lines.addAll(List.of("", table.title(), widths.formatHeader()));
        table.rows().forEach(row -> lines.add(widths.formatRow(row)));
        if (table.omittedCount() > 0) {
          lines.add("  and " + Formatting.formatCount(table.omittedCount()) + " more");
        }
        if (!table.note().isEmpty()) {
          lines.add("  " + table.note());
        }
      }
    }
    return String.join("\n", lines) + "\n";
  }

  /** One element with its own styles and no script, to be put in a notebook or a page. */
  public String html() {
    return HtmlReport.renderBody(this, false);
  }

  /** A whole HTML document that needs no other file, with tables to sort and filter. */
  public String page() {
    return HtmlReport.renderPage(this);
  }
}
