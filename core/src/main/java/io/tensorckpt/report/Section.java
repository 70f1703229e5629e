package io.tensorckpt.report;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A part of a report. */
public sealed interface Section {
  String title();

  boolean isEmpty();

  @SafeVarargs
  static List<Section> concatenate(List<Section>... parts) {
    List<Section> sections = new ArrayList<>();
    for (List<Section> part : parts) {
      sections.addAll(part);
    }
    return sections;
  }

  record Heading(String name, boolean numeric) {}

  /**
   * @param omittedCount the number of rows that are not shown
   * @param hiddenRows the first of the omitted rows, which only a page contains
   * @param note a line under the rows, such as what to do about them; empty for none
   */
  record Table(
      String title,
      List<Heading> headings,
      List<List<String>> rows,
      long omittedCount,
      List<List<String>> hiddenRows,
      String note)
      implements Section {
    static Table of(
        String title, List<Heading> headings, List<List<String>> kept, int shown, long count) {
      int first = Math.min(shown, kept.size());
      return new Table(
          title,
          headings,
          kept.subList(0, first),
          count - first,
          kept.subList(first, kept.size()),
          "");
    }

    Table withNote(String newNote) {
      return new Table(title, headings, rows, omittedCount, hiddenRows, newNote);
    }

    @Override
    public boolean isEmpty() {
      return rows.isEmpty();
    }
  }

  /**
   * The table that lists the tensors of a heat map's cell.
   *
   * @param text its form on a terminal
   * @param page its form in HTML, which also has the tensors that are not worth a line of text
   */
  record TensorTable(Table text, Table page) implements Section {
    @Override
    public String title() {
      return page.title();
    }

    @Override
    public boolean isEmpty() {
      return page.isEmpty();
    }
  }

  /**
   * @param cells by row and column; null where there is no tensor
   */
  record Grid(
      String name,
      List<String> rowLabels,
      List<String> columnLabels,
      @Nullable HeatCell[][] cells) {}

  /**
   * The grids of one model, which share a color scale.
   *
   * @param name empty if the report has only one model
   * @param note what the grids omit; empty for nothing
   */
  record Panel(String name, List<Grid> grids, String note) {
    Stream<HeatCell> streamCells() {
      return grids.stream()
          .flatMap(grid -> Arrays.stream(grid.cells))
          .flatMap(Arrays::stream)
          .filter(Objects::nonNull);
    }

    boolean hasNonFinite() {
      return streamCells().anyMatch(HeatCell::hasNonFinite);
    }

    /** Returns the number of cells, including empty ones. */
    long countCells() {
      return grids.stream()
          .mapToLong(it -> (long) it.rowLabels.size() * it.columnLabels.size())
          .sum();
    }
  }

  record HeatMap(String title, String caption, List<Panel> panels) implements Section {
    @Override
    public boolean isEmpty() {
      return panels.isEmpty();
    }
  }

  /** Values in order along an axis, each with its label. */
  record Series(String name, List<String> labels, double[] values) {}

  /** Points with ascending {@code x}. In {@code y}, NaN is a gap and Inf a non-finite value. */
  record Line(String name, double[] x, double[] y) {}

  record LineChart(String name, List<Line> lines) {
    public LineChart {
      lines =
          lines.stream().filter(line -> !Arrays.stream(line.y).allMatch(Double::isNaN)).toList();
    }
  }

  /**
   * @param isLogarithmic whether both axes are
   */
  record LineCharts(
      String title, String caption, String xLabel, boolean isLogarithmic, List<LineChart> charts)
      implements Section {
    public LineCharts {
      charts =
          charts.stream()
              .filter(chart -> chart.lines.stream().anyMatch(line -> line.x.length > 1))
              .toList();
    }

    @Override
    public boolean isEmpty() {
      return charts.isEmpty();
    }
  }

  /** A labeled bar for each value of {@code series}, whose name is the caption. */
  record BarList(String title, Series series) implements Section {
    @Override
    public boolean isEmpty() {
      return series.values.length < 2;
    }
  }

  /** Histograms. */
  record BarCharts(String title, List<Series> series) implements Section {
    public BarCharts {
      series = series.stream().filter(each -> each.values.length > 1).toList();
    }

    @Override
    public boolean isEmpty() {
      return series.isEmpty();
    }
  }
}
