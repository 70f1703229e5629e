package io.tensorckpt.cli;

import static io.tensorckpt.cli.Commands.runExpecting;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TableFileTest {
  @TempDir Path directory;

  @Test
  void commandsTakePathsAndPairsFromJsonLines() throws IOException {
    Path table =
        Files.writeString(
            directory.resolve("lineage.jsonl"),
            """
            {"base": "../samples/base", "path": "../samples/base"}
            {"base": "../samples/base", "path": "../samples/adapter", "team": "a"}
            """);
    assertThat(
            runExpecting(1, "diff", "--json", "--summary", "--pairs-table", table).parseJsonLines())
        .extracting(row -> row.get("verdict").text())
        .containsExactly("fine_tuned", "identical");
    assertThat(
            runExpecting(0, "audit", "--json", "--summary", "--paths-table", table)
                .parseJsonLines())
        .hasSize(2);
    assertThat(runExpecting(2, "ls", "--paths-table", table, "other").err())
        .contains("cannot go with the paths [other]");
  }

  @Test
  void rowWithoutBaseIsAnError() throws IOException {
    Path table = Files.writeString(directory.resolve("lineage.jsonl"), "{\"path\": \"root\"}");
    assertThat(runExpecting(2, "diff", "--pairs-table", table).err())
        .contains("lineage.jsonl", "column base");
  }
}
