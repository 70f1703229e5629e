package io.tensorckpt.checkpoint.names;

import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The content of {@code transformers.tsv}, which has three kinds of rows:
 *
 * <ul>
 *   <li>{@code model, model type, [class, base model prefix]}: consecutive rows share the rules
 *       that follow them;
 *   <li>{@code operation, regex, replacement, [part index, part count]}: a rule;
 *   <li>{@code transposed_experts, model type}.
 * </ul>
 */
final class RuleTable {
  static final RuleTable INSTANCE = new RuleTable();

  record Rule(
      Operation operation, Pattern pattern, String replacement, int partIndex, int partCount) {
    /** Returns {@code name} with the current match of {@code matcher} replaced. */
    String replaceMatch(String name, Matcher matcher) {
      String text =
          matcher.groupCount() > 0 && matcher.group(1) != null
              ? replacement.replace("\\1", matcher.group(1))
              : replacement;
      return name.substring(0, matcher.start()) + text + name.substring(matcher.end());
    }
  }

  /**
   * @param className empty if the rules serve every class of the model type
   */
  record Entry(String className, String baseModelPrefix, List<String[]> rows) {
    List<Rule> compileRules() {
      return rows.stream()
          .map(row ->
              new Rule(
                  Operation.valueOf(row[0].toUpperCase(Locale.ROOT)),
                  Pattern.compile(row[1]),
                  getCell(row, 2, ""),
                  Integer.parseInt(getCell(row, 3, "0")),
                  Integer.parseInt(getCell(row, 4, "1"))))
          .toList();
    }
  }

  final Map<String, List<Entry>> entriesByModelType = new HashMap<>();
  final Set<String> typesWithTransposedExperts = new HashSet<>();

  private RuleTable() {
    try (BufferedReader reader =
        new BufferedReader(
            new InputStreamReader(
                Objects.requireNonNull(RuleTable.class.getResourceAsStream("transformers.tsv")),
                StandardCharsets.UTF_8))) {
      List<String[]> rules = new ArrayList<>();
      for (String line = reader.readLine(); line != null; line = reader.readLine()) {
        String[] row = line.split("\t", -1);
        if (row[0].equals("model")) {
          rules = rules.isEmpty() ? rules : new ArrayList<>();
          entriesByModelType
              .computeIfAbsent(row[1], type -> new ArrayList<>())
              .add(new Entry(getCell(row, 2, ""), getCell(row, 3, ""), rules));
        } else if (row[0].equals("transposed_experts")) {
          typesWithTransposedExperts.add(row[1]);
        } else if (!line.startsWith("#")) {
          rules.add(row);
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static String getCell(String[] row, int index, String defaultValue) {
    return index < row.length ? row[index] : defaultValue;
  }
}
