package io.tensorckpt.engine;

import static io.tensorckpt.write.SampleModels.loadWeight;
import static io.tensorckpt.write.SampleModels.readSidecars;
import static io.tensorckpt.write.SampleModels.saveAdapter;
import static io.tensorckpt.write.SampleModels.saveBase;
import static io.tensorckpt.write.SampleModels.saveQuantized;
import static io.tensorckpt.write.SampleModels.writeSidecars;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.write.Conversion;
import io.tensorckpt.write.FaultInjector;
import io.tensorckpt.write.FaultInjector.Operation;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.WriteOptions;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;
import java.util.function.UnaryOperator;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A conversion that returns has written the right weights beside the right sidecars. */
class ConversionSafetyTest {
  private static final long ONE_FILE = 1 << 20;

  @TempDir Path root;

  @ParameterizedTest
  @CsvSource({
    "dequantize, 1000000, 1000000, 2",
    "dequantize, 1, 1, 2",
    "cast, 1000000, 1, 1",
    "cast, 1, 1000000, 1",
    "adapter, 1000000, 1000000, 2",
    "adapter, 1, 1, 2",
    "plus, 1000000, 1000000, 3",
    "plus, 1, 1, 3",
    "transpose, 1000000, 1000000, 1",
    "transpose, 1, 1, 1",
    "remap, 1, 1, 1"
  })
  void rerunAfterCrashAtAnyStepGivesCompleteModel(
      String change, long oldShardBytes, long newShardBytes, double firstValue) throws IOException {
    Path original =
        change.equals("dequantize")
            ? saveQuantized(root.resolve("in"))
            : saveBase(root.resolve("in"), 1);
    String option =
        switch (change) {
          case "dequantize" -> "dequantize=true";
          case "transpose" -> "transpose=layer";
          case "remap" -> "remap=^(.*norm) => final_$1";
          case "cast" -> "cast=float16";
          case "adapter" -> "adapter=" + saveAdapter(root.resolve("adapter"));
          default -> "plus=" + saveBase(root.resolve("other"), 5);
        };
    Path expected = root.resolve("expected");
    convert(original, expected, newShardBytes, UnaryOperator.identity(), option);
    assertThat(loadWeight(expected)).startsWith(firstValue);
    convert(original, original, oldShardBytes, UnaryOperator.identity());

    int step = 0;
    for (boolean crashed = true; crashed; step++) {
      Path model = root.resolve("step-" + step);
      FileUtils.copyDirectory(original.toFile(), model.toFile());
      FaultInjector injector = FaultInjector.crashAfter(step);
      crashed =
          FaultInjector.runUntilCrash(() -> convert(model, model, newShardBytes, injector, option));
      convert(model, model, newShardBytes, UnaryOperator.identity(), option);

      ExpectedValues.assertLoads(
          model, ExpectedValues.formatLines(TestCheckpoints.loadTensors(expected)));
      assertThat(readSidecars(model)).as("step %d", step).isEqualTo(readSidecars(expected));
    }
    assertThat(step).isGreaterThan(5);
  }

  @Test
  void rerunInPlaceRemovesAndRenumbersLayersOnce() throws IOException {
    Path model =
        SafetensorsBuilder.ofNames("h.0.w", "h.1.w", "h.2.w", "h.3.w")
            .save(root.resolve("model.safetensors"))
            .getParent();
    convert(model, model, "exclude=h.0", "renumber=true");
    assertThat(convert(model, model, "exclude=h.0", "renumber=true").alreadyTransformed())
        .hasSize(1);
    assertThat(TestCheckpoints.loadTensors(model)).containsOnlyKeys("h.0.w", "h.1.w", "h.2.w");
    convert(model, model, "exclude=h.1", "renumber=true");
    assertThat(TestCheckpoints.loadTensors(model)).containsOnlyKeys("h.0.w", "h.1.w");
  }

  @Test
  void rerunOfTreeMergesEachModelOnce() throws IOException {
    Path tree = root.resolve("tree");
    saveBase(tree.resolve("a"), 1);
    saveBase(tree.resolve("b"), 1);
    String option = "adapter=" + saveAdapter(root.resolve("adapter"));
    FaultInjector injector = crashBefore(Operation.PUBLISH, "b/model.safetensors");
    assertThat(FaultInjector.runUntilCrash(() -> convert(tree, tree, ONE_FILE, injector, option)))
        .isTrue();

    assertThat(convert(tree, tree, option).alreadyTransformed())
        .singleElement()
        .asString()
        .contains("/a/");
    assertThat(loadWeight(tree.resolve("a"))).containsExactly(2, 3, 4, 5);
    assertThat(loadWeight(tree.resolve("b"))).containsExactly(2, 3, 4, 5);
  }

  @Test
  void changedAdapterIsMergedAndSameAdapterWithOtherOptionsIsRejected() throws IOException {
    Path model = saveBase(root.resolve("model"), 1);
    Path adapter = saveAdapter(root.resolve("adapter"));
    convert(model, model, "adapter=" + adapter);
    assertThatThrownBy(() -> convert(model, model, "adapter=" + adapter, "cast=float16"))
        .hasMessageContaining("already applied");

    Files.writeString(
        adapter.resolve("adapter_config.json"),
        "{\"peft_type\": \"LORA\", \"r\": 1, \"lora_alpha\": 10}");
    convert(model, model, "adapter=" + adapter);
    assertThat(loadWeight(model)).containsExactly(12, 13, 14, 15);
  }

  @Test
  void modelWithUnpublishedSidecarsIsRejectedAsSource() throws IOException {
    Path model = saveQuantized(root.resolve("model"));
    FaultInjector injector = crashBefore(Operation.PUBLISH, "/config.json");
    FaultInjector.runUntilCrash(() -> convert(model, model, ONE_FILE, injector, "dequantize=true"));
    assertThatThrownBy(() -> convert(model, root.resolve("out")))
        .hasMessageContaining("interrupted");
  }

  @Test
  void storedJournalAndStampOfVersion1AreHonored() throws IOException {
    FileUtils.copyDirectory(
        TestCheckpoints.FIXTURES.resolve("stored/interrupted-1").toFile(), root.toFile());
    for (String name : List.of("adapter_config.json", "adapter_model.safetensors")) {
      Files.setLastModifiedTime(root.resolve("adapter").resolve(name), FileTime.fromMillis(0));
    }
    Path model = root.resolve("model");
    convert(model, model, "adapter=" + root.resolve("adapter"));
    assertThat(loadWeight(model)).containsExactly(2, 3, 4, 5);
    assertThat(readSidecars(model))
        .containsOnlyKeys("config.json", "vocab.json", "tokenizer_config.json");
  }

  @Test
  void journalCannotNameFilesOutsideTheOutput() throws IOException {
    FileUtils.copyDirectory(
        TestCheckpoints.FIXTURES.resolve("stored/interrupted-1").toFile(), root.toFile());
    Path model = root.resolve("model");
    String name =
        readSidecars(model).keySet().stream()
            .filter(path -> path.endsWith("sidecars.json"))
            .findFirst()
            .orElseThrow();
    String journal = Files.readString(model.resolve(name));
    Files.writeString(
        model.resolve(name), journal.replace("added_tokens.json", "../adapter/vocab.json"));
    assertThatThrownBy(() -> convert(model, model)).hasMessageContaining("not a path inside");
    assertThat(root.resolve("adapter/vocab.json")).exists();

    for (int length = 0; length < journal.strip().length(); length += 7) {
      Files.writeString(model.resolve(name), journal.substring(0, length));
      assertThatThrownBy(() -> convert(model, model)).hasMessageContaining("sidecars.json");
    }
  }

  @Test
  void mergeTakesTheWholeTokenizerOfTheAdapter() throws IOException {
    Path base = saveBase(root.resolve("base"), 1);
    Path adapter = saveAdapter(root.resolve("adapter"));
    writeSidecars(adapter, "adapter", "README.md", "additional_chat_templates/tools.jinja");
    convert(base, root.resolve("merged"), "adapter=" + adapter);
    assertThat(readSidecars(root.resolve("merged")))
        .containsOnlyKeys(
            "config.json",
            "vocab.json",
            "tokenizer_config.json",
            "additional_chat_templates/tools.jinja");

    Files.delete(adapter.resolve("vocab.json"));
    convert(base, root.resolve("overlaid"), "adapter=" + adapter);
    assertThat(readSidecars(root.resolve("overlaid")))
        .containsEntry("tokenizer.json", "base")
        .containsEntry("tokenizer_config.json", "adapter")
        .doesNotContainKey("chat_template.jinja");
  }

  @Test
  void mergeBesideItsAdapterIsRejected() throws IOException {
    Path base = saveBase(root.resolve("base"), 1);
    Path adapter = saveAdapter(root.resolve("adapter"));
    assertThatThrownBy(() -> convert(base, adapter, "adapter=" + adapter))
        .hasMessageContaining("apply the adapter again");
  }

  @Test
  void overwriteRemovesOnlySidecarsThatLoadersRead() throws IOException {
    Path output = saveBase(root.resolve("out"), 1);
    String[] stale = {
      "generation_config.json", "merges.txt", "additional_chat_templates/tools.jinja"
    };
    String[] unrelated = {
      "README.md",
      "train_config.json",
      "vocabulary_notes.txt",
      "tokenizer_train.py",
      "backup/merges.txt"
    };
    writeSidecars(output, "old", stale);
    writeSidecars(output, "old", unrelated);
    Path source = saveBase(root.resolve("in"), 2);

    assertThat(convert(source.resolve("model.safetensors"), output).removed()).hasSameSizeAs(stale);
    assertThat(readSidecars(output))
        .containsKeys(unrelated)
        .containsKey("tokenizer.json")
        .doesNotContainKeys(stale);

    Path weightsOnly = SafetensorsBuilder.ofNames("w").save(root.resolve("bare/model.safetensors"));
    assertThat(convert(weightsOnly, output).removed()).isEmpty();
  }

  static FaultInjector crashBefore(Operation operation, String pathSuffix) {
    return new FaultInjector(call -> {
      if (call.matches(operation, pathSuffix)) {
        throw new FaultInjector.Crash();
      }
    });
  }

  static Conversion.Result convert(Path source, Path output, String... readOptions)
      throws IOException {
    return convert(source, output, ONE_FILE, UnaryOperator.identity(), readOptions);
  }

  static Conversion.Result convert(
      Path source,
      Path output,
      long shardBytes,
      UnaryOperator<OutputFileSystem> injector,
      String... readOptions)
      throws IOException {
    return new ConversionRunner(
            new ThreadExecutor(TestCheckpoints.ACCESS, 2, ProgressListener.NONE),
            Defaults.WITHOUT_SPARK)
        .convert(
            source.toString(),
            Rows.parseOptions(readOptions),
            new WriteOptions(
                output.toString(), WriteOptions.Format.SAFETENSORS, shardBytes, null, null, false),
            new Conversion.Mode(true, false, true),
            injector.apply(OutputFileSystem.of("file:" + output, TestCheckpoints.ACCESS)));
  }
}
