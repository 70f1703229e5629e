package io.tensorckpt.transform;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.Serializable;
import java.util.List;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;

/** Renaming rules, one per line: {@code REGEX => REPLACEMENT}. Each replaces every match. */
public final class Remap implements Transform {
  private static final long serialVersionUID = 1;

  private static final String ARROW = "=>";

  private record Rule(Pattern pattern, String replacement) implements Serializable {}

  private final List<Rule> rules;

  public Remap(String text) {
    rules = text.lines().filter(line -> !line.isBlank()).map(Remap::parseRule).toList();
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    return Transforms.requireDistinctNames(
        Transforms.mapTensors(tensors, tensor -> tensor.withName(applyRules(tensor.name()))));
  }

  @Override
  public boolean changesNames() {
    return true;
  }

  private String applyRules(String name) {
    for (Rule rule : rules) {
      name = rule.pattern.matcher(name).replaceAll(rule.replacement);
    }
    return name;
  }

  private static Rule parseRule(String line) {
    int arrowIndex = line.lastIndexOf(ARROW);
    if (arrowIndex < 0) {
      throw new InvalidDataException("the rule '%s' is not REGEX => REPLACEMENT", line);
    }
    String regex = line.substring(0, arrowIndex).strip();
    String replacement = line.substring(arrowIndex + ARROW.length()).strip();
    try {
      Pattern pattern = Pattern.compile(regex);
      // Java validates a replacement only on a match, so force one with the same groups.
      Pattern.compile("|" + regex).matcher("").replaceFirst(replacement);
      return new Rule(pattern, replacement);
    } catch (PatternSyntaxException e) {
      throw new InvalidDataException("in the rule '%s': %s", line, e.getDescription());
    } catch (IllegalArgumentException | IndexOutOfBoundsException e) {
      throw new InvalidDataException("in the rule '%s': %s", line, String.valueOf(e.getMessage()));
    }
  }
}
