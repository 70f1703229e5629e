package io.tensorckpt.report;

import io.tensorckpt.util.Formatting;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Collectors;

/** Builds HTML in which every text and attribute value is escaped. */
final class Markup {
  private final StringBuilder html = new StringBuilder();
  private final Deque<String> open = new ArrayDeque<>();

  /** Attributes come as name, value, name, value. */
  Markup open(String tag, String... attributes) {
    html.append('<').append(tag);
    for (int i = 0; i < attributes.length; i += 2) {
      html.append(' ')
          .append(attributes[i])
          .append("=\"")
          .append(escape(attributes[i + 1]))
          .append('"');
    }
    html.append('>');
    open.push(tag);
    return this;
  }

  Markup close() {
    html.append("</").append(open.pop()).append('>');
    return this;
  }

  Markup addElement(String tag, String text, String... attributes) {
    open(tag, attributes);
    html.append(escape(text));
    return close();
  }

  /** A line for each row, with tabs between its cells. Escaping leaves neither in a cell. */
  Markup addLines(List<List<String>> rows) {
    for (int i = 0; i < rows.size(); i++) {
      html.append(i > 0 ? "\n" : "")
          .append(rows.get(i).stream().map(Markup::escape).collect(Collectors.joining("\t")));
    }
    return this;
  }

  Markup addStylesheet(String css) {
    html.append("<style>").append(css).append("</style>");
    return this;
  }

  static String escape(String text) {
    return Formatting.escapeControlCharacters(text)
        .replace("&", "&amp;")
        .replace("<", "&lt;")
        .replace(">", "&gt;")
        .replace("\"", "&quot;");
  }

  @Override
  public String toString() {
    return html.toString();
  }
}
