package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * An adapter's tensors, under the names that the model has in memory without PEFT's wrappers.
 *
 * @param modules by name. The name of an inner wrapper of a module ends in {@code .base_layer}
 */
record AdapterWeights(Map<String, AdapterModule> modules, List<SavedTensor> savedTensors) {
  static final String KEY_PREFIX = "base_model.model.";

  private static final String INNER_WRAPPER = ".base_layer";

  private static final Pattern WRAPPER =
      Pattern.compile(
          "^(_orig_mod\\.|module\\.)*base_model\\.model\\.|(?<=\\.|^)(original_module|token_adapter"
              + "|base_layer(?!(\\.base_layer){0,8}\\.lora_)"
              + "|modules_to_save(\\.default)?|_orig_mod|_checkpoint_wrapped_module)\\.");

  private static final Pattern ORIGINAL_PARAMETER =
      Pattern.compile("\\.(base_layer|original_module)\\.");

  private static final Map<String, Function<String, AdapterModule>> FACTORIES_BY_MARKER =
      Map.of(
          LoraModule.MARKER, LoraModule::new,
          LohaModule.MARKER, LohaModule::new,
          LokrModule.MARKER, LokrModule::new,
          Ia3Module.MARKER, Ia3Module::new,
          TokenModule.MARKER, TokenModule::new);

  private static final Pattern MARKER =
      Pattern.compile(String.join("|", FACTORIES_BY_MARKER.keySet()).replace(".", "\\."));

  /** A full tensor that replaces one of the base, or adds to it. */
  record SavedTensor(String name, TensorDescriptor tensor) {
    /** Returns whether its key names the base model's own parameter inside a PEFT wrapper. */
    boolean isWrappedParameter() {
      return ORIGINAL_PARAMETER.matcher(tensor.name()).find();
    }

    /** Returns whether PEFT loads it into a copy of its module, leaving tied modules unchanged. */
    boolean isSeparateCopy(AdapterConfig config) {
      return !isWrappedParameter() && config.isInModulesToSave(name);
    }
  }

  AdapterWeights() {
    this(new LinkedHashMap<>(), new ArrayList<>());
  }

  /** Parses tensors that have PEFT's keys. */
  static AdapterWeights of(List<TensorDescriptor> tensors) {
    AdapterWeights weights = new AdapterWeights();
    for (TensorDescriptor tensor : tensors) {
      String name = unwrapName(tensor.name());
      if (!tensor.isTrainingState() && !weights.addModuleTensor(name, tensor)) {
        weights.savedTensors.add(new SavedTensor(name, tensor));
      }
    }
    return weights;
  }

  /** Adds {@code tensor} under PEFT's {@code key}. Returns false if that is no module's key. */
  boolean addModuleTensor(String key, TensorDescriptor tensor) {
    Matcher marker = MARKER.matcher(key);
    if (!marker.find()) {
      return false;
    }
    AdapterModule module =
        modules.computeIfAbsent(
            key.substring(0, marker.start()), FACTORIES_BY_MARKER.get(marker.group()));
    if (!module.marker().equals(marker.group())) {
      throw InvalidDataException.unsupported(
          "the adapter's '%s' and '%s' change one module by different methods",
          module.getFirstKey(), tensor.name());
    }
    module.addTensor(key.substring(marker.end()), tensor);
    return true;
  }

  static String unwrapName(String key) {
    return WRAPPER.matcher(key).replaceAll("");
  }

  static String removeWrappers(String moduleName) {
    return moduleName.replace(INNER_WRAPPER, "");
  }

  static int countWrappers(String moduleName) {
    return (moduleName.length() - removeWrappers(moduleName).length()) / INNER_WRAPPER.length();
  }

  List<LoraModule> listLoraModules() {
    return modules.values().stream()
        .filter(LoraModule.class::isInstance)
        .map(LoraModule.class::cast)
        .toList();
  }

  void requireModules(String path) {
    if (modules.isEmpty()) {
      throw InvalidDataException.invalidArgument(
          "%s has no lora_, hada_, lokr_, ia3_ or trainable_tokens_ tensors", path);
    }
  }
}
