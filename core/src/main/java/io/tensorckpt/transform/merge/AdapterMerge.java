package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.names.TransformersNames;
import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import io.tensorckpt.transform.merge.AdapterWeights.SavedTensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * One merge of an adapter into a base, which reproduces the output of the unmerged adapter.
 *
 * <p>PEFT loads some saved tensors into the base's own parameters, where they affect every tied
 * name. LoRA factors and {@code modules_to_save} affect one name only, which unties the model.
 */
final class AdapterMerge {
  /** The modules that transformers adds to a base model for a task. */
  private static final Pattern TASK_HEAD =
      Pattern.compile(
          "(\\w*classifier|score|qa_outputs|classification_head|sequence_summary|logits_proj"
              + "|(\\w+\\.)?pooler)\\..*");

  private final AdapterWeights adapter;
  private final AdapterConfig config;
  private final Map<String, TensorDescriptor> base = new LinkedHashMap<>();
  private final Map<String, TensorDescriptor> result;
  private final TiedEmbeddings ties;
  private final ModelParameters parameters;
  private final PrefixRule prefixRule;
  private boolean isUntied;

  AdapterMerge(
      AdapterWeights adapter,
      AdapterConfig config,
      List<TensorDescriptor> baseTensors,
      JsonValue baseConfig) {
    this.adapter = adapter;
    this.config = config;
    baseTensors.forEach(tensor -> base.put(tensor.name(), tensor));
    List<String> loraTargets =
        adapter.modules().keySet().stream().map(module -> module + ".weight").toList();
    List<String> savedNames = adapter.savedTensors().stream().map(SavedTensor::name).toList();
    String adapterHeadName =
        Stream.concat(loraTargets.stream(), savedNames.stream())
            .filter(this::isVocabularyHead)
            .findFirst()
            .orElse(null);
    ties = new TiedEmbeddings(base, baseConfig, adapterHeadName, config.isForTextGeneration());
    result = new LinkedHashMap<>(base);
    ties.getSourcesByAlias()
        .forEach((alias, source) ->
            result.putIfAbsent(alias, Objects.requireNonNull(base.get(source)).withName(alias)));
    parameters = new ModelParameters(result, new TransformersNames(baseConfig));
    prefixRule =
        findPrefixRule(
            loraTargets.stream().allMatch(this::isVocabularyHead)
                ? savedNames.stream().map(List::of).toList()
                : adapter.modules().keySet().stream().map(this::listPossibleTargets).toList());
  }

  List<TensorDescriptor> computeTensors() {
    Map<String, List<TensorDescriptor>> copiesBySource = applySavedTensors();
    applyModules();
    String headName = ties.getHeadName();
    if (!isUntied) {
      result
          .keySet()
          .removeIf(name -> !base.containsKey(name) && ties.getSourcesByAlias().containsKey(name));
      copiesBySource.forEach(this::requireEqualCopies);
    } else if (headName != null) {
      result.put(headName, Tag.UNTIED_HEAD.attachTo(parameters.getTarget(headName, headName)));
    }
    return List.copyOf(result.values());
  }

  /** Returns the saved copies of each of the base's own parameters, by its stored name. */
  private Map<String, List<TensorDescriptor>> applySavedTensors() {
    Map<String, List<TensorDescriptor>> copiesBySource = new LinkedHashMap<>();
    List<SavedTensor> ownParameters = new ArrayList<>();
    List<SavedTensor> separateCopies = new ArrayList<>();
    for (SavedTensor saved : adapter.savedTensors()) {
      (saved.isSeparateCopy(config) ? separateCopies : ownParameters).add(saved);
    }
    for (SavedTensor saved : ownParameters) {
      String name = resolveName(saved.name());
      List<TensorDescriptor> copies =
          copiesBySource.computeIfAbsent(ties.getSourceName(name), source -> new ArrayList<>());
      copies.add(saved.tensor());
      replaceTensor(name, saved.tensor());
      if (copies.size() == 1) {
        propagateToTiedNames(name);
      }
    }
    for (SavedTensor saved : separateCopies) {
      String name = resolveName(saved.name());
      if (!parameters.contains(name)) {
        addTensor(saved);
        continue;
      }
      replaceTensor(name, saved.tensor());
      if (config.tiesSavedEmbedding() && isInTiedGroup(name)) {
        propagateToTiedNames(name);
        copiesBySource.remove(ties.getSourceName(name));
      } else {
        untie(name);
      }
    }
    return copiesBySource;
  }

  private void applyModules() {
    ParameterTargets targets = new ParameterTargets(config, parameters, this::resolveName);
    Map<String, AdapterModule> modulesByTarget = new LinkedHashMap<>();
    Map<String, AdapterModule> modulesByParameter = new LinkedHashMap<>();
    for (AdapterModule module : adapter.modules().values()) {
      Optional<String> parameterName =
          module instanceof LoraModule lora ? targets.findParameterName(lora) : Optional.empty();
      if (parameterName.isPresent()) {
        addTarget(modulesByParameter, parameterName.get(), module);
      } else {
        addTarget(modulesByTarget, resolveName(module.name() + ".weight"), module);
      }
    }
    WeightOrientation orientation = new WeightOrientation(base, modulesByTarget, config);
    modulesByTarget.forEach((key, module) -> applyModule(key, module, orientation));
    modulesByParameter.forEach((name, module) -> {
      targets.applyModule((LoraModule) module, name);
      untie(resolveName(name));
    });
  }

  static void addTarget(
      Map<String, AdapterModule> modulesByTarget, String key, AdapterModule module) {
    AdapterModule other = modulesByTarget.put(key, module);
    if (other != null) {
      throw InvalidDataException.invalidArgument(
          "the adapter's tensors '%s' and '%s' target the same tensor of the base",
          other.getFirstKey(), module.getFirstKey());
    }
  }

  private void applyModule(String key, AdapterModule module, WeightOrientation orientation) {
    if (!config.isPeft()
        && module instanceof LoraModule lora
        && lora.getFactorA().shape().rank() == 3) {
      ParameterUpdate update = ParameterUpdate.fromStacks(lora);
      update.applyTo(parameters, key, config.computeScale(key, update.getRank()), () -> false);
      return;
    }
    parameters.mergeModule(module, key, resolveName(module.name() + ".bias"), config, orientation);
    if (isInTiedGroup(key) && isSharedWithHead(key, module)) {
      propagateToTiedNames(key);
    } else {
      untie(key);
    }
  }

  /** Returns whether the change of an embedding also applies to the head that is tied to it. */
  private boolean isSharedWithHead(String key, AdapterModule module) {
    List<AdapterModule> headModules =
        adapter.modules().values().stream()
            .filter(other -> isVocabularyHead(other.name() + ".weight"))
            .toList();
    if (!(module instanceof TokenModule)) {
      // PEFT normally saves the head's factors too, and a dtype cast lets them diverge in training.
      return config.tiesFactorsToHead(module.name()) && headModules.isEmpty();
    } else if (headModules.stream().anyMatch(TokenModule.class::isInstance)) {
      return false;
    } else if (isUntied || !headModules.isEmpty()) {
      throw InvalidDataException.unsupported(
          "the adapter has trainable tokens on '%s' and also changes the head that is tied to it, which is unsupported",
          key);
    }
    return true;
  }

  private List<String> listPossibleTargets(String module) {
    return Stream.concat(
            Stream.of(module + ".weight"),
            config.listTargetParameters(AdapterWeights.removeWrappers(module)).stream())
        .distinct()
        .toList();
  }

  private boolean isInTiedGroup(String name) {
    return ties.getSourcesByAlias().containsValue(ties.getSourceName(name));
  }

  private void propagateToTiedNames(String name) {
    TensorDescriptor value = parameters.getTarget(name, name);
    String sourceName = ties.getSourceName(name);
    replaceTensor(sourceName, value);
    ties.getSourcesByAlias()
        .forEach((alias, source) -> {
          if (source.equals(sourceName)) {
            replaceTensor(alias, value);
          }
        });
  }

  private void untie(String name) {
    if (ties.mayBeTied(name) && ties.isAmbiguous()) {
      throw InvalidDataException.unsupported(
          "the adapter changes '%s', but the base's head and the embedding that it is tied to cannot be identified",
          name);
    }
    isUntied |= ties.mayBeTied(name);
  }

  private void requireEqualCopies(String sourceName, List<TensorDescriptor> copies) {
    if (copies.size() > 1) {
      if (copies.stream().map(it -> List.of(it.dtype(), it.shape())).distinct().count() > 1) {
        throw InvalidDataException.invalidArgument(
            "the adapter's '%s' and '%s' are tied in the base, but differ in dtype or shape",
            copies.get(0).name(), copies.get(1).name());
      }
      replaceTensor(
          sourceName,
          EqualityCheckedSource.fromCopies(
              copies, "the adapter's copies of a tied tensor must be equal"));
    }
  }

  private void replaceTensor(String name, TensorDescriptor value) {
    TensorDescriptor original = parameters.getTarget(name, value.name());
    if (!isCompatibleShape(value.shape(), original.shape())) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' of shape %s cannot replace '%s' of shape %s",
          value.name(), value.shape(), name, original.shape());
    }
    parameters.setValue(name, value);
  }

  /**
   * Adds a tensor of a module that the base does not have. transformers renames some modules as it
   * loads them, and would prefer the stale tensor, so the module must be provably new.
   */
  private void addTensor(SavedTensor saved) {
    TensorDescriptor tensor = saved.tensor();
    String topModule = saved.name().substring(0, saved.name().indexOf('.') + 1);
    boolean isInBackbone =
        adapter.modules().keySet().stream().anyMatch(it -> it.startsWith(topModule));
    boolean isTaskHead = TASK_HEAD.matcher(saved.name()).matches();
    if (!isTaskHead
        && (isInBackbone
            || base.values().stream()
                .anyMatch(it -> it.name().startsWith(topModule) || mayBeRenamed(it, tensor)))) {
      throw InvalidDataException.invalidArgument(
          "the adapter's tensor '%s' replaces no tensor of the base, which may store it under another name",
          tensor.name());
    }
    // It takes the base's file, so that a write sees one origin.
    result.put(
        saved.name(),
        new TensorDescriptor(
            saved.name(),
            tensor.dtype(),
            tensor.shape(),
            tensor.data(),
            base.values().iterator().next().file()));
  }

  /** A module outside the backbone is not one of its numbered layers, nor its embedding. */
  private static boolean mayBeRenamed(TensorDescriptor stored, TensorDescriptor saved) {
    return stored.shape().equals(saved.shape())
        && !Embeddings.isInputEmbedding(stored.name())
        && !stored.name().matches(".*\\.\\d+\\..*");
  }

  /**
   * Returns the key in {@link #parameters} for a tensor that the model calls {@code name} in
   * memory.
   */
  private String resolveName(String name) {
    Optional<String> baseName =
        Optional.of(prefixRule.apply(name))
            .filter(parameters::hasName)
            .or(() -> parameters.findName(name));
    if (baseName.isPresent()) {
      return parameters.getKey(baseName.get());
    }
    String headName = ties.getHeadName();
    int suffixIndex = name.lastIndexOf('.') + 1;
    return headName != null && isVocabularyHead(name.substring(0, suffixIndex) + "weight")
        ? headName.replaceFirst("weight$", "") + name.substring(suffixIndex)
        : name;
  }

  /** Generic names such as {@code head} also serve for classifiers, which have fewer rows. */
  private boolean isVocabularyHead(String name) {
    if (!Embeddings.isHead(name) || name.endsWith(Embeddings.HEAD)) {
      return name.endsWith(Embeddings.HEAD);
    }
    long rowCount =
        adapter.savedTensors().stream()
            .filter(saved -> saved.name().equals(name) && saved.tensor().shape().rank() == 2)
            .mapToLong(saved -> saved.tensor().shape().dim(0))
            .findFirst()
            .orElse(Long.MAX_VALUE);
    return base.values().stream()
        .anyMatch(it ->
            Embeddings.isInputEmbedding(it.name())
                && it.shape().rank() == 2
                && it.shape().dim(0) <= rowCount);
  }

  /** The head is excluded, since it lies outside the prefix of the other modules. */
  private PrefixRule findPrefixRule(List<List<String>> adapterNames) {
    List<List<String>> targets =
        adapterNames.stream().filter(names -> !isVocabularyHead(names.get(0))).toList();
    return PrefixInference.findRule(targets, parameters);
  }

  /** Only the first axis may differ: a vocabulary may grow, and a classifier may change labels. */
  private static boolean isCompatibleShape(Shape saved, Shape original) {
    int rank = saved.rank();
    return rank == original.rank()
        && (rank == 0 || Arrays.equals(saved.dims(), 1, rank, original.dims(), 1, rank));
  }
}
