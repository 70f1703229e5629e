package io.tensorckpt.report;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.report.Section.HeatMap;
import io.tensorckpt.report.Section.Table;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Objects;
import org.apache.commons.codec.digest.DigestUtils;

/** A report as HTML, in light and dark. */
final class HtmlReport {
  private static final String PAGE =
      """
      <!DOCTYPE html>
      <html lang="en"><head><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-%s'">
      <meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
      <title>%s</title></head><body style="margin:0">
      %s
      <script type="module">%s</script></body></html>
      """;

  private HtmlReport() {}

  static String renderPage(Report report) {
    // The policy names the script by its hash, so no other can run.
    String script = readResource("report.js");
    return Formatting.format(
        PAGE,
        Base64.getEncoder().encodeToString(DigestUtils.sha256(script)),
        Markup.escape(report.title()),
        renderBody(report, true),
        script);
  }

  static String renderBody(Report report, boolean hasControls) {
    // The other two classes keep a notebook from typesetting a name with dollar signs in it.
    Markup html = new Markup().open("div", "class", "tensorckpt tex2jax_ignore mathjax_ignore");
    html.addStylesheet(readResource("report.css")).addElement("h1", report.title());
    html.open("div", "class", report.outcome() == Outcome.PASSED ? "summary" : "summary findings");
    report.summary().forEach(line -> html.addElement("p", line));
    html.close();
    for (Section section : report.sections()) {
      html.addElement("h2", section.title());
      if (section instanceof Table table) {
        renderTableSection(html, table, "table", hasControls);
      } else if (section instanceof Section.TensorTable tensors) {
        renderTableSection(html, tensors.page(), "table tensors", hasControls);
      } else if (section instanceof HeatMap map) {
        HeatMapDrawing.draw(html, map, hasControls);
      } else if (section instanceof Section.LineCharts charts) {
        new LineChartDrawing(charts).draw(html);
      } else if (section instanceof Section.BarList list) {
        BarChartDrawing.drawList(html, list);
      } else if (section instanceof Section.BarCharts charts) {
        html.open("div", "class", "figures");
        charts.series().forEach(series -> BarChartDrawing.drawHistogram(html, series));
        html.close();
      }
    }
    return html.close().toString();
  }

  private static void renderTableSection(
      Markup html, Table table, String style, boolean hasControls) {
    if (!table.note().isEmpty()) {
      html.addElement("p", table.note(), "class", "note");
    }
    long leftOutCount = table.omittedCount() - table.hiddenRows().size();
    html.open("section", "class", style, "data-left-out", Long.toString(leftOutCount));
    renderTable(html, table);
    if (hasControls) {
      html.open("div", "class", "more", "hidden", "").addLines(table.hiddenRows()).close();
    }
    html.close();
  }

  private static void renderTable(Markup html, Table table) {
    List<String> styles =
        table.headings().stream()
            .map(h ->
                h.numeric()
                    ? "number"
                    : h.name().matches("error|message|problem|members") ? "prose" : "")
            .toList();
    html.open("div", "class", "scroll").open("table", "class", "rows").open("tr");
    for (int i = 0; i < styles.size(); i++) {
      html.addElement("th", table.headings().get(i).name(), "class", styles.get(i));
    }
    html.close();
    for (List<String> row : table.rows()) {
      html.open("tr");
      for (int i = 0; i < styles.size(); i++) {
        html.addElement("td", row.get(i), "class", styles.get(i));
      }
      html.close();
    }
    html.close().close();
    if (table.omittedCount() > 0) {
      html.addElement(
          "p",
          "and " + Formatting.formatCount(table.omittedCount()) + " more",
          "class",
          "quiet omitted");
    }
  }

  private static String readResource(String name) {
    try (InputStream in = HtmlReport.class.getResourceAsStream(name)) {
      return new String(Objects.requireNonNull(in).readAllBytes(), StandardCharsets.UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
