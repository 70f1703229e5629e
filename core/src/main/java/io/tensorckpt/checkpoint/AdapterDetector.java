package io.tensorckpt.checkpoint;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Recognizes an adapter: it has adapter parameters, and does not have the weights that they modify.
 */
public final class AdapterDetector {
  private static final String PEFT_PREFIX = "base_model.";

  /** The key that follows the adapted module's path in PEFT, diffusers, kohya and GGUF files. */
  private static final Pattern ADAPTER_KEY =
      Pattern.compile(
          "(^|[._])(lora([._]\\w+)|(lokr|hada|ia3|b?oft|vera|vblora|fourierft|hra)_\\w+"
              + "|dora_scale|diff(_b)?$|trainable_tokens_delta|prompt_embeddings)(\\.|$)");

  private AdapterDetector() {}

  public static boolean isAdapterParameter(String name) {
    return name.startsWith(PEFT_PREFIX) || ADAPTER_KEY.matcher(name).find();
  }

  private static boolean isMlxMagnitude(String name, Set<String> factorNames) {
    return name.endsWith(".m")
        && factorNames.contains(name.substring(0, name.length() - 1) + "lora_a");
  }

  /**
   * @param weights the tensors that are not training state
   * @param fileName decides for adapter types that have no distinctive keys
   */
  static boolean isAdapter(List<TensorDescriptor> weights, String fileName) {
    Set<String> adaptedModules = new HashSet<>();
    List<String> otherNames = new ArrayList<>();
    boolean hasUnprefixedTensor = false;
    Set<String> mlxFactorNames =
        weights.stream()
            .map(TensorDescriptor::name)
            .filter(name -> name.endsWith(".lora_a"))
            .collect(Collectors.toSet());
    for (TensorDescriptor tensor : weights) {
      String name = tensor.name();
      Matcher key = ADAPTER_KEY.matcher(name);
      if (key.find()) {
        adaptedModules.add(name.substring(0, key.start()));
      } else if (name.startsWith(PEFT_PREFIX)) {
        otherNames.add(name);
      } else if (tensor.numel() > 1 && !isMlxMagnitude(name, mlxFactorNames)) {
        if (TrainingStateDetector.isParameterName(name)) {
          return false;
        }
        hasUnprefixedTensor = true;
      }
    }
    if (adaptedModules.isEmpty() || hasUnprefixedTensor) {
      return CheckpointFileNames.of(fileName).isAdapter();
    }
    // PEFT saves the base weight of an adapted embedding, so a few do not make it a whole model.
    long baseWeightCount =
        otherNames.stream()
            .map(name -> name.replaceFirst("(\\.base_layer)?\\.weight$", ""))
            .filter(adaptedModules::contains)
            .count();
    return baseWeightCount < adaptedModules.size() || CheckpointFileNames.of(fileName).isAdapter();
  }
}
