package io.tensorckpt.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * Indexes, Burn records and Paddle programs yield the same tensors after their JSON is reformatted.
 */
class ReformattedJsonTest {
  private static final ObjectMapper JSON = new ObjectMapper();

  @Test
  void reformattedJsonYieldsSameTensors(@TempDir Path tempDirectory) throws IOException {
    List<FixtureCopy> fixtures =
        FixtureCopy.copyAll(tempDirectory).stream()
            .filter(candidate -> candidate.name().endsWith(".json"))
            .toList();
    assertThat(fixtures).hasSizeGreaterThan(5);
    for (FixtureCopy fixture : fixtures) {
      List<LoadResult.TensorSample> expected =
          fixture.loadWithContent(fixture.originalContent(), true).rows();
      assertThat(expected).isNotEmpty();
      for (Map.Entry<String, String> variant :
          createVariants(fixture.originalContent()).entrySet()) {
        LoadResult edited =
            fixture.loadWithContent(variant.getValue().getBytes(StandardCharsets.UTF_8), true);
        assertThat(edited.rows())
            .as("%s, %s: %s", fixture.name(), variant.getKey(), edited.error())
            .containsExactlyInAnyOrderElementsOf(expected);
      }
    }
  }

  private static Map<String, String> createVariants(byte[] original) throws IOException {
    Object document = JSON.readValue(original, Object.class);
    Map<String, Object> orders =
        Map.of(
            "keys as written", document,
            "keys sorted", sortKeys(document, Comparator.naturalOrder()),
            "keys reversed", sortKeys(document, Comparator.reverseOrder()));
    Map<String, String> variants = new LinkedHashMap<>();
    for (Map.Entry<String, Object> order : orders.entrySet()) {
      String pretty = JSON.writerWithDefaultPrettyPrinter().writeValueAsString(order.getValue());
      variants.put(order.getKey(), JSON.writeValueAsString(order.getValue()));
      variants.put(
          order.getKey() + " on Windows", "\ufeff" + pretty.replace("\n", "\r\n") + "\r\n");
      variants.put(order.getKey() + " with tabs", "\n" + pretty.replace("  ", "\t") + "\n\n");
    }
    return variants;
  }

  private static Object sortKeys(Object value, Comparator<String> order) {
    if (value instanceof Map<?, ?> object) {
      Map<String, Object> sorted = new TreeMap<>(order);
      object.forEach((key, field) -> sorted.put((String) key, sortKeys(field, order)));
      return sorted;
    }
    return value instanceof List<?> list
        ? list.stream().map(item -> sortKeys(item, order)).toList()
        : value;
  }
}
