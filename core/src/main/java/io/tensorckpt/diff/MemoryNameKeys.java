package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.names.TransformersNames;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Map;
import java.util.Objects;

/**
 * Pairs a model's files with a state dict that has the names of transformers' modules in memory.
 */
final class MemoryNameKeys {
  static final String RULE = "transformers' names in memory";

  private MemoryNameKeys() {}

  /**
   * Gives the unmatched tensors of both sides their names in memory as keys. A side without a model
   * type takes the other's.
   *
   * @return whether a key changed
   */
  static boolean renameKeys(
      MatchState state, Checkpoint loaded, Checkpoint base, ConfigFiles configs) {
    TransformersNames loadedNames = readNames(loaded, configs);
    TransformersNames baseNames = readNames(base, configs);
    if (!loadedNames.hasModelType() && !baseNames.hasModelType()) {
      return false;
    }
    Map<String, TensorDescriptor> oldLoaded = state.loaded;
    Map<String, TensorDescriptor> oldBase = state.base;
    state.loaded = renameSide(oldLoaded, loadedNames.hasModelType() ? loadedNames : baseNames);
    state.base = renameSide(oldBase, baseNames.hasModelType() ? baseNames : loadedNames);
    return !state.loaded.keySet().equals(oldLoaded.keySet())
        || !state.base.keySet().equals(oldBase.keySet());
  }

  private static Map<String, TensorDescriptor> renameSide(
      Map<String, TensorDescriptor> side, TransformersNames names) {
    return MatchState.mapKeys(
        side,
        key ->
            names
                .findMemoryName(Objects.requireNonNull(side.get(key)).name())
                .map(NameNormalizer::normalizeName)
                .orElse(key));
  }

  private static TransformersNames readNames(Checkpoint checkpoint, ConfigFiles configs) {
    try {
      return new TransformersNames(
          configs.readFile(checkpoint.directory(), ConfigFiles.MODEL_CONFIG));
    } catch (InvalidDataException | FileReadException unreadable) {
      return new TransformersNames(JsonValue.MISSING);
    }
  }
}
