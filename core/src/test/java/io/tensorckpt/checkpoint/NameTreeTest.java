package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class NameTreeTest {
  @Test
  void indexKeysBecomeListsWithGaps() {
    assertThat(NameTree.unflatten(Map.of("fc.2.w", "x", "fc.0.w", "y", "head", "z")))
        .isEqualTo(
            Map.of("fc", Arrays.asList(Map.of("w", "y"), null, Map.of("w", "x")), "head", "z"));
    assertThat(NameTree.unflatten(Map.of("1", "x", "0", "y"))).isEqualTo(List.of("y", "x"));
  }

  @Test
  void otherKeysBecomeMaps() {
    for (String key : List.of("01", "-1", "name", "140234567890", "")) {
      Map<String, String> named = Map.of("0", "x", key, "y");
      assertThat(NameTree.unflatten(named)).isEqualTo(named);
    }
  }

  @Test
  void keepsValueOfNodeWithChildren() {
    assertThat(NameTree.unflatten(Map.of("w", "x", "w.0", "y")))
        .isEqualTo(Map.of("w", Map.of(NameTree.OWN_VALUE, "x", "0", "y")));
  }

  @Test
  void rejectsExcessiveNesting() {
    assertThatThrownBy(() -> NameTree.unflatten(Map.of("a.".repeat(100_000), "x")))
        .hasMessageContaining("nesting");
  }
}
