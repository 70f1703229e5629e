package io.tensorckpt.report;

import io.tensorckpt.audit.NamePatterns;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.diff.Match;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Shows how a diff paired tensors under different names, and which tensors one side ties. */
final class NameMapping {
  private record Mapping(String patterns, boolean isTied) {}

  private final Map<Mapping, Long> countsByMapping = new HashMap<>();

  void add(TensorDiff diff) {
    TensorMetadata loaded = diff.getTensor();
    TensorMetadata base = diff.getBaseTensor();
    if (loaded == null || base == null || diff.rule().isEmpty()) {
      return;
    }
    // A tied tensor keeps its name, and an export's tensor shows the name in its file.
    boolean isTied = Match.isTiedRule(diff.rule());
    String patterns =
        isTied
            ? NamePatterns.toPattern(loaded.name())
            : NamePatterns.toPattern(loaded.storedName())
                + " -> "
                + NamePatterns.toPattern(base.storedName());
    countsByMapping.merge(new Mapping(patterns, isTied), 1L, Long::sum);
  }

  Section createMappingTable(TableSize size) {
    return createTable("Name mapping", "name -> base_name", false, size);
  }

  Section createTiedTable(TableSize size) {
    return createTable("Stored by one side, and tied in the other", "name", true, size);
  }

  private Section createTable(String title, String heading, boolean listsTied, TableSize size) {
    TopK<Mapping> rows =
        new TopK<>(
            size,
            TopK.<Mapping>descendingBy(this::getCount)
                .thenComparing(Mapping::patterns, NaturalOrder::compare));
    countsByMapping.keySet().stream()
        .filter(mapping -> mapping.isTied == listsTied)
        .forEach(rows::add);
    return rows.toTable(
        title,
        List.of(
            TableColumn.ofMessage(heading, Mapping::patterns),
            TableColumn.ofNumber("tensors", this::getCount)));
  }

  private long getCount(Mapping mapping) {
    return countsByMapping.getOrDefault(mapping, 0L);
  }
}
