package io.tensorckpt.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * The tensors that a framework had in memory when it saved a fixture, as its script recorded them.
 */
public final class ExpectedValues {
  private ExpectedValues() {}

  /** Returns the lines of each fixture, one for each tensor: name, dtype, shape and hex bytes. */
  public static Map<String, List<String>> read(String table) throws IOException {
    return Files.readAllLines(TestCheckpoints.FIXTURES.resolve(table)).stream()
        .map(line -> line.split("\t", 2))
        .collect(
            Collectors.groupingBy(
                cells -> cells[0],
                TreeMap::new,
                Collectors.mapping(cells -> cells[1], Collectors.toList())));
  }

  public static void assertLoads(Path path, List<String> lines) {
    assertThat(formatLines(TestCheckpoints.loadTensors(path)))
        .as("%s", path)
        .containsExactlyInAnyOrderElementsOf(lines);
  }

  public static List<String> formatLines(Map<String, Tensor> tensors) {
    return tensors.entrySet().stream()
        .map(e -> formatLine(e.getKey(), e.getValue()))
        .sorted()
        .toList();
  }

  private static String formatLine(String name, Tensor tensor) {
    String shape = Arrays.toString(tensor.shape().dims()).replaceAll("[\\[\\] ]", "");
    String hex = HexFormat.of().formatHex(tensor.data());
    return String.join("\t", name, tensor.dtype().toString(), shape, hex);
  }
}
