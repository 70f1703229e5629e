package io.tensorckpt.checkpoint.names;

import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import io.tensorckpt.checkpoint.names.RuleTable.Entry;
import io.tensorckpt.checkpoint.names.RuleTable.Rule;
import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.format.JsonValue;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Maps the names in one model's files to those that transformers 5 gives its parameters in memory.
 *
 * <p>transformers applies a submodel's rules below that submodel's prefix, which no file states. So
 * {@link #listMemoryNames} tries each prefix, and callers accept a name only if it is unambiguous.
 */
public final class TransformersNames {
  /** From names in memory to stored names, for a multimodal model without a known model type. */
  public static final List<PrefixRule> SUBMODEL_RULES =
      List.of(
          new PrefixRule("model.", ""),
          new PrefixRule("model.language_model.", "language_model.model."),
          new PrefixRule("model.language_model.", "model."),
          new PrefixRule("model.vision_tower.", "vision_tower.vision_model."),
          new PrefixRule("model.vision_tower.vision_model.", "vision_tower."));

  /** The model type under which the table has the rules of all models. */
  private static final String ALL_MODELS = "legacy";

  private static final Pattern EXPERT_INDEX = Pattern.compile("\\.(\\d{1,9})\\.");
  private static final int MAX_NAME_LENGTH = 512;
  private static final int MAX_NAME_COUNT = 64;

  /** The module whose class a list of rules belongs to. */
  private enum Owner {
    ROOT,
    /** A class with another head than the config's, which may load the same files. */
    OTHER_HEAD,
    BASE_MODEL,
    SUBMODEL,
    ANY
  }

  private record RuleSet(Owner owner, String baseModelPrefix, List<Rule> rules) {
    /** Applies each renaming in turn to the part of {@code name} from {@code start} on. */
    String rename(String name, int start) {
      for (Rule rule : rules) {
        if (rule.operation() == Operation.RENAME) {
          Matcher matcher = rule.pattern().matcher(name).region(start, name.length());
          name = matcher.find() ? rule.replaceMatch(name, matcher) : name;
        }
      }
      return name;
    }

    /** Returns the offsets in {@code name} at which the owner's own names may start. */
    List<Integer> listStarts(String name) {
      return owner == Owner.ROOT || owner == Owner.ANY
          ? List.of(0)
          : PrefixRule.listPrefixLengths(name);
    }
  }

  private final List<RuleSet> ruleSets = new ArrayList<>();
  private final Set<String> modelTypes = new LinkedHashSet<>();

  /**
   * @param config the model's {@code config.json}, possibly missing
   */
  public TransformersNames(JsonValue config) {
    String rootType = config.get("model_type").text();
    List<String> classNames =
        config.get("architectures").items().stream().map(JsonValue::text).toList();
    collectModelTypes(config);
    for (String type : modelTypes) {
      List<Entry> entries = listEntries(type);
      boolean hasRootClass = entries.stream().anyMatch(it -> classNames.contains(it.className()));
      for (Entry entry : entries) {
        Owner owner;
        if (!type.equals(rootType)) {
          owner = entry.className().contains("For") ? Owner.OTHER_HEAD : Owner.SUBMODEL;
        } else if (entry.className().isEmpty()) {
          owner = hasRootClass ? Owner.OTHER_HEAD : Owner.ROOT;
        } else if (classNames.contains(entry.className())) {
          owner = Owner.ROOT;
        } else {
          owner = entry.className().endsWith("Model") ? Owner.BASE_MODEL : Owner.OTHER_HEAD;
        }
        ruleSets.add(new RuleSet(owner, entry.baseModelPrefix() + ".", entry.compileRules()));
      }
    }
    listEntries(ALL_MODELS)
        .forEach(entry -> ruleSets.add(new RuleSet(Owner.ANY, "", entry.compileRules())));
    ruleSets.sort(Comparator.comparing(RuleSet::owner));
  }

  private static List<Entry> listEntries(String modelType) {
    return RuleTable.INSTANCE.entriesByModelType.getOrDefault(modelType, List.of());
  }

  private void collectModelTypes(JsonValue config) {
    modelTypes.add(config.get("model_type").text());
    config.fields().values().forEach(this::collectModelTypes);
  }

  /** Returns whether the config states a model type. */
  public boolean hasModelType() {
    return modelTypes.stream().anyMatch(type -> !type.isEmpty());
  }

  /** Returns whether the model declares its stacked experts as {@code [experts, in, out]}. */
  public boolean hasTransposedExperts() {
    return modelTypes.stream().anyMatch(RuleTable.INSTANCE.typesWithTransposedExperts::contains);
  }

  /**
   * Returns the name that the config's architecture gives {@code storedName}, or empty if it does
   * not load that tensor into one parameter unchanged. A submodel's rules are applied to all names
   * that they match, which is too many if another submodel has the same stored names.
   */
  public Optional<String> findMemoryName(String storedName) {
    String name = storedName;
    for (RuleSet set : ruleSets) {
      if (set.owner == Owner.SUBMODEL) {
        String previous = name;
        name =
            set.listStarts(previous).stream()
                .filter(start -> start > (previous.startsWith("model.") ? "model.".length() : 0))
                .map(start -> set.rename(previous, start))
                .filter(renamed -> !renamed.equals(previous))
                .findFirst()
                .orElse(previous);
      } else if (set.owner != Owner.OTHER_HEAD) {
        boolean isNested = set.owner == Owner.BASE_MODEL && name.startsWith(set.baseModelPrefix);
        name = set.rename(name, isNested ? set.baseModelPrefix.length() : 0);
      }
    }
    return listConversions(name, storedName).isEmpty() ? Optional.of(name) : Optional.empty();
  }

  /**
   * Returns the parameters that {@code storedName} may be loaded into, by any class of the model's
   * type, or by an earlier transformers. They include the stored name itself.
   */
  public List<MemoryName> listMemoryNames(String storedName) {
    Set<String> names = new LinkedHashSet<>(List.of(storedName));
    if (storedName.length() > MAX_NAME_LENGTH) {
      return List.of(MemoryName.of(storedName, storedName, Operation.RENAME));
    }
    for (RuleSet set : ruleSets) {
      for (String name : names.stream().limit(MAX_NAME_COUNT).toList()) {
        set.listStarts(name).forEach(start -> names.add(set.rename(name, start)));
      }
    }
    Set<MemoryName> conversions = new LinkedHashSet<>();
    names.forEach(name -> conversions.addAll(listConversions(name, storedName)));
    Operation operation =
        conversions.removeIf(it -> it.operation() == Operation.UNKNOWN_NAME)
            ? Operation.UNKNOWN_NAME
            : Operation.RENAME;
    conversions.forEach(conversion -> names.remove(conversion.name()));
    return Stream.concat(
            names.stream().map(name -> MemoryName.of(name, storedName, operation)),
            conversions.stream())
        .toList();
  }

  /** Applies the rules other than renamings, which transformers applies after those. */
  private List<MemoryName> listConversions(String name, String storedName) {
    List<MemoryName> conversions = new ArrayList<>();
    for (RuleSet set : ruleSets) {
      for (Rule rule : set.rules) {
        if (rule.operation() == Operation.RENAME) {
          continue;
        }
        Matcher matcher = rule.pattern().matcher(name);
        boolean isAnchored = rule.pattern().pattern().startsWith("^");
        if ((isAnchored ? set.listStarts(name) : List.of(0))
            .stream().noneMatch(start -> matcher.region(start, name.length()).find())) {
          continue;
        }
        Matcher expert = EXPERT_INDEX.matcher(matcher.group());
        boolean isStacked = rule.operation() == Operation.STACK;
        if (!isStacked || expert.find()) {
          conversions.add(
              new MemoryName(
                  rule.replaceMatch(name, matcher),
                  storedName,
                  rule.operation(),
                  isStacked ? Integer.parseInt(expert.group(1)) : 0,
                  rule.partIndex(),
                  rule.partCount()));
        }
      }
    }
    return conversions;
  }
}
