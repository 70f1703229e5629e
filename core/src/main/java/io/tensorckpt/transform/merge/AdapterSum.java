package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import io.tensorckpt.transform.compute.TensorMath;
import io.tensorckpt.transform.merge.AdapterWeights.SavedTensor;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.regex.Pattern;

/**
 * Builds the LoRA adapter whose weight delta is the weighted sum of other adapters' deltas. The
 * factors are concatenated along the rank axis, with each scale multiplied into A. {@link
 * SummedAdapterConfig} writes the matching config.
 */
public final class AdapterSum {
  private static final Pattern FACTOR_NAME =
      Pattern.compile("(\\.lora[._](A|B|a|b|up|down|embedding_A)\\b|\\.(hada|lokr)_w\\d)");

  /** The PEFT types whose effect is linear in their tensors, which are summed elementwise. */
  private static final Set<String> LINEAR_TYPES =
      Set.of("IA3", "LN_TUNING", "PROMPT_TUNING", "PREFIX_TUNING", "P_TUNING", "TRAINABLE_TOKENS");

  private record Term(LoraModule module, double coefficient) {}

  private final ConfigFiles configs;
  private final List<AdapterConfig> adapterConfigs = new ArrayList<>();
  private final Map<String, List<Term>> termsByModule = new LinkedHashMap<>();
  private final Map<String, List<SavedTensor>> savedTensorsByKey = new LinkedHashMap<>();
  private double totalWeight;

  public AdapterSum(ConfigFiles configs) {
    this.configs = configs;
  }

  /** Returns whether an elementwise sum of {@code tensors} would not sum the deltas they encode. */
  public static boolean isFactorized(
      Checkpoint checkpoint, List<TensorDescriptor> tensors, ConfigFiles configs) {
    boolean isAdapter = checkpoint.role() == Role.ADAPTER || Adapter.isAdapter(checkpoint);
    if (tensors.stream()
        .map(TensorDescriptor::name)
        .anyMatch(name ->
            (isAdapter || name.contains(AdapterWeights.KEY_PREFIX))
                && FACTOR_NAME.matcher(name).find())) {
      return true;
    }
    String type =
        isAdapter
            ? configs
                .readFile(checkpoint.directory(), AdapterConfig.FILE_NAME)
                .get("peft_type")
                .text()
            : "";
    return !type.isEmpty() && !type.equals("LORA") && !LINEAR_TYPES.contains(type);
  }

  /** Adds {@code weight} times the adapter's delta. Fails if the sum could not be exact. */
  public void addAdapter(Checkpoint checkpoint, List<TensorDescriptor> tensors, double weight) {
    AdapterConfig config = AdapterConfig.read(checkpoint.directory(), configs, 1);
    if (!config.getType().equals("LORA")) {
      throw createInexactError(config.path() + " has the peft_type " + config.getType());
    }
    for (String key : List.of("target_parameters", "trainable_token_indices")) {
      if (config.isSet(key)) {
        throw createInexactError(config.path() + " sets " + key);
      }
    }
    AdapterWeights adapter = AdapterWeights.of(tensors);
    adapter.requireModules(checkpoint.path());
    config.requireMatchingModules(adapter);
    adapterConfigs.add(config);
    requireEqualSetting("fan_in_fan_out", it -> it.isSet("fan_in_fan_out"));
    requireEqualSetting("lora_bias", it -> it.isSet("lora_bias"));
    requireEqualSetting("modules_to_save", AdapterConfig::getModulesToSave);
    requireEqualSetting("ensure_weight_tying", AdapterConfig::tiesSavedEmbedding);
    boolean hasHeadFactors =
        adapter.modules().keySet().stream().anyMatch(it -> Embeddings.isHead(it + ".weight"));
    for (LoraModule module : adapter.listLoraModules()) {
      if (module.usesDora(config)) {
        throw createInexactError(config.path() + " uses DoRA, which is not linear in its factors");
      } else if (config.tiesFactorsToHead(module.name()) && !hasHeadFactors) {
        throw createInexactError(
            config.path() + " sets ensure_weight_tying, but the head has no factors");
      }
      termsByModule
          .computeIfAbsent(module.name(), name -> new ArrayList<>())
          .add(new Term(module, weight * module.computeScale(config)));
    }
    for (SavedTensor saved : adapter.savedTensors()) {
      String key = saved.name() + (saved.isWrappedParameter() ? " (wrapped)" : "");
      savedTensorsByKey.computeIfAbsent(key, absent -> new ArrayList<>()).add(saved);
    }
    totalWeight += weight;
  }

  /**
   * Returns the tensors of the summed adapter.
   *
   * @param sumElementwise computes the weighted sum of one full tensor from each adapter
   */
  public List<TensorDescriptor> computeTensors(
      Function<List<TensorDescriptor>, TensorDescriptor> sumElementwise) {
    List<TensorDescriptor> result = new ArrayList<>();
    termsByModule.values().forEach(terms -> result.addAll(concatenateFactors(terms)));
    savedTensorsByKey
        .values()
        .forEach(copies -> result.add(sumSavedTensors(copies, sumElementwise)));
    return result;
  }

  private List<TensorDescriptor> concatenateFactors(List<Term> terms) {
    LoraModule first = terms.get(0).module;
    List<TensorDescriptor> scaledA = new ArrayList<>();
    List<TensorDescriptor> transposedB = new ArrayList<>();
    List<TensorDescriptor> biases = new ArrayList<>();
    for (Term term : terms) {
      LoraModule module = term.module;
      if (!module.getProductShape().equals(first.getProductShape())
          || !module.tensors().keySet().equals(first.tensors().keySet())) {
        throw InvalidDataException.invalidArgument(
            "the adapters disagree on module '%s': a delta of shape %s from %s, and one of shape %s from %s",
            first.name(),
            first.getProductShape(),
            first.tensors().keySet(),
            module.getProductShape(),
            module.tensors().keySet());
      }
      scaledA.add(TensorMath.computeWeightedSum(List.of(module.getFactorA()), term.coefficient));
      TensorDescriptor b = module.getFactorB();
      transposedB.add(
          b.withData(b.dtype(), Shape.of(b.shape().dim(0), module.getRank()), b.data())
              .transpose());
      if (module.hasBias()) {
        biases.add(module.getTensor(LoraModule.BIAS));
      }
    }
    TensorDescriptor a = TensorMath.concatenateRows(scaledA);
    TensorDescriptor b = TensorMath.concatenateRows(transposedB).transpose();
    long[] dimsOfB = first.getFactorB().shape().dims();
    dimsOfB[1] = a.shape().dim(0);
    List<TensorDescriptor> result = new ArrayList<>();
    result.add(createTensor(first, first.getFactorSuffix("A"), a));
    result.add(
        createTensor(
            first, first.getFactorSuffix("B"), b.withData(b.dtype(), Shape.of(dimsOfB), b.data())));
    if (!biases.isEmpty()) {
      requireEqualShapes(biases);
      double[] coefficients = terms.stream().mapToDouble(Term::coefficient).toArray();
      result.add(
          createTensor(
              first, LoraModule.BIAS, TensorMath.computeWeightedSum(biases, coefficients)));
    }
    return result;
  }

  private TensorDescriptor createTensor(LoraModule module, String suffix, TensorDescriptor value) {
    String key = AdapterWeights.KEY_PREFIX + module.name() + LoraModule.MARKER + suffix;
    // It takes the first adapter's file, so that a write sees one origin.
    StoredFile file = termsByModule.values().iterator().next().get(0).module.getFactorA().file();
    return Tag.UNIT_SCALE_LORA.attachTo(
        new TensorDescriptor(key, value.dtype(), value.shape(), value.data(), file));
  }

  /** A saved tensor's delta is its difference from the base, which cancels only in a mean. */
  private TensorDescriptor sumSavedTensors(
      List<SavedTensor> copies, Function<List<TensorDescriptor>, TensorDescriptor> sumElementwise) {
    SavedTensor first = copies.get(0);
    List<TensorDescriptor> tensors = copies.stream().map(SavedTensor::tensor).toList();
    requireEqualShapes(tensors);
    if (copies.size() == adapterConfigs.size() && Math.abs(totalWeight - 1) < 1e-6) {
      return sumElementwise.apply(tensors);
    } else if (first.isWrappedParameter()
        && first.name().endsWith(".weight")
        && tensors.stream().allMatch(it -> it.dtype() == first.tensor().dtype())) {
      // PEFT saves a frozen copy of each embedding or head that it adapts.
      return EqualityCheckedSource.fromCopies(
          tensors, "the adapters' copies of a base weight must be equal");
    }
    throw createInexactError(
        String.format(
            Locale.ROOT,
            "the full tensor '%s' must be in all %d adapters, with weights that add up to 1; it is in %d, and they add up to %s",
            first.tensor().name(),
            adapterConfigs.size(),
            copies.size(),
            totalWeight));
  }

  private static void requireEqualShapes(List<TensorDescriptor> tensors) {
    List<Shape> shapes = tensors.stream().map(TensorDescriptor::shape).distinct().toList();
    if (shapes.size() > 1) {
      throw InvalidDataException.invalidArgument(
          "the adapters' tensor '%s' has different shapes: %s", tensors.get(0).name(), shapes);
    }
  }

  private void requireEqualSetting(String key, Function<AdapterConfig, Object> getValue) {
    AdapterConfig first = adapterConfigs.get(0);
    AdapterConfig last = adapterConfigs.get(adapterConfigs.size() - 1);
    if (!getValue.apply(first).equals(getValue.apply(last))) {
      throw createInexactError(
          key
              + " is "
              + getValue.apply(first)
              + " in "
              + first.path()
              + " and "
              + getValue.apply(last)
              + " in "
              + last.path());
    }
  }

  private static InvalidDataException createInexactError(String cause) {
    return InvalidDataException.unsupported(
        "the adapters cannot be summed exactly: %s. Merge each into its base, and sum the merged models",
        cause);
  }
}
