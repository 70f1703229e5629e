package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** IA3: a vector scales the layer's outputs, or the inputs of a feed-forward layer. */
final class Ia3Module extends AdapterModule {
  static final String MARKER = ".ia3_";

  private static final String VECTOR = "l";

  Ia3Module(String name) {
    super(name, MARKER, Set.of(VECTOR));
  }

  @Override
  TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation) {
    Shape shape = weight.shape();
    int axis = scalesInputs(config) ? 1 : 0;
    if (shape.rank() == 2 && orientation.isTransposed(weight, axis, getMatrix(VECTOR).numel())) {
      axis = 1 - axis;
    }
    return scaleAxis(weight, axis, config);
  }

  @Override
  @Nullable TensorDescriptor mergeIntoBias(@Nullable TensorDescriptor bias, AdapterConfig config) {
    return bias == null || scalesInputs(config) ? null : scaleAxis(bias, 0, config);
  }

  /** The vector of a linear layer is a row for inputs and a column for outputs. */
  private boolean scalesInputs(AdapterConfig config) {
    Shape shape = getMatrix(VECTOR).shape();
    return (shape.rank() == 2 && shape.numel() > 1)
        ? shape.dim(0) == 1
        : config.isFeedForwardModule(name());
  }

  private TensorDescriptor scaleAxis(TensorDescriptor tensor, int axis, AdapterConfig config) {
    TensorDescriptor vector = getMatrix(VECTOR);
    if (tensor.shape().rank() <= axis || tensor.shape().dim(axis) != vector.numel()) {
      throw createMismatchError(vector, tensor);
    }
    TensorDescriptor scaled =
        TensorMath.scaleAlongAxis(tensor, vector, tensor.shape().stride(axis));
    double strength = config.strength();
    return strength == 1
        ? scaled
        : TensorMath.computeWeightedSum(List.of(tensor, scaled), 1 - strength, strength);
  }
}
