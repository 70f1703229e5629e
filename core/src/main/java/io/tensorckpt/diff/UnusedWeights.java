package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Set;

/** Recognizes the weights that published models store, but that their architecture never loads. */
final class UnusedWeights {
  private static final String T5_CROSS_ATTENTION_BIAS =
      "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";
  private static final Set<String> T5_MODEL_TYPES = Set.of("t5", "mt5", "umt5", "longt5");

  private UnusedWeights() {}

  /** Returns the rule for {@code tensor}, which only {@code checkpoint} stores, or "". */
  static String findRule(TensorDescriptor tensor, Checkpoint checkpoint, ConfigFiles configs) {
    return tensor.name().equals(T5_CROSS_ATTENTION_BIAS) && isT5(checkpoint, configs)
        ? Match.UNUSED_RULE
        : "";
  }

  /** Returns false if {@code auto_map} names custom code, which may load any tensor. */
  private static boolean isT5(Checkpoint checkpoint, ConfigFiles configs) {
    try {
      JsonValue config = configs.readFile(checkpoint.directory(), ConfigFiles.MODEL_CONFIG);
      return T5_MODEL_TYPES.contains(config.get(ModelSettings.MODEL_TYPE).text())
          && config.get("auto_map").isMissing();
    } catch (FileReadException | InvalidDataException reportedByConfigComparison) {
      return false;
    }
  }
}
