package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.TrainingStateDetector.Category;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.util.ArrayList;
import java.util.List;

/**
 * The roles of a checkpoint and of its tensors.
 *
 * @param isTrainingState whether the checkpoint holds nothing but training state
 * @param tensors the input tensors in order, with {@link TensorDescriptor#isTrainingState} assigned
 */
record Classification(Role role, boolean isTrainingState, List<TensorDescriptor> tensors) {
  /** The length of the state of torch's CPU generator. */
  private static final int TORCH_RNG_BYTES = 5056;

  /**
   * Classifies by structure. {@code fileName} counts only if it is a trainer's or a loader's exact
   * name, and the tensors do not contradict it.
   *
   * @param isFailed whether some tensors could not be read
   */
  static Classification of(List<TensorDescriptor> tensors, String fileName, boolean isFailed) {
    List<Category> categories = TrainingStateDetector.categorize(tensors);
    List<TensorDescriptor> flagged = flagState(tensors, categories);
    List<TensorDescriptor> weights = flagged.stream().filter(it -> !it.isTrainingState()).toList();
    boolean hasOptimizer = categories.contains(Category.OPTIMIZER);
    if (weights.stream().allMatch(it -> isAuxiliary(it, hasOptimizer))) {
      // The tensors that a failure hides may be weights.
      boolean hasState =
          !isFailed
              && (weights.size() < tensors.size()
                  || weights.stream().anyMatch(Classification::isTorchRngState));
      if (hasState || TrainerFileNames.isStateFile(fileName)) {
        boolean isOptimizer = hasOptimizer || TrainerFileNames.isOptimizerFile(fileName);
        return ofState(isOptimizer ? Role.OPTIMIZER : Role.OTHER, tensors);
      }
    } else if (TrainerFileNames.isOptimizerFile(fileName)
        && weights.stream().allMatch(Classification::isUnnamedVector)) {
      return ofState(Role.OPTIMIZER, tensors);
    }
    if (AdapterDetector.isAdapter(weights, fileName)) {
      return new Classification(Role.ADAPTER, false, flagged);
    }
    boolean isModel = isFailed || weights.stream().anyMatch(it -> it.dtype().isFloating());
    return new Classification(isModel ? Role.MODEL : Role.OTHER, false, flagged);
  }

  /** Classifies all of {@code tensors} as training state. */
  static Classification ofState(Role role, List<TensorDescriptor> tensors) {
    return new Classification(
        role, true, tensors.stream().map(TensorDescriptor::asTrainingState).toList());
  }

  /**
   * Returns {@code tensors} with {@link TensorDescriptor#isTrainingState} assigned by their paths.
   */
  static List<TensorDescriptor> flagState(List<TensorDescriptor> tensors) {
    return flagState(tensors, TrainingStateDetector.categorize(tensors));
  }

  private static List<TensorDescriptor> flagState(
      List<TensorDescriptor> tensors, List<Category> categories) {
    List<TensorDescriptor> flagged = new ArrayList<>(tensors.size());
    for (int i = 0; i < tensors.size(); i++) {
      TensorDescriptor tensor = tensors.get(i);
      flagged.add(categories.get(i) == Category.WEIGHT ? tensor : tensor.asTrainingState());
    }
    return List.copyOf(flagged);
  }

  /** Returns whether a file of state may hold it: a counter, a seed, or Paddle's master copy. */
  private static boolean isAuxiliary(TensorDescriptor tensor, boolean hasOptimizer) {
    return (hasOptimizer && tensor.name().startsWith("master_weights."))
        || (isUnnamedVector(tensor)
            && (tensor.shape().rank() == 0 || !tensor.dtype().isFloating()));
  }

  /** Returns whether neither its rank nor its name shows it to be a weight. */
  private static boolean isUnnamedVector(TensorDescriptor tensor) {
    return tensor.shape().rank() <= 1 && !TrainingStateDetector.isParameterName(tensor.name());
  }

  private static boolean isTorchRngState(TensorDescriptor tensor) {
    return tensor.dtype() == DType.UINT8 && tensor.numel() == TORCH_RNG_BYTES;
  }
}
