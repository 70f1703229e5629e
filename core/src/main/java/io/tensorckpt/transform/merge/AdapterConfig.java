package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.quant.PythonRegex;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalDouble;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** An adapter's settings, as PEFT names them, which are all known and supported. */
final class AdapterConfig {
  static final String FILE_NAME = "adapter_config.json";

  private final String path;
  private final JsonValue settings;
  private final double strength;

  /** The scale of every module, in a format other than PEFT's. */
  private final OptionalDouble fixedScale;

  private final Map<Pattern, JsonValue> alphaPatterns;
  private final Map<Pattern, JsonValue> rankPatterns;

  private AdapterConfig(
      String path, JsonValue settings, double strength, OptionalDouble fixedScale) {
    this.path = path;
    this.settings = settings;
    this.strength = strength;
    this.fixedScale = fixedScale;
    alphaPatterns = compilePatterns("alpha_pattern");
    rankPatterns = compilePatterns("rank_pattern");
  }

  /** Reads PEFT's config in {@code directory}. */
  static AdapterConfig read(String directory, ConfigFiles configs, double strength) {
    return parse(
        PathUtils.resolve(directory, FILE_NAME),
        readSettings(directory, configs),
        configs,
        strength);
  }

  /** Takes the arguments of a {@code LoraConfig}, as diffusers saves them. */
  static AdapterConfig fromMetadata(
      String path, Map<String, JsonValue> arguments, ConfigFiles configs, double strength) {
    JsonValue defaults =
        new JsonValue(Map.of("peft_type", new JsonValue("LORA"), "lora_alpha", new JsonValue("8")));
    return parse(path, new JsonValue(arguments).withDefaults(defaults), configs, strength);
  }

  static AdapterConfig withFixedScale(String path, double scale, double strength) {
    return new AdapterConfig(path, JsonValue.MISSING, strength, OptionalDouble.of(scale));
  }

  static JsonValue readSettings(String directory, ConfigFiles configs) {
    JsonValue settings = configs.readFile(directory, FILE_NAME);
    if (settings.isMissing()) {
      throw InvalidDataException.invalidArgument(
          "%s is missing, so the adapter's scale is unknown",
          PathUtils.resolve(directory, FILE_NAME));
    }
    return settings;
  }

  private static AdapterConfig parse(
      String path, JsonValue settings, ConfigFiles configs, double strength) {
    PeftType.requireSupported(path, settings, configs);
    return new AdapterConfig(path, settings, strength, OptionalDouble.empty());
  }

  /** Throws if PEFT would not create the modules of {@code weights} from this config. */
  void requireMatchingModules(AdapterWeights weights) {
    if (!isPeft()) {
      return;
    }
    Set<String> expected = new TreeSet<>(Set.of(PeftType.valueOf(getType()).marker));
    if (isSet("trainable_token_indices")) {
      expected.add(TokenModule.MARKER);
    }
    Set<String> actual =
        weights.modules().values().stream()
            .map(AdapterModule::marker)
            .collect(Collectors.toCollection(TreeSet::new));
    if (!actual.equals(expected)) {
      throw InvalidDataException.invalidArgument(
          "%s describes keys with %s, but the adapter has keys with %s", path, expected, actual);
    }
  }

  private Map<Pattern, JsonValue> compilePatterns(String key) {
    Map<Pattern, JsonValue> patterns = new LinkedHashMap<>();
    settings
        .get(key)
        .fields()
        .forEach(
            (regex, value) -> patterns.put(PythonRegex.compile("(.*\\.)?(" + regex + ")$"), value));
    return patterns;
  }

  private JsonValue getModuleSetting(
      String module, Map<Pattern, JsonValue> patterns, String defaultKey) {
    return patterns.entrySet().stream()
        .filter(entry -> PythonRegex.matchesPrefix(entry.getKey(), module))
        .map(Map.Entry::getValue)
        .findFirst()
        .orElse(settings.get(defaultKey));
  }

  String path() {
    return path;
  }

  /** Returns the value of the option {@code adapterScale}. */
  double strength() {
    return strength;
  }

  boolean isPeft() {
    return fixedScale.isEmpty();
  }

  String getType() {
    return settings.get("peft_type").text();
  }

  /** Returns the version of PEFT that saved the config, or "" before 0.18. */
  String getPeftVersion() {
    return settings.get("peft_version").text();
  }

  /**
   * Returns the factor of a module's delta.
   *
   * @param rank the rank of the module's tensors
   * @throws InvalidDataException if the config states another rank, as it then describes other
   *     tensors
   */
  double computeScale(String module, long rank) {
    if (fixedScale.isPresent()) {
      return strength * fixedScale.getAsDouble();
    }
    requireRank(module, rank);
    String alphaKey = getType().equals("LORA") ? "lora_alpha" : "alpha";
    return strength
        * getModuleSetting(module, alphaPatterns, alphaKey).number(alphaKey)
        / (isSet("use_rslora") ? Math.sqrt((double) rank) : (double) rank);
  }

  /** Throws if the config states another rank for {@code module} than {@code rank}. */
  void requireRank(String module, long rank) {
    long statedRank = getModuleSetting(module, rankPatterns, "r").integer(rank);
    if (statedRank != rank) {
      throw InvalidDataException.invalidArgument(
          "%s gives '%s' the rank %d, but its tensors have rank %d",
          path, module, statedRank, rank);
    }
  }

  /** Returns the stated rank of a module whose tensors have none. */
  long getRank(String module) {
    long rank = isPeft() ? getModuleSetting(module, rankPatterns, "r").integer(0) : 1;
    if (rank <= 0) {
      throw InvalidDataException.invalidArgument("%s gives '%s' no positive rank r", path, module);
    }
    return rank;
  }

  /**
   * Returns the names of the parameters of {@code module} that {@code target_parameters} may
   * select.
   */
  List<String> listTargetParameters(String module) {
    List<String> names = new ArrayList<>();
    for (JsonValue item : settings.get("target_parameters").items()) {
      String target = item.text();
      String name = module + "." + target.substring(target.lastIndexOf('.') + 1);
      if (("." + name).endsWith("." + target) && !names.contains(name)) {
        names.add(name);
      }
    }
    return names;
  }

  /** Returns the token that each trainable row of {@code module} replaces. */
  long[] getTokenIndices(String module) {
    JsonValue indices = settings.get("trainable_token_indices").or(settings.get("token_indices"));
    return indices.fields().entrySet().stream()
        .filter(entry -> module.endsWith(entry.getKey()))
        .map(Map.Entry::getValue)
        .findFirst()
        .orElse(indices)
        .integers();
  }

  /** Returns whether IA3 scales the inputs of {@code module}. */
  boolean isFeedForwardModule(String module) {
    JsonValue modules = settings.get("feedforward_modules");
    return modules.text().isEmpty()
        ? modules.items().stream().anyMatch(suffix -> module.endsWith(suffix.text()))
        : PythonRegex.matchesPrefix(PythonRegex.compile("(?:" + modules.text() + ")$"), module);
  }

  boolean isSet(String key) {
    return settings.get(key).isSet();
  }

  boolean isForTextGeneration() {
    return settings.get("task_type").text().endsWith("_LM");
  }

  Set<String> getModulesToSave() {
    return settings.get("modules_to_save").items().stream()
        .map(JsonValue::text)
        .collect(Collectors.toSet());
  }

  /** Returns whether the tensor belongs to a module of which PEFT trained a separate copy. */
  boolean isInModulesToSave(String tensorName) {
    String module = tensorName.substring(0, tensorName.lastIndexOf('.') + 1);
    return getModulesToSave().stream().anyMatch(saved -> module.contains(saved + "."));
  }

  /** Returns whether PEFT ties the head to the trained copy of the embedding. */
  boolean tiesSavedEmbedding() {
    return isSet("ensure_weight_tying")
        && getModulesToSave().stream().anyMatch(AdapterConfig::isTieableModule);
  }

  /**
   * Returns whether a tied head uses the LoRA factors of {@code module}, as it always does in
   * mlx-lm.
   */
  boolean tiesFactorsToHead(String module) {
    if (!isPeft()) {
      return Embeddings.isInputEmbedding(module + ".weight");
    }
    return isSet("ensure_weight_tying") && !tiesSavedEmbedding() && module.endsWith("embed_tokens");
  }

  /** PEFT applies {@code ensure_weight_tying} only to modules of these names. */
  static boolean isTieableModule(String module) {
    return module.matches("(.*\\.)?(embed_tokens|lm_head)");
  }
}
