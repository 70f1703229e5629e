package io.tensorckpt.transform.quant;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Detects quantizers that rescale or rotate a model's channels before they round the weights. */
public final class Rescaling {
  public static final String NOTE =
      "the quantizer rescaled or rotated channels, so the distance is not all error";

  /** The file in which llm-compressor lists the modifiers that it applied. */
  private static final String RECIPE_FILE = "recipe.yaml";

  private static final Pattern RESCALING_MODIFIERS =
      Pattern.compile("(AWQ|SmoothQuant|SpinQuant|QuIP)Modifier");

  /** GPTQModel's key and auto-round's two. */
  private static final List<String> ROTATION_KEYS =
      List.of("rotation", "rotation_config", "spinquant_config");

  private static final String TRANSFORM_KEY = "transform_config";

  /** Per-layer expert counts, without which a loader cannot build a pruned model. */
  private static final String EXPERT_COUNTS_KEY = "moe_sparsity_config";

  private static final String INPUT_SCALE_SUFFIX = "pre_quant_scale";

  /** The locations at which compressed-tensors fuses a transform into the stored weights. */
  private static final Set<String> FUSED_LOCATIONS = Set.of("weight_input", "weight_output");

  private Rescaling() {}

  /** Returns whether the config, the tensors or the recipe show that channels were changed. */
  public static boolean isApplied(Checkpoint checkpoint, ConfigFiles configs) {
    if (QuantizedWeight.findAll(checkpoint.untransformedTensors()).isEmpty()) {
      return false;
    }
    try {
      return QuantizationConfig.read(checkpoint.directory(), configs).rescalesChannels()
          || findRuntimeTransformTensor(checkpoint.untransformedTensors()).isPresent()
          || isInRecipe(checkpoint.directory(), configs.access());
    } catch (InvalidDataException | FileReadException | IOException e) {
      // Decoding reports an unreadable config. An unreadable recipe only loses the note.
      return false;
    }
  }

  /** Returns whether the decoded weights are correct only with a step that their loader adds. */
  public static boolean isUndoneAtRunTime(JsonValue settings, List<TensorDescriptor> tensors) {
    return findRuntimeTransformKey(settings).isPresent()
        || findRuntimeTransformTensor(tensors).isPresent();
  }

  static boolean isDeclared(String method, JsonValue settings) {
    return method.equals("awq")
        || settings.get("quant_algo").text().matches(".*_(AWQ|SQ).*")
        || settings.get(TRANSFORM_KEY).isSet()
        || ROTATION_KEYS.stream().anyMatch(key -> settings.get(key).isSet());
  }

  static Optional<String> findRuntimeTransformKey(JsonValue settings) {
    JsonValue transforms = settings.get(TRANSFORM_KEY);
    if (transforms.isSet() && !isFused(transforms)) {
      return Optional.of(TRANSFORM_KEY);
    }
    return Stream.concat(ROTATION_KEYS.stream(), Stream.of(EXPERT_COUNTS_KEY))
        .filter(key ->
            settings.get(key).isSet()
                || settings.get("dynamic").fields().values().stream()
                    .anyMatch(entry -> entry.get(key).isSet()))
        .findFirst();
  }

  static Optional<String> findRuntimeTransformTensor(List<TensorDescriptor> tensors) {
    return tensors.stream().anyMatch(tensor -> tensor.name().endsWith(INPUT_SCALE_SUFFIX))
        ? Optional.of(INPUT_SCALE_SUFFIX)
        : Optional.empty();
  }

  private static boolean isFused(JsonValue transforms) {
    List<String> locations =
        transforms.get("config_groups").fields().values().stream()
            .flatMap(group -> group.get("apply").items().stream())
            .map(application -> application.get("location").text())
            .toList();
    return transforms.fields().size() == 1
        && !locations.isEmpty()
        && FUSED_LOCATIONS.containsAll(locations);
  }

  private static boolean isInRecipe(String directory, FileAccess access) throws IOException {
    StoredFile recipe = access.findFile(PathUtils.resolve(directory, RECIPE_FILE)).orElse(null);
    if (recipe == null) {
      return false;
    }
    try (ReadSession session = new ReadSession(access)) {
      int length = (int) Math.min(recipe.length(), JsonValue.MAX_FILE_BYTES);
      byte[] content = ByteSource.of(recipe).toArray(session, 0, length);
      return RESCALING_MODIFIERS.matcher(new String(content, StandardCharsets.UTF_8)).find();
    }
  }
}
