package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.util.Optional;
import java.util.function.Predicate;

/** The {@code config.json} that a checkpoint's own settings imply, as Megatron's do. */
public final class DerivedConfig {
  private DerivedConfig() {}

  /** Returns the derived config, or else the file beside {@code checkpoint}, possibly missing. */
  public static JsonValue deriveOrRead(Checkpoint checkpoint, ConfigFiles configs) {
    JsonValue config = derive(checkpoint, configs::isIgnored);
    return config.isMissing()
        ? configs.readFile(checkpoint.directory(), ConfigFiles.MODEL_CONFIG)
        : config;
  }

  /** Returns a missing value if a setting that is not ignored has no counterpart in a config. */
  public static JsonValue derive(Checkpoint checkpoint, Predicate<String> isIgnored) {
    HuggingFaceNameMapper mapper = checkpoint.hubNames();
    if (mapper == null) {
      return JsonValue.MISSING;
    }
    try {
      mapper.checkSettings(isIgnored);
      Optional<byte[]> config = mapper.deriveConfig(checkpoint.untransformedTensors());
      return config.isEmpty()
          ? JsonValue.MISSING
          : JsonValue.parse(new ByteArrayInputStream(config.get()), ConfigFiles.MODEL_CONFIG);
    } catch (InvalidDataException | IOException unmappable) {
      return JsonValue.MISSING;
    }
  }
}
