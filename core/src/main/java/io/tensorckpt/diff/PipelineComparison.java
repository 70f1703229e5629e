package io.tensorckpt.diff;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Compares what surrounds the networks of two directories: token ids, tokenizers and pooling. */
public final class PipelineComparison {
  private static final String POOLING_CONFIG = "1_Pooling/config.json";
  private static final String POOLING_MODE = "pooling_mode";
  private static final String VOCABULARY_DIFFERENCE = "the vocabulary differs in ";
  private static final Pattern TOKEN_KEY = Pattern.compile("\\w{0,64}token_(ids?|index)");

  private final String directory;
  private final String baseDirectory;
  private final ConfigFiles configs;
  private final List<String> differences = new ArrayList<>();
  private final List<String> unchecked = new ArrayList<>();

  private PipelineComparison(String directory, String baseDirectory, ConfigFiles configs) {
    this.directory = directory;
    this.baseDirectory = baseDirectory;
    this.configs = configs;
  }

  /** Returns {@code networks}, extended by the differences of the two directories. */
  static ConfigComparison extend(
      ConfigComparison networks, String directory, String baseDirectory, ConfigFiles configs) {
    if (directory.equals(baseDirectory)) {
      return networks;
    }
    PipelineComparison comparison = new PipelineComparison(directory, baseDirectory, configs);
    comparison.differences.addAll(networks.differences());
    comparison.unchecked.addAll(networks.unchecked());
    comparison.compareTokenIds();
    comparison.runOrReport("the pooling config", comparison::comparePooling);
    comparison.runOrReport("the tokenizer", comparison::compareTokenizers);
    return new ConfigComparison(
        List.copyOf(comparison.differences), List.copyOf(comparison.unchecked));
  }

  /** Returns whether {@code difference} concerns tokens, which fine-tuning often changes. */
  public static boolean concernsTokens(String difference) {
    return difference.startsWith(VOCABULARY_DIFFERENCE)
        || TOKEN_KEY.matcher(difference.split(" ", 2)[0]).matches();
  }

  private void runOrReport(String subject, Runnable comparison) {
    try {
      comparison.run();
    } catch (FileReadException | InvalidDataException e) {
      boolean isCorrupt = !(e instanceof FileReadException failure) || failure.isCorrupt();
      (isCorrupt ? differences : unchecked)
          .add(subject + (isCorrupt ? " is unreadable (" : " (") + e.getMessage() + ")");
    }
  }

  /** Libraries move the ids between configs, so only those that both sides set are compared. */
  private void compareTokenIds() {
    Map<String, String> baseIds = readTokenIds(baseDirectory);
    readTokenIds(directory)
        .forEach((key, value) -> addDifference(key, value, baseIds.getOrDefault(key, value)));
  }

  private Map<String, String> readTokenIds(String modelDirectory) {
    Map<String, String> idsByKey = new TreeMap<>();
    try {
      JsonValue config = configs.readFile(modelDirectory, ConfigFiles.MODEL_CONFIG);
      config
          .withDefaults(config.get("text_config"))
          .fields()
          .forEach((key, value) -> {
            if (TOKEN_KEY.matcher(key).matches() && !value.isMissing()) {
              idsByKey.put(key, listTexts(value).sorted().collect(Collectors.joining("/")));
            }
          });
    } catch (FileReadException | InvalidDataException reportedByConfigComparison) {
      idsByKey.clear();
    }
    return idsByKey;
  }

  private static Stream<String> listTexts(JsonValue value) {
    return Stream.concat(Stream.of(value), value.items().stream())
        .map(JsonValue::text)
        .filter(it -> !it.isEmpty());
  }

  private void addDifference(String key, String value, String baseValue) {
    if (!value.equals(baseValue) && !configs.isIgnored(key)) {
      differences.add(ConfigComparison.describeDifference(key, value, baseValue));
    }
  }

  private void comparePooling() {
    JsonValue pooling = configs.readFile(directory, POOLING_CONFIG);
    JsonValue basePooling = configs.readFile(baseDirectory, POOLING_CONFIG);
    if (pooling.isMissing() != basePooling.isMissing()) {
      unchecked.add("the pooling config, which only one side has");
      return;
    }
    addDifference(POOLING_MODE, formatPoolingModes(pooling), formatPoolingModes(basePooling));
    addDifference(
        "include_prompt",
        Boolean.toString(includesPrompt(pooling)),
        Boolean.toString(includesPrompt(basePooling)));
  }

  private static boolean includesPrompt(JsonValue pooling) {
    return !pooling.get("include_prompt").text().equals("false");
  }

  /** Older versions of sentence-transformers have a flag for each mode. */
  private static String formatPoolingModes(JsonValue pooling) {
    Stream<String> flags =
        pooling.fields().keySet().stream()
            .filter(key -> key.startsWith(POOLING_MODE + "_") && pooling.get(key).isSet())
            .map(key -> key.substring(POOLING_MODE.length() + 1));
    return Stream.concat(listTexts(pooling.get(POOLING_MODE)), flags)
        .map(mode -> mode.replaceFirst("_tokens?$", ""))
        .sorted()
        .distinct()
        .collect(Collectors.joining("/"));
  }

  private void compareTokenizers() {
    TokenizerFiles files = TokenizerFiles.of(directory, configs);
    TokenizerFiles baseFiles = TokenizerFiles.of(baseDirectory, configs);
    List<String> sharedNames =
        files.getNames().stream().filter(baseFiles.getNames()::contains).toList();
    List<String> unsharedNames =
        Stream.of(files, baseFiles)
            .flatMap(it -> it.getNames().stream())
            .filter(name -> !sharedNames.contains(name))
            .toList();
    List<String> unsharedSettings =
        unsharedNames.stream()
            .filter(name -> !TokenizerFiles.isVocabulary(name) && !configs.isIgnored(name))
            .toList();
    if (sharedNames.stream().noneMatch(TokenizerFiles::isVocabulary)
        && unsharedNames.stream().anyMatch(TokenizerFiles::isVocabulary)) {
      unchecked.add("the tokenizer, of which the sides share no file");
    } else if (!unsharedSettings.isEmpty()) {
      unchecked.add(String.join(", ", unsharedSettings) + ", which only one side has");
    }
    List<String> changedNames = new ArrayList<>();
    for (String name : sharedNames) {
      if (configs.isIgnored(name) || files.hashContent(name) == baseFiles.hashContent(name)) {
        continue;
      }
      if (TokenizerFiles.isVocabulary(name)
          && files.hashVocabulary(name) != baseFiles.hashVocabulary(name)) {
        differences.add(VOCABULARY_DIFFERENCE + name);
      } else {
        changedNames.add(name);
      }
    }
    if (!changedNames.isEmpty()) {
      unchecked.add("the changes in " + String.join(", ", changedNames));
    }
  }
}
