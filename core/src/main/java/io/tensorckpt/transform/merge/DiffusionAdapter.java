package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.names.MemoryName;
import io.tensorckpt.checkpoint.names.TransformersNames;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A self-contained adapter file of diffusers, kohya or LyCORIS. Each key starts with the pipeline
 * component that it changes, and the scales are in {@code alpha} tensors or in the metadata.
 */
final class DiffusionAdapter {
  private static final String METADATA_KEY = "lora_adapter_metadata";

  /** Group 1 is the component in diffusers' spelling, and group 2 in kohya's. */
  private static final Pattern COMPONENT_PREFIX =
      Pattern.compile(
          "("
              + DiffusionNames.COMPONENT
              + "|diffusion_model)\\.|lora_(unet|transformer|te\\d?)_|lycoris_");

  /** From the spellings of kohya and of earlier diffusers releases to PEFT's, in this order. */
  private static final List<Map.Entry<Pattern, String>> KEY_REPLACEMENTS =
      List.of(
          Map.entry(
              Pattern.compile("self_attn\\.to_(q|k|v|out)_lora\\."), "self_attn.$1_proj.lora."),
          Map.entry(Pattern.compile("(processor\\.)?to_out_lora\\."), "to_out.0.lora."),
          Map.entry(Pattern.compile("(?:processor\\.)?(to_[qkv])_lora\\."), "$1.lora."),
          Map.entry(Pattern.compile("\\.lora(_|\\.|_linear_layer\\.)down\\."), ".lora_A."),
          Map.entry(Pattern.compile("\\.lora(_|\\.|_linear_layer\\.)up\\."), ".lora_B."));

  /** The tensors that a module of any method may have. */
  private static final Pattern SHARED_KEY =
      Pattern.compile("(.+?)(?:\\.lora)?\\.(alpha|dora_scale)");

  private final Map<String, AdapterWeights> weightsByComponent = new LinkedHashMap<>();
  private final Map<String, AdapterConfig> configsByComponent = new HashMap<>();

  /** Returns the adapter in {@code checkpoint}, or empty if it needs PEFT's config file. */
  static Optional<DiffusionAdapter> read(
      Checkpoint checkpoint, ConfigFiles configs, double strength) throws IOException {
    String stem = CheckpointFileNames.of(checkpoint.fileName()).stem();
    List<String> keys =
        checkpoint.untransformedTensors().stream().map(TensorDescriptor::name).toList();
    if (keys.stream().anyMatch(key -> key.contains(AdapterWeights.KEY_PREFIX))) {
      return Optional.empty();
    }
    String metadata =
        SafetensorsFormat.readUserMetadata(checkpoint.files(), configs.access()).stream()
            .map(entries -> entries.get(METADATA_KEY))
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(null);
    boolean isSelfContained =
        metadata != null
            || stem.equals("pytorch_lora_weights")
            || keys.stream().anyMatch(key -> key.endsWith(".alpha"))
            || (!stem.equals("adapter_model")
                && keys.stream().allMatch(key -> COMPONENT_PREFIX.matcher(key).lookingAt())
                && configs.readFile(checkpoint.directory(), AdapterConfig.FILE_NAME).isMissing());
    if (!isSelfContained) {
      return Optional.empty();
    }
    JsonValue settings =
        metadata == null
            ? JsonValue.MISSING
            : JsonValue.parse(
                new ByteArrayInputStream(metadata.getBytes(StandardCharsets.UTF_8)),
                checkpoint.path() + ": " + METADATA_KEY);
    return Optional.of(new DiffusionAdapter(checkpoint, settings, configs, strength));
  }

  private DiffusionAdapter(
      Checkpoint checkpoint, JsonValue settings, ConfigFiles configs, double strength) {
    Map<TensorDescriptor, Matcher> sharedKeys = new LinkedHashMap<>();
    for (TensorDescriptor tensor : checkpoint.untransformedTensors()) {
      String key = removeComponent(tensor.name());
      for (Map.Entry<Pattern, String> replacement : KEY_REPLACEMENTS) {
        key = replacement.getKey().matcher(key).replaceFirst(replacement.getValue());
      }
      Matcher sharedKey = SHARED_KEY.matcher(key);
      if (sharedKey.matches()) {
        sharedKeys.put(tensor, sharedKey);
      } else if (!getWeights(tensor).addModuleTensor(key, tensor)) {
        throw AdapterModule.createUnknownTensorError(tensor);
      }
    }
    // PEFT also gives a convolution's output magnitudes the shape [1, n, 1, 1], but only LyCORIS
    // gives a linear layer's the shape [1, n].
    boolean hasInputMagnitudes =
        sharedKeys.keySet().stream()
            .map(TensorDescriptor::shape)
            .anyMatch(it -> it.rank() == 2 && it.dim(0) == 1 && it.dim(1) > 1);
    sharedKeys.forEach((tensor, key) -> addSharedTensor(tensor, key, hasInputMagnitudes));
    if (weightsByComponent.isEmpty()) {
      new AdapterWeights().requireModules(checkpoint.path());
    }
    for (String component : weightsByComponent.keySet()) {
      Map<String, JsonValue> fields = new LinkedHashMap<>();
      settings
          .fields()
          .forEach((key, value) -> {
            if (findComponent(key).equals(component)) {
              fields.put(removeComponent(key), value);
            }
          });
      configsByComponent.put(
          component,
          fields.isEmpty()
              ? AdapterConfig.withFixedScale(checkpoint.path(), 1, strength)
              : AdapterConfig.fromMetadata(checkpoint.path(), fields, configs, strength));
    }
  }

  private AdapterWeights getWeights(TensorDescriptor tensor) {
    return weightsByComponent.computeIfAbsent(
        findComponent(tensor.name()), component -> new AdapterWeights());
  }

  private void addSharedTensor(TensorDescriptor tensor, Matcher key, boolean hasInputMagnitudes) {
    AdapterModule module = getWeights(tensor).modules().get(key.group(1));
    Shape shape = tensor.shape();
    if (module == null) {
      throw InvalidDataException.invalidArgument(
          "the adapter has '%s', but no factors for that module", tensor.name());
    } else if (key.group(2).equals("alpha")) {
      module.addTensor(AdapterModule.ALPHA, tensor);
    } else if (shape.rank() > 0 && shape.dim(0) == shape.numel()) {
      module.addTensor(AdapterModule.MAGNITUDE, tensor);
    } else if (hasInputMagnitudes && shape.rank() > 1 && shape.dim(1) == shape.numel()) {
      module.addTensor(AdapterModule.INPUT_MAGNITUDE, tensor);
    } else {
      throw InvalidDataException.unsupported(
          "the adapter's '%s' has shape %s, which does not determine the axis of its magnitudes",
          tensor.name(), shape);
    }
  }

  /** A key without a component belongs to the denoiser. */
  private static String findComponent(String key) {
    Matcher prefix = COMPONENT_PREFIX.matcher(key);
    if (!prefix.lookingAt()) {
      return DiffusionNames.DENOISER;
    }
    String name = Objects.requireNonNullElse(prefix.group(2), "");
    if (name.startsWith("te")) {
      return name.matches("te1?") ? "text_encoder" : "text_encoder_" + name.substring(2);
    }
    return prefix.group(1) == null
        ? DiffusionNames.DENOISER
        : DiffusionNames.normalizeComponent(prefix.group(1));
  }

  private static String removeComponent(String key) {
    Matcher prefix = COMPONENT_PREFIX.matcher(key);
    return prefix.lookingAt() ? key.substring(prefix.end()) : key;
  }

  Set<String> getComponents() {
    return weightsByComponent.keySet();
  }

  /** Returns {@code base} with all modules of {@code components} merged into it. */
  List<TensorDescriptor> merge(Set<String> components, List<TensorDescriptor> base) {
    Map<String, TensorDescriptor> result = new LinkedHashMap<>();
    base.forEach(tensor -> result.put(tensor.name(), tensor));
    ModelParameters parameters =
        new ModelParameters(result, new TransformersNames(JsonValue.MISSING));
    Map<String, AdapterModule> modulesByTarget = new HashMap<>();
    for (String component : components) {
      DiffusionNames names = new DiffusionNames(component, base);
      AdapterConfig config = Objects.requireNonNull(configsByComponent.get(component));
      WeightOrientation orientation = new WeightOrientation(result, Map.of(), config);
      for (AdapterModule module :
          Objects.requireNonNull(weightsByComponent.get(component)).modules().values()) {
        List<MemoryName> parts = names.listWeights(module.name());
        if (parts.isEmpty()) {
          throw InvalidDataException.invalidArgument(
              "the adapter's tensor '%s' targets a module that the base does not have%s",
              module.getFirstKey(),
              components.size() > 1
                  ? ". It changes " + components + ", so load the whole pipeline"
                  : "");
        }
        String key = parameters.defineParameter(parts);
        AdapterMerge.addTarget(modulesByTarget, key, module);
        parameters.mergeModule(
            module, key, key.replaceFirst("weight$", "bias"), config, orientation);
      }
    }
    return List.copyOf(result.values());
  }
}
