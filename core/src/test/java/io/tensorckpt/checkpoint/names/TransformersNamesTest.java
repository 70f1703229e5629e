package io.tensorckpt.checkpoint.names;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TransformersNamesTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("adapters");

  @Test
  void everyRuleIsValid() {
    assertThat(RuleTable.INSTANCE.entriesByModelType.values().stream().flatMap(List::stream))
        .isNotEmpty()
        .allSatisfy(entry -> assertThat(entry.compileRules()).isNotEmpty());
  }

  @ParameterizedTest
  @ValueSource(strings = {"vit", "gemma3"})
  void diffPairsFilesWithStateDict(String model) {
    Path base = FIXTURES.resolve("bases/" + model);
    Path stateDict = FIXTURES.resolve(model + "/state_dict.safetensors");
    for (List<Path> pair : List.of(List.of(base, stateDict), List.of(stateDict, base))) {
      String[] options = {"view=diff", "base=" + pair.get(1)};
      assertThat(Rows.of(pair.get(0), options))
          .allSatisfy(row -> {
            assertThat(row.getString("status")).isEqualTo("equal");
            assertThat(row.getString("paired_by")).isIn("name", "rule");
          });
      assertThat(Rows.formatRows(Rows.of(pair.get(0), "view=summary", options[1]), "passed"))
          .containsExactly("true");
    }
  }

  @Test
  void stackedTensorHasNoSingleMemoryName() {
    TransformersNames names =
        new TransformersNames(new JsonValue(Map.of("model_type", new JsonValue("mixtral"))));
    String block = "model.layers.3.block_sparse_moe.";
    assertThat(names.findMemoryName(block + "gate.weight"))
        .contains("model.layers.3.mlp.gate.weight");
    assertThat(names.findMemoryName(block + "experts.12.w3.weight")).isEmpty();
    assertThat(names.listMemoryNames(block + "experts.12.w3.weight"))
        .contains(
            new MemoryName(
                "model.layers.3.mlp.experts.gate_up_proj",
                block + "experts.12.w3.weight",
                MemoryName.Operation.STACK,
                12,
                1,
                2));
  }
}
