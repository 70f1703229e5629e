package io.tensorckpt.audit;

import io.tensorckpt.audit.PairingConsistency.Mapping;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Finds modules that a renaming has exchanged in every layer. */
final class ExchangedTokens {
  private static final Pattern TOKEN = Pattern.compile("[A-Za-z0-9]+");
  private static final int MAX_TOKEN_COUNT = 16;

  /** A token that only the loaded name has, and one that only the base's name has. */
  private record Replacement(String token, String baseToken) {}

  private ExchangedTokens() {}

  /** Returns the mappings that have exchanged a name token, as k_proj -> v and v_proj -> k. */
  static List<Mapping> findMappings(Set<Mapping> allMappings) {
    Map<Replacement, List<Mapping>> mappingsByReplacement = new HashMap<>();
    for (Mapping mapping : allMappings) {
      for (String token : subtractTokens(mapping.pattern(), mapping.basePattern())) {
        for (String baseToken : subtractTokens(mapping.basePattern(), mapping.pattern())) {
          mappingsByReplacement
              .computeIfAbsent(new Replacement(token, baseToken), key -> new ArrayList<>())
              .add(mapping);
        }
      }
    }
    List<Mapping> exchanged = new ArrayList<>();
    mappingsByReplacement.forEach((replacement, mappings) -> {
      Replacement inverse = new Replacement(replacement.baseToken, replacement.token);
      Set<Mapping> inverses = new HashSet<>(mappingsByReplacement.getOrDefault(inverse, List.of()));
      // Only siblings count, whose names differ in nothing but the two tokens.
      mappings.stream()
          .filter(it ->
              inverses.contains(
                  new Mapping(
                      replaceToken(it.pattern(), replacement.token, replacement.baseToken),
                      replaceToken(it.basePattern(), replacement.baseToken, replacement.token))))
          .forEach(exchanged::add);
    });
    return exchanged;
  }

  private static List<String> subtractTokens(String name, String other) {
    Set<String> otherTokens =
        TOKEN.matcher(other).results().map(MatchResult::group).collect(Collectors.toSet());
    return TOKEN
        .matcher(name)
        .results()
        .map(MatchResult::group)
        .filter(it -> !otherTokens.contains(it))
        .distinct()
        .limit(MAX_TOKEN_COUNT)
        .toList();
  }

  private static String replaceToken(String name, String token, String replacement) {
    return TOKEN
        .matcher(name)
        .replaceAll(match -> match.group().equals(token) ? replacement : match.group());
  }
}
