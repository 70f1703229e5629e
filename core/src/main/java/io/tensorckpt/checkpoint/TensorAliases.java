package io.tensorckpt.checkpoint;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Finds tensors that share storage with an earlier tensor, such as tied embeddings. */
public final class TensorAliases {
  private TensorAliases() {}

  /** Maps each alias to the name of the first tensor with the same storage. */
  public static Map<String, String> findAliases(Checkpoint checkpoint) {
    Map<String, String> aliases = new HashMap<>();
    // These formats cannot share storage.
    if (Set.of("safetensors", "gguf").contains(checkpoint.format())) {
      return aliases;
    }
    Map<List<Object>, String> firstNames = new HashMap<>();
    for (TensorDescriptor tensor : checkpoint.readableTensors()) {
      if (tensor.numel() > 0 && !tensor.data().getFirstFilePath().isEmpty()) {
        String firstName =
            firstNames.putIfAbsent(
                List.of(tensor.data(), tensor.dtype(), tensor.shape()), tensor.name());
        if (firstName != null) {
          aliases.put(tensor.name(), firstName);
        }
      }
    }
    return aliases;
  }
}
