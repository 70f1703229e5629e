package io.tensorckpt.report;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.similarity.Relative;
import io.tensorckpt.similarity.Similarity;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Groups models into families, the connected components of their relations, and reports them. */
public final class RelativesSummary {
  private static final int MAX_DRAWN_MODELS = 40;

  private final TableSize tableSize;
  private final CheckpointNames checkpoints = new CheckpointNames();
  private final TopK<Relative> errors;
  private final TopK<Similarity> nearest;

  /** A union-find forest of the models. */
  private final Map<String, String> parents = new HashMap<>();

  private final List<Similarity> relations = new ArrayList<>();
  private long duplicateCount;

  public RelativesSummary(TableSize tableSize) {
    this.tableSize = tableSize;
    errors =
        new TopK<>(tableSize, Comparator.comparing(Relative::checkpoint, NaturalOrder::compare));
    nearest =
        new TopK<>(
            tableSize.withMinimum(MAX_DRAWN_MODELS),
            Comparator.comparing(Similarity::checkpoint, NaturalOrder::compare));
  }

  public void add(Relative relative) {
    checkpoints.add(relative.checkpoint());
    Similarity similarity = relative.similarity();
    if (similarity == null) {
      errors.add(relative);
      return;
    }
    checkpoints.add(similarity.relative());
    String root = findRoot(relative.checkpoint());
    if (relative.rank() == 1 && similarity.relation() != Similarity.Relation.UNRELATED) {
      nearest.add(similarity);
      duplicateCount += similarity.relation() == Similarity.Relation.IDENTICAL ? 1 : 0;
    }
    if (similarity.relation() != Similarity.Relation.UNRELATED) {
      relations.add(similarity);
      parents.put(root, findRoot(similarity.relative()));
    }
  }

  private String findRoot(String checkpoint) {
    String root = checkpoint;
    for (String parent = parents.computeIfAbsent(root, it -> it);
        !parent.equals(root);
        parent = parents.getOrDefault(root, root)) {
      parents.put(root, parents.getOrDefault(parent, parent));
      root = parent;
    }
    return root;
  }

  public Report createReport() {
    List<List<String>> components =
        List.copyOf(parents.keySet()).stream()
            .sorted(NaturalOrder::compare)
            .collect(Collectors.groupingBy(this::findRoot))
            .values()
            .stream()
            .sorted(
                Comparator.comparingInt((List<String> family) -> -family.size())
                    .thenComparing(family -> family.get(0), NaturalOrder::compare))
            .toList();
    List<List<String>> families = components.stream().filter(it -> it.size() > 1).toList();
    String headline =
        parents.isEmpty()
            ? "There were not two models to compare."
            : Formatting.format(
                "%s: %s with relatives, in %s; %s with an identical one.",
                Formatting.formatCount(parents.size(), "model"),
                Formatting.formatCount(families.stream().mapToLong(List::size).sum()),
                Formatting.formatCount(families.size())
                    + (families.size() == 1 ? " family" : " families"),
                Formatting.formatCount(duplicateCount));
    return new Report(
        "Relatives in " + checkpoints.getTitle(),
        parents.isEmpty()
            ? Outcome.NOTHING_READ
            : errors.getCount() > 0 ? Outcome.FAILED : Outcome.PASSED,
        List.of(
            headline
                + (errors.getCount() == 0
                    ? ""
                    : " "
                        + Formatting.formatCount(errors.getCount(), "error")
                        + ": not everything could be read."),
            "The distances are estimates from sketches. They do not show which model came first."),
        List.of(
            errors.toErrorTable(relative -> "", Relative::error),
            Section.Table.of(
                "Families",
                List.of(new Section.Heading("models", true), new Section.Heading("members", false)),
                families.stream().limit(tableSize.retainedCount()).map(this::formatFamily).toList(),
                tableSize.shownCount(),
                families.size()),
            createUnrelatedTable(components),
            new Section.HeatMap(
                "Distances within each family",
                "Relative L2 distance from each row's model to its nearest relatives, which are numbered as the rows are."
                    + (families.size() > tableSize.shownCount()
                        ? Formatting.format(
                            " Only %,d of %,d families are drawn.",
                            tableSize.shownCount(), families.size())
                        : ""),
                families.stream().limit(tableSize.shownCount()).map(this::createPanel).toList()),
            nearest.toTable(
                "Nearest relative",
                List.of(
                    checkpoints.createColumn(Similarity::checkpoint),
                    TableColumn.ofText("relative", it -> checkpoints.getLabel(it.relative())),
                    TableColumn.ofText("relation", Similarity::relation),
                    TableColumn.ofNumber("rel_l2", Similarity::relativeL2),
                    TableColumn.ofNumber("shared", Similarity::pairedFraction)))),
        List.of(),
        List.of());
  }

  private Section createUnrelatedTable(List<List<String>> components) {
    TopK<String> models =
        new TopK<>(tableSize.withMinimum(MAX_DRAWN_MODELS), NaturalOrder::compare);
    components.stream().filter(it -> it.size() == 1).forEach(it -> models.add(it.get(0)));
    return models.toTable(
        "Models without relatives",
        List.of(TableColumn.ofText("checkpoint", checkpoints::getLabel)));
  }

  private List<String> formatFamily(List<String> family) {
    List<String> labels =
        family.stream().limit(MAX_DRAWN_MODELS).map(checkpoints::getLabel).toList();
    return List.of(
        Formatting.formatCount(family.size()),
        Formatting.abbreviateMiddle(String.join(", ", labels), 400));
  }

  private Section.Panel createPanel(List<String> family) {
    List<String> members = family.stream().limit(MAX_DRAWN_MODELS).toList();
    HeatCell[][] distances = new HeatCell[members.size()][members.size()];
    for (Similarity similarity : relations) {
      int row = members.indexOf(similarity.checkpoint());
      int column = row < 0 ? -1 : members.indexOf(similarity.relative());
      if (column >= 0 && similarity.relativeL2() != null) {
        distances[row][column] = HeatCell.of(similarity.relativeL2());
      }
    }
    List<String> numbers =
        IntStream.rangeClosed(1, members.size()).mapToObj(Integer::toString).toList();
    Section.Grid grid =
        new Section.Grid(
            Formatting.formatCount(family.size(), "model"),
            IntStream.range(0, members.size())
                .mapToObj(i -> numbers.get(i) + ": " + checkpoints.getLabel(members.get(i)))
                .toList(),
            numbers,
            distances);
    return new Section.Panel(
        "Family of " + checkpoints.getLabel(members.get(0)),
        List.of(grid),
        members.size() < family.size()
            ? "Only the first " + members.size() + " models are drawn."
            : "");
  }
}
