package io.tensorckpt.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.option.Defaults;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.MathContext;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Compares the rows of every view, and the command's output, with the files in {@code snapshots/}.
 * After an intended change, run it with {@code -Dsnapshots.update=true} and review the diff.
 */
class SnapshotTest {
  private static final Path SAMPLES = Path.of("../samples").toAbsolutePath().normalize();
  private static final Pattern LONG_DECIMAL = Pattern.compile("\\d+\\.\\d{7,}(E-?\\d+)?");
  private static final Engine ENGINE =
      new Engine(
          new ThreadExecutor(new FileAccess(new Configuration(false)), 2, ProgressListener.NONE),
          Defaults.WITHOUT_SPARK);

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          tensors     | @convnet | view=tensors
          chunks      | @convnet | view=chunks chunkBytes=512 renumber=true
          stats       | @run/checkpoint-500 | view=stats dequantize=true onError=row
          stats-extra | @convnet | view=stats sha256=true quantiles=0.5 histogram=4 singularValues=2 sketch=4
          stats-axis  | @convnet | view=stats axis=1
          diff        | @tuned   | view=diff base=@base singularValues=1
          diff-axis   | @adapter | view=diff base=@base axis=0 include=0.self_attn.q base.include=0.self_attn.q
          diff-run    | @run     | view=diff consecutive=true onError=row include=layers.2
          files       | @        | view=files pathGlobFilter=*.safetensors
          metadata    | @        | view=metadata
          tree        | @convnet | view=tree
          checkpoints | @        | view=checkpoints
          relatives   | @        | view=relatives top=2
          findings    | @run     | view=findings consecutive=true
          """)
  void viewMatchesSnapshot(String name, String path, String options) throws IOException {
    Map<String, String> optionsByKey =
        Stream.of(resolveSamples(options))
            .map(option -> option.split("=", 2))
            .collect(Collectors.toMap(parts -> parts[0], parts -> parts[1]));
    PlannedQuery<?> rows =
        ENGINE.query(List.of(resolveSamples(path)), optionsByKey, it -> !it.equals("modified"));
    StringBuilder table = new StringBuilder(String.join("\t", rows.columns()) + "\n");
    rows.forEach(row ->
        table.append(
            rows.columns().stream()
                .map(row::get)
                .map(cell -> cell instanceof byte[] data ? Arrays.hashCode(data) : cell)
                .map(String::valueOf)
                .collect(Collectors.joining("\t", "", "\n"))));
    assertMatchesSnapshot("view-" + name, table.toString());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          ls               | 0 | ls @convnet
          ls-metadata      | 0 | ls --view metadata @base @tuned
          ls-json          | 0 | ls --json @convnet
          audit            | 1 | audit @run --histogram 8 --top 3
          audit-json       | 0 | audit --json @convnet
          audit-findings   | 1 | audit --json --findings @run/checkpoint-400
          diff             | 1 | diff @base @tuned @adapter @convnet
          diff-json        | 1 | diff --json @base @tuned --include layers.3 --base-include layers.3
          run              | 1 | diff --consecutive @run
          run-findings     | 1 | diff --consecutive --json --findings @run --include layers.2
          watch            | 1 | watch --once --patience 0 @run --include layers.2
          relatives        | 0 | relatives @base @tuned @convnet
          relatives-json   | 0 | relatives --json @base @tuned @convnet
          """)
  void commandMatchesSnapshot(String name, int exitStatus, String arguments) throws IOException {
    assertMatchesSnapshot(
        "command-" + name,
        Commands.runExpecting(exitStatus, (Object[]) resolveSamples(arguments)).out());
  }

  /** Splits {@code words} at spaces, and replaces {@code @} by the directory of the samples. */
  private static String[] resolveSamples(String words) {
    return Stream.of(words.split(" ", -1))
        .map(word -> word.replace("@", SAMPLES + "/"))
        .toArray(String[]::new);
  }

  private static void assertMatchesSnapshot(String name, String output) throws IOException {
    // The last digits of a sum depend on the CPU's vector width.
    String actual =
        LONG_DECIMAL
            .matcher(output.replace(SAMPLES.toString(), "/samples"))
            .replaceAll(number ->
                Double.toString(
                    new BigDecimal(number.group()).round(new MathContext(5)).doubleValue()));
    Path snapshot = Path.of("src/test/resources/snapshots", name + ".txt");
    if (Boolean.getBoolean("snapshots.update")) {
      Files.writeString(snapshot, actual);
    }
    assertThat(actual).isEqualTo(Files.readString(snapshot));
  }
}
