package io.tensorckpt.cli;

import io.tensorckpt.option.Option;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import picocli.CommandLine.Model.ArgGroupSpec;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Model.OptionSpec;

/** A flag for each of the engine's options: {@code castExclude} is {@code --cast-exclude}. */
final class OptionFlags {
  private final Map<String, OptionSpec> flagsByKey = new LinkedHashMap<>();

  /** Adds the flags of the options of {@code scopes}, and of those that every command has. */
  OptionFlags(CommandSpec command, Set<Option.Scope> scopes) {
    for (OptionSpec flag : createFlags(scopes, "")) {
      command.addOption(flag);
    }
    addGroup(
        command, 1, "What is read", createFlags(Set.of(Option.Scope.INPUT, Option.Scope.READ), ""));
    if (scopes.contains(Option.Scope.DIFF)) {
      addGroup(
          command,
          2,
          "The same for the base",
          createFlags(Set.of(Option.Scope.INPUT), Option.BASE_PREFIX));
    }
    addGroup(command, 3, "Limits and tasks", createFlags(Set.of(Option.Scope.TUNING), ""));
  }

  private static void addGroup(
      CommandSpec command, int order, String heading, List<OptionSpec> flags) {
    ArgGroupSpec.Builder group =
        ArgGroupSpec.builder().validate(false).heading("%n" + heading + ":%n").order(order);
    for (OptionSpec flag : flags) {
      group.addArg(flag);
    }
    command.addArgGroup(group.build());
  }

  private List<OptionSpec> createFlags(Set<Option.Scope> scopes, String prefix) {
    List<OptionSpec> flags = new ArrayList<>();
    for (Option<?> option : Option.getAll()) {
      if (scopes.contains(option.scope())) {
        String name =
            "--"
                + (prefix.replace('.', '-') + option.key().replaceAll("(?=[A-Z])", "-"))
                    .toLowerCase(Locale.ROOT);
        OptionSpec.Builder flag =
            option.equals(Option.MAX_SHARD_BYTES)
                ? OptionSpec.builder("--max-shard-size", name)
                : OptionSpec.builder(name);
        if (option.type().label().isEmpty()) {
          flag.type(Boolean.class)
              .negatable(option.equals(Option.DEQUANTIZE) || option.equals(Option.VERIFY));
        } else {
          flag.type(option.type().isRepeatable() ? String[].class : String.class)
              .paramLabel(option.type().label());
        }
        flags.add(flag.description(prefix.isEmpty() ? formatHelp(option) : "").build());
        flagsByKey.put(prefix + option.key(), flags.get(flags.size() - 1));
      }
    }
    return flags;
  }

  private static String formatHelp(Option<?> option) {
    boolean showsDefault = option.defaultText() != null && !option.type().label().isEmpty();
    return option.help() + (showsDefault ? " (default " + option.defaultText() + ")." : ".");
  }

  /** Returns the options whose flags were given. */
  Map<String, String> getGivenOptions() {
    Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    flagsByKey.forEach((key, flag) -> {
      Object value = flag.getValue();
      if (value != null) {
        options.put(
            key, value instanceof String[] lines ? String.join("\n", lines) : value.toString());
      }
    });
    return options;
  }
}
