package io.tensorckpt.checkpoint.pair;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiPredicate;
import java.util.regex.Pattern;

/** Maps one checkpoint's tensor names to another's, by dropping or adding a prefix. */
public record PrefixRule(String dropped, String added) {
  public static final PrefixRule NONE = new PrefixRule("", "");
  public static final String DESCRIPTION_START = "the prefix '";

  /** One prefix may replace another only if both name wrapper modules. */
  private static final Pattern WRAPPERS =
      Pattern.compile(
          "((model|language_model|base_model|transformer|module|state_dict|model_state_dict|net|backbone)\\.)*");

  private static final int MAX_DEPTH = 5;

  /** Bounds the work for a suffix such as {@code weight}, which many names share. */
  private static final int MAX_PREFIXES_PER_SUFFIX = 16;

  /**
   * Returns each rule with the number of {@code names} that it maps into {@code others}, in
   * descending order.
   */
  public static List<Map.Entry<PrefixRule, Integer>> rankRules(
      Collection<String> names,
      Collection<String> others,
      BiPredicate<String, String> isCompatible) {
    Map<String, List<String>> prefixesBySuffix = new HashMap<>();
    for (String other : others) {
      for (int prefixLength : listPrefixLengths(other)) {
        List<String> prefixes =
            prefixesBySuffix.computeIfAbsent(
                other.substring(prefixLength), suffix -> new ArrayList<>(1));
        if (prefixes.size() < MAX_PREFIXES_PER_SUFFIX) {
          prefixes.add(other.substring(0, prefixLength));
        }
      }
    }
    Map<PrefixRule, Integer> matchCounts = new LinkedHashMap<>();
    for (String name : names) {
      for (int prefixLength : listPrefixLengths(name)) {
        String suffix = name.substring(prefixLength);
        for (String added : prefixesBySuffix.getOrDefault(suffix, List.of())) {
          PrefixRule rule = new PrefixRule(name.substring(0, prefixLength), added);
          if ((matchCounts.containsKey(rule) || rule.isPlausible())
              && isCompatible.test(name, added + suffix)) {
            matchCounts.merge(rule, 1, Integer::sum);
          }
        }
      }
    }
    return matchCounts.entrySet().stream()
        .sorted(Map.Entry.<PrefixRule, Integer>comparingByValue().reversed())
        .toList();
  }

  /**
   * Returns the possible prefix lengths. A prefix has no layer index, so layers are never confused.
   */
  public static List<Integer> listPrefixLengths(String name) {
    List<Integer> prefixLengths = new ArrayList<>(List.of(0));
    for (int prefixLength = 0, dot = name.indexOf('.');
        dot > prefixLength
            && prefixLengths.size() <= MAX_DEPTH
            && !Character.isDigit(name.charAt(prefixLength));
        dot = name.indexOf('.', prefixLength)) {
      prefixLength = dot + 1;
      prefixLengths.add(prefixLength);
    }
    return prefixLengths;
  }

  private boolean isPlausible() {
    if (dropped.isEmpty() || added.isEmpty()) {
      return true;
    }
    // If the last segments are equal, a shorter rule is equivalent.
    return WRAPPERS.matcher(dropped + added).matches()
        && !getLastSegment(dropped).equals(getLastSegment(added));
  }

  private static String getLastSegment(String prefix) {
    return prefix.substring(prefix.lastIndexOf('.', prefix.length() - 2) + 1);
  }

  public String apply(String name) {
    return name.startsWith(dropped) ? added + name.substring(dropped.length()) : name;
  }

  @Override
  public String toString() {
    return dropped.isEmpty() || added.isEmpty()
        ? DESCRIPTION_START + dropped + added + "'"
        : DESCRIPTION_START + dropped + "' for '" + added + "'";
  }
}
