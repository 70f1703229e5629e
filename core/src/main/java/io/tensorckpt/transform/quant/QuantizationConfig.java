package io.tensorckpt.transform.quant;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** The validated quantization config of a model's directory. It is parsed once for each query. */
public final class QuantizationConfig {
  public static final String MODEL_CONFIG = ConfigFiles.MODEL_CONFIG;

  /** The keys of {@code config.json} that can hold the settings. The last is MLX's. */
  public static final List<String> KEYS =
      List.of("quantization_config", "compression_config", "quantization");

  private static final String MODELOPT_FILE = "hf_quant_config.json";
  private static final String GPTQ_FILE = "quantize_config.json";
  private static final String AWQ_FILE = "quant_config.json";

  /** The separate files in which quantizers store their settings. */
  public static final List<String> SEPARATE_FILES = List.of(MODELOPT_FILE, GPTQ_FILE, AWQ_FILE);

  /** Keys that select a layout which tensor shapes do not show, so two files must agree on them. */
  private static final List<String> LAYOUT_KEYS =
      List.of("checkpoint_format", "format", "weight_scale_semantics");

  private final String method;
  private final boolean rescalesChannels;
  private final @Nullable String runtimeTransformKey;
  private final QuantizationScheme scheme;
  private final @Nullable InvalidDataException error;

  private QuantizationConfig(
      String method,
      JsonValue settings,
      QuantizationScheme scheme,
      @Nullable InvalidDataException error) {
    this.method = method;
    this.rescalesChannels = Rescaling.isDeclared(method, settings);
    this.runtimeTransformKey = Rescaling.findRuntimeTransformKey(settings).orElse(null);
    this.scheme = scheme;
    this.error = error;
  }

  /**
   * Returns the config of {@code directory}. Invalid content is reported by {@link #requireScheme}.
   *
   * @throws FileReadException if a config file cannot be read
   */
  static QuantizationConfig read(String directory, ConfigFiles configs) {
    return configs.getOrParse(directory, QuantizationConfig.class, () -> parse(directory, configs));
  }

  /** The value of {@code quant_method} in lower case, or the inferred method; empty if unknown. */
  String method() {
    return method;
  }

  /** Returns whether the config declares, or may declare, that the model is quantized. */
  boolean isDeclared() {
    return !method.isEmpty() || error != null;
  }

  boolean rescalesChannels() {
    return rescalesChannels;
  }

  /** The key that declares a step which the model's loader applies at run time. */
  Optional<String> runtimeTransformKey() {
    return Optional.ofNullable(runtimeTransformKey);
  }

  /**
   * Returns the scheme that decodes the weights.
   *
   * @throws InvalidDataException if the config is invalid, or has an unknown key or unsupported
   *     value
   */
  QuantizationScheme requireScheme() {
    if (error != null) {
      throw error;
    }
    return scheme;
  }

  private static QuantizationConfig parse(String directory, ConfigFiles configs) {
    String method = "";
    JsonValue settings = JsonValue.MISSING;
    try {
      settings = findEmbeddedSettings(configs.readFile(directory, MODEL_CONFIG));
      method = inferMethod(settings, "");
      for (String fileName : listSeparateFiles(method)) {
        JsonValue separate = flatten(configs.readFile(directory, fileName));
        String separateMethod = inferMethod(separate, getDefaultMethod(fileName));
        if (!separate.isMissing() && (method.isEmpty() || method.equals(separateMethod))) {
          method = separateMethod;
          settings = merge(settings, separate, fileName);
        }
      }
      QuantizationScheme scheme =
          createScheme(method, new ConfigSection(settings, "the quantization config", configs));
      return new QuantizationConfig(method, settings, scheme, null);
    } catch (InvalidDataException e) {
      return new QuantizationConfig(method, settings, ScaleTensorScheme.WITHOUT_CONFIG, e);
    }
  }

  private static JsonValue findEmbeddedSettings(JsonValue model) {
    List<JsonValue> sections = new ArrayList<>(List.of(model, model.get("text_config")));
    // Composite models name the sections of their submodels freely, such as llm_config.
    model
        .filterKeys(key -> key.endsWith("_config") && KEYS.stream().noneMatch(key::endsWith))
        .fields()
        .forEach((key, section) -> sections.add(section));
    for (JsonValue config : sections) {
      // MLX can keep the quantization_config of the model that it converted, and ignores it.
      JsonValue mlx = config.get("quantization");
      if (mlx.get("bits").isSet()) {
        return mlx.withDefaults(new JsonValue(Map.of("quant_method", new JsonValue("mlx"))));
      }
      for (String key : KEYS) {
        if (!config.get(key).fields().isEmpty()) {
          return flatten(config.get(key));
        }
      }
    }
    return JsonValue.MISSING;
  }

  /** ModelOpt nests its settings under {@code quantization}. */
  private static JsonValue flatten(JsonValue settings) {
    JsonValue nested = settings.get("quantization");
    return nested.fields().isEmpty()
        ? settings
        : nested.withDefaults(settings.filterKeys(key -> !key.equals("quantization")));
  }

  private static String inferMethod(JsonValue settings, String defaultMethod) {
    String method = settings.get("quant_method").text().toLowerCase(Locale.ROOT);
    if (method.isEmpty()) {
      if (settings.get("quant_algo").isSet()) {
        return "modelopt";
      } else if (settings.get("load_in_4bit").isSet() || settings.get("load_in_8bit").isSet()) {
        return "bitsandbytes";
      }
    }
    return method.isEmpty() ? defaultMethod : method;
  }

  private static List<String> listSeparateFiles(String method) {
    return switch (method) {
      case "" -> SEPARATE_FILES;
      case "modelopt" -> List.of(MODELOPT_FILE);
      case "gptq", "fp8" -> List.of(GPTQ_FILE);
      case "awq" -> List.of(GPTQ_FILE, AWQ_FILE);
      default -> List.of();
    };
  }

  private static String getDefaultMethod(String fileName) {
    return switch (fileName) {
      case MODELOPT_FILE -> "modelopt";
      case GPTQ_FILE -> "gptq";
      default -> "awq";
    };
  }

  /** Some loaders prefer the separate file, so a key that only it sets applies too. */
  private static JsonValue merge(JsonValue settings, JsonValue separate, String fileName) {
    for (String key : LAYOUT_KEYS) {
      String expected = settings.get(key).text();
      String actual = separate.get(key).text();
      if (!expected.isEmpty() && !actual.isEmpty() && !expected.equalsIgnoreCase(actual)) {
        throw new InvalidDataException(
            "%s '%.40s' in %s contradicts '%.40s' in %s",
            key, actual, fileName, expected, MODEL_CONFIG);
      }
    }
    return settings.withDefaults(separate);
  }

  private static QuantizationScheme createScheme(String method, ConfigSection settings) {
    return switch (method) {
      case "" -> {
        settings.requireKnownKeys(KnownKeys.UNSPECIFIED);
        yield ScaleTensorScheme.WITHOUT_CONFIG;
      }
      case "fp8", "fbgemm_fp8", "mxfp8" -> Fp8.from(settings, method.equals("mxfp8"));
      case "auto-round", "intel/auto-round" -> AutoRound.from(settings);
      case Torchao.METHOD -> {
        settings.requireKnownKeys(KnownKeys.TORCHAO);
        yield new Torchao();
      }
      case "modelopt" -> ModelOpt.from(settings);
      case "gptq" -> Gptq.from(settings);
      case "awq" -> Awq.from(settings);
      case "bitsandbytes" -> {
        settings.requireKnownKeys(KnownKeys.BITS_AND_BYTES);
        yield new BitsAndBytes();
      }
      case "mxfp4" -> {
        settings.requireKnownKeys(KnownKeys.MXFP4);
        yield Float4::decodeExperts;
      }
      case "mlx" -> Mlx.from(settings);
      case "compressed-tensors" -> new CompressedTensors(settings);
      default ->
          throw InvalidDataException.unsupported(
              "the quantization method '%.60s' is unsupported", method);
    };
  }
}
