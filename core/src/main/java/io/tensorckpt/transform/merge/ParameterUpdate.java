package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.FactorMath;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.Set;
import java.util.function.BooleanSupplier;

/**
 * The LoRA factors of a parameter that is a matrix, or a stack of one matrix for each expert.
 *
 * @param a of shape {@code [experts, rank, inputs]}
 * @param b of shape {@code [experts, outputs, rank]}
 */
record ParameterUpdate(TensorDescriptor a, TensorDescriptor b) {
  /** Takes factors that have the experts on their first axis, as mlx-lm's do. */
  static ParameterUpdate fromStacks(LoraModule module) {
    requireOnlyFactors(module);
    TensorDescriptor a = module.getMatrix("A.weight");
    TensorDescriptor b = module.getMatrix("B.weight");
    if (a.shape().rank() != 3
        || b.shape().rank() != 3
        || a.shape().dim(0) != b.shape().dim(0)
        || a.shape().dim(1) != b.shape().dim(2)) {
      throw AdapterModule.createMismatchError(a, b);
    }
    return new ParameterUpdate(a, b);
  }

  /**
   * PEFT flattens A from {@code [experts, rank, inputs]}, and B from {@code [outputs, rank,
   * experts]}.
   */
  static ParameterUpdate fromPeft(LoraModule module, TensorDescriptor parameter) {
    requireOnlyFactors(module);
    TensorDescriptor a = module.getFactorA();
    TensorDescriptor b = module.getFactorB();
    long expertCount = getStackShape(parameter.shape()).dim(0);
    if (expertCount == 0 || expertCount > Short.MAX_VALUE || module.getRank() % expertCount != 0) {
      throw AdapterModule.createMismatchError(a, parameter);
    }
    long rank = module.getRank() / expertCount;
    return new ParameterUpdate(
        AdapterModule.reshape(a, expertCount, rank, a.shape().stride(0)),
        AdapterModule.reshape(
            expertCount == 1 ? b : FactorMath.deinterleave(b, (int) expertCount),
            expertCount,
            b.shape().dim(0),
            rank));
  }

  private static void requireOnlyFactors(LoraModule module) {
    if (!module.tensors().keySet().equals(Set.of("A.weight", "B.weight"))) {
      throw InvalidDataException.invalidArgument(
          "the adapter's module '%s' has the tensors %s; expected A.weight and B.weight",
          module.name(), module.tensors().keySet());
    }
  }

  /** Returns {@code shape} with an axis for one expert if it is that of a matrix. */
  static Shape getStackShape(Shape shape) {
    return shape.rank() == 3
        ? shape
        : shape.rank() == 2 ? Shape.of(1, shape.dim(0), shape.dim(1)) : Shape.of(0, 0, 0);
  }

  long getRank() {
    return a.shape().dim(1);
  }

  /**
   * Adds the delta to the parameter {@code key}.
   *
   * @param isSquareTransposed whether a square expert takes the transpose of {@code B * A}
   */
  void applyTo(
      ModelParameters parameters, String key, double scale, BooleanSupplier isSquareTransposed) {
    TensorDescriptor parameter = parameters.getFloatingTarget(key, a.name());
    Shape shape = getStackShape(parameter.shape());
    long expertCount = a.shape().dim(0);
    boolean matchesDirectly =
        shape.equals(Shape.of(expertCount, b.shape().dim(1), a.shape().dim(2)));
    boolean matchesTransposed =
        parameter.shape().equals(Shape.of(expertCount, a.shape().dim(2), b.shape().dim(1)));
    if (!matchesDirectly && !matchesTransposed) {
      throw AdapterModule.createMismatchError(a, parameter);
    }
    boolean isTransposed =
        !matchesDirectly || (matchesTransposed && isSquareTransposed.getAsBoolean());
    parameters.updateMatrices(
        key,
        (expert, firstRow, rows) -> {
          TensorDescriptor left =
              isTransposed ? a.selectRow(expert).transpose() : b.selectRow(expert);
          TensorDescriptor right =
              isTransposed ? b.selectRow(expert).transpose() : a.selectRow(expert);
          return TensorMath.addLowRankProduct(
              rows, left.sliceRows(firstRow, rows.shape().dim(0)), right, scale);
        });
  }
}
