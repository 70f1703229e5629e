package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.function.UnaryOperator;

/**
 * Applies LoRA to PEFT's {@code target_parameters}. PEFT wraps a module once for each parameter, in
 * the order of their declaration, so a key has the depth of its wrapper but no parameter name.
 */
final class ParameterTargets {
  /** The order in which transformers declares the parameters of experts. */
  private static final List<String> DECLARATION_ORDER =
      List.of("gate_up_proj", "gate_proj", "up_proj", "down_proj");

  private final AdapterConfig config;
  private final ModelParameters parameters;
  private final UnaryOperator<String> resolveName;

  /**
   * @param resolveName gives the key in {@code parameters} for a name in memory
   */
  ParameterTargets(
      AdapterConfig config, ModelParameters parameters, UnaryOperator<String> resolveName) {
    this.config = config;
    this.parameters = parameters;
    this.resolveName = resolveName;
  }

  /** Returns the name of the parameter that {@code module} changes, if the config targets one. */
  Optional<String> findParameterName(LoraModule module) {
    String owner = AdapterWeights.removeWrappers(module.name());
    List<String> names =
        config.listTargetParameters(owner).stream()
            .filter(name -> parameters.contains(resolveName.apply(name)))
            .sorted(Comparator.comparingInt(ParameterTargets::getDeclarationIndex).reversed())
            .toList();
    if (names.size() <= 1) {
      return names.stream().findFirst();
    }
    List<String> fitting = names.stream().filter(name -> hasFittingShape(module, name)).toList();
    int depth = AdapterWeights.countWrappers(module.name());
    if (fitting.size() == 1) {
      return Optional.of(fitting.get(0));
    } else if (depth < names.size()
        && names.stream().allMatch(it -> getDeclarationIndex(it) >= 0)) {
      return Optional.of(names.get(depth));
    }
    throw InvalidDataException.unsupported(
        "the shapes of the adapter's '%s' do not determine which of %s it changes",
        module.getFirstKey(), names);
  }

  void applyModule(LoraModule module, String parameterName) {
    String key = resolveName.apply(parameterName);
    ParameterUpdate update =
        ParameterUpdate.fromPeft(module, parameters.getTarget(key, module.getFirstKey()));
    update.applyTo(
        parameters,
        key,
        config.computeScale(parameterName, update.getRank()),
        () -> isSquareTransposed(parameterName));
  }

  private static int getDeclarationIndex(String name) {
    return DECLARATION_ORDER.indexOf(name.substring(name.lastIndexOf('.') + 1));
  }

  private boolean hasFittingShape(LoraModule module, String name) {
    TensorDescriptor parameter = parameters.getTarget(resolveName.apply(name), name);
    Shape stack = ParameterUpdate.getStackShape(parameter.shape());
    Shape product = module.getProductShape();
    return product.equals(Shape.of(stack.dim(1), stack.dim(2)))
        || product.equals(Shape.of(stack.dim(2), stack.dim(1)));
  }

  /** The orientation of the factors changed in PEFT 0.19.0, and again in 0.19.1. */
  private boolean isSquareTransposed(String parameterName) {
    String version = config.getPeftVersion();
    boolean isDeclaredTransposed = parameters.getTransformersNames().hasTransposedExperts();
    if (version.matches("|0\\.17\\..*|0\\.18\\.[01](\\D.*)?")) {
      return true;
    } else if (version.matches("0\\.18\\..*|0\\.19\\.[01]\\D.*")
        || !parameters.getTransformersNames().hasModelType()) {
      throw InvalidDataException.unsupported(
          "%s: the orientation of the square experts '%s' follows neither from peft_version '%.40s' nor from the model_type in the base's config.json",
          config.path(), parameterName, version);
    }
    return isDeclaredTransposed != version.equals("0.19.0");
  }
}
