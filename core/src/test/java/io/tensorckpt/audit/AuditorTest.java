package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.report.Report;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.FindingsView;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Every interface gets the same findings. */
class AuditorTest {
  @TempDir Path directory;

  private List<String> findWithView(String... options) {
    return Rows.of(directory, options).stream()
        .map(FindingsView::parseRow)
        .map(Finding::toString)
        .toList();
  }

  private List<String> findWithCommand(String... options) {
    return toStrings(Rows.createReport(directory, options));
  }

  private static List<String> toStrings(Report report) {
    return report.findings().stream().map(Finding::toString).toList();
  }

  @Test
  void axisAndRowsGiveTheFindingsOfTheView() throws IOException {
    new SafetensorsBuilder()
        .withTensor("model.embed_tokens.weight", DType.FLOAT32, Shape.of(3, 2), 1, 2, 0, 0, 3, 4)
        .withTensor("model.layers.0.up.weight", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, Double.NaN)
        .save(directory.resolve("model.safetensors"));
    Files.writeString(directory.resolve("config.json"), "{\"vocab_size\": 4}");

    List<String> expected = findWithView("view=findings");
    assertThat(expected)
        .hasSize(3)
        .anyMatch(it -> it.contains("config_mismatch"))
        .anyMatch(it -> it.contains("dead_rows"));
    assertThat(findWithCommand("view=stats")).isEqualTo(expected);
    assertThat(findWithCommand("view=stats", "axis=0")).isEqualTo(expected);
    assertThat(toStrings(Rows.createReportFromRows(directory, "view=stats"))).isEqualTo(expected);
  }

  @Test
  void runReportsRemovedTensorsForAnyTaskCount() throws IOException {
    for (int step = 1; step <= 4; step++) {
      double value = step < 4 ? 0.01 * step : 0.5;
      SafetensorsBuilder weights =
          new SafetensorsBuilder()
              .withTensor("a", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4 + value)
              .withTensor("b", 1, 2 + value);
      (step < 3 ? weights.withTensor("c", 1, 2) : weights)
          .save(directory.resolve("step-" + step + "/model.safetensors"));
    }

    List<String> expected = findWithView("view=findings", "consecutive=true");
    assertThat(expected).hasSize(2);
    assertThat(expected.get(1)).contains("step=4", "jump");
    assertThat(expected.get(0)).contains("step=3", "tensors_removed", "name=c");
    assertThat(findWithView("view=findings", "consecutive=true", "maxPartitionBytes=0"))
        .isEqualTo(expected);
    assertThat(findWithCommand("view=diff", "consecutive=true")).isEqualTo(expected);
    assertThat(findWithCommand("view=diff", "consecutive=true", "axis=0")).isEqualTo(expected);
    assertThat(toStrings(Rows.createReportFromRows(directory, "view=diff", "consecutive=true")))
        .isEqualTo(expected);
  }

  @Test
  void reportOnSummaryRowsKeepsVerdicts() {
    Path run = Path.of("../samples/run");
    Report report = Rows.createReportFromRows(run, "view=summary");
    assertThat(report.summaries()).hasSize(5).isEqualTo(Rows.audit(run).summaries());
    assertThat(report.outcome()).isEqualTo(Outcome.FAILED);
  }

  @Test
  void reportFromRowsEqualsReportFromRecords() {
    Path samples = Path.of("../samples");
    String base = "base=" + samples.resolve("base");
    for (String[] options :
        new String[][] {
          {"view=stats", "histogram=4", "quantiles=0.5"},
          {"view=diff", base, "singularValues=1", "pathGlobFilter=adapter*"},
          {"view=relatives"}
        }) {
      assertThat(Rows.createReportFromRows(samples, options).page())
          .isEqualTo(Rows.createReport(samples, options).page());
    }
  }
}
