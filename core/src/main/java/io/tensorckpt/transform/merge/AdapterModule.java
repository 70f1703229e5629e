package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.ComputedFloats;
import io.tensorckpt.transform.compute.FactorMath;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** An adapter's tensors for one module of the base. Each method has a subclass. */
abstract class AdapterModule {
  /** A scalar that states the module's scale, in files without a config. */
  static final String ALPHA = "alpha";

  /** DoRA's norm of each output. */
  static final String MAGNITUDE = "magnitude_vector";

  /** DoRA's norm of each input, which LyCORIS trains without {@code wd_on_output}. */
  static final String INPUT_MAGNITUDE = "input_magnitude_vector";

  private static final int MAX_CORE_RANK = 1 << 12;

  /** The two factors of a matrix product. */
  record Product(TensorDescriptor left, TensorDescriptor right) {
    long getRank() {
      return right.shape().dim(0);
    }

    Shape getShape() {
      return Shape.of(left.shape().dim(0), right.shape().stride(0));
    }
  }

  private final String name;
  private final String marker;
  private final Set<String> knownSuffixes;
  private final Map<String, TensorDescriptor> tensors = new TreeMap<>();

  /**
   * @param marker the text between the module's name and a tensor's suffix in a key
   */
  AdapterModule(String name, String marker, Set<String> knownSuffixes) {
    this.name = name;
    this.marker = marker;
    this.knownSuffixes = knownSuffixes;
  }

  /** Returns {@code weight} with the module's change, which is a decoded floating-point tensor. */
  abstract TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation);

  /** Returns the changed bias, or null if the module does not change it. */
  @Nullable TensorDescriptor mergeIntoBias(@Nullable TensorDescriptor bias, AdapterConfig config) {
    return null;
  }

  final String name() {
    return name;
  }

  final String marker() {
    return marker;
  }

  /** Returns the tensors by suffix. */
  final Map<String, TensorDescriptor> tensors() {
    return tensors;
  }

  final void addTensor(String suffix, TensorDescriptor tensor) {
    // A state dict that PEFT did not save still has the adapter's name in its keys.
    String normalized = suffix.replace(".default", "").replace(MAGNITUDE + ".weight", MAGNITUDE);
    if (!knownSuffixes.contains(normalized) || tensors.put(normalized, tensor) != null) {
      throw createUnknownTensorError(tensor);
    }
  }

  static InvalidDataException createUnknownTensorError(TensorDescriptor tensor) {
    return InvalidDataException.unsupported(
        "the adapter's tensor '%s' is of an unknown kind, or a duplicate", tensor.name());
  }

  /** Returns the key of one of its tensors, for error messages. */
  final String getFirstKey() {
    return tensors.values().iterator().next().name();
  }

  final boolean hasTensor(String suffix) {
    return tensors.containsKey(suffix);
  }

  final TensorDescriptor getTensor(String suffix) {
    TensorDescriptor tensor = tensors.get(suffix);
    if (tensor == null) {
      throw InvalidDataException.invalidArgument(
          "the adapter has no tensor '%s'", name + marker + suffix);
    }
    return tensor;
  }

  /** Returns a tensor that has elements and at least two axes. */
  final TensorDescriptor getMatrix(String suffix) {
    TensorDescriptor tensor = getTensor(suffix);
    if (tensor.shape().rank() < 2 || tensor.numel() == 0) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' has shape %s; expected a non-empty matrix",
          tensor.name(), tensor.shape());
    }
    return tensor;
  }

  /**
   * Returns the product of {@code prefix_a} and {@code prefix_b}, which is a Tucker decomposition
   * if the module has the tensor {@code coreSuffix}.
   */
  final Product getProduct(String prefix, String coreSuffix) {
    TensorDescriptor left = getMatrix(prefix + "_a");
    TensorDescriptor right = getMatrix(prefix + "_b");
    if (hasTensor(coreSuffix)) {
      left = left.transpose();
      right = contractCore(getMatrix(coreSuffix), right);
    }
    if (left.shape().rank() != 2 || left.shape().dim(1) != right.shape().dim(0)) {
      throw createMismatchError(left, right);
    }
    return new Product(left, right);
  }

  static TensorDescriptor contractCore(TensorDescriptor core, TensorDescriptor inputs) {
    if (core.shape().rank() < 3
        || core.shape().dim(0) > MAX_CORE_RANK
        || core.shape().dim(1) != inputs.shape().dim(0)
        || inputs.shape().stride(1) != 1) {
      throw createMismatchError(core, inputs);
    }
    return FactorMath.contractCore(
        core, reshape(inputs, inputs.shape().dim(0), inputs.shape().dim(1)));
  }

  /** Returns the factor of the delta, apart from the value of the tensor {@link #ALPHA}. */
  final double computeScale(AdapterConfig config, long rank) {
    return hasTensor(ALPHA) ? config.strength() / (double) rank : config.computeScale(name, rank);
  }

  /** Multiplies {@code factor} by the tensor {@link #ALPHA}, whose value planning does not read. */
  final TensorDescriptor applyAlpha(TensorDescriptor factor) {
    if (!hasTensor(ALPHA)) {
      return factor;
    }
    TensorDescriptor alpha = getTensor(ALPHA);
    if (alpha.numel() != 1) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' has shape %s; expected a scalar", alpha.name(), alpha.shape());
    }
    return TensorMath.scaleAlongAxis(
        factor,
        alpha.withData(DType.FLOAT32, alpha.shape(), ComputedFloats.toFloat32(alpha)),
        factor.numel());
  }

  final boolean hasMagnitudes() {
    return hasTensor(MAGNITUDE) || hasTensor(INPUT_MAGNITUDE);
  }

  /** Scales {@code merged} to the module's magnitudes, if it has any. */
  final TensorDescriptor applyMagnitudes(TensorDescriptor merged) {
    return hasMagnitudes() ? scaleToMagnitudes(merged, false) : merged;
  }

  /**
   * @param isTransposed whether {@code merged} has a row for each input
   */
  final TensorDescriptor scaleToMagnitudes(TensorDescriptor merged, boolean isTransposed) {
    if (!hasTensor(INPUT_MAGNITUDE)) {
      return TensorMath.scaleToNorms(merged, getTensor(MAGNITUDE), isTransposed);
    }
    TensorDescriptor norms = getTensor(INPUT_MAGNITUDE);
    if (merged.shape().stride(1) != 1) {
      throw InvalidDataException.unsupported(
          "the adapter's '%s' has a magnitude for each input, which is unsupported for a kernel of shape %s",
          norms.name(), merged.shape());
    }
    return TensorMath.scaleToNorms(merged, norms, !isTransposed);
  }

  /** Throws unless {@code weight}, with the axes after its first flattened, has {@code shape}. */
  final void requireDeltaShape(TensorDescriptor weight, Shape shape) {
    if (weight.shape().rank() < 2
        || !shape.equals(Shape.of(weight.shape().dim(0), weight.shape().stride(0)))) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' gives a delta of shape %s, which does not fit '%s' of shape %s",
          getFirstKey(), shape, weight.name(), weight.shape());
    }
  }

  static InvalidDataException createMismatchError(TensorDescriptor tensor, TensorDescriptor other) {
    return InvalidDataException.invalidArgument(
        "the adapter's '%s' of shape %s does not fit '%s' of shape %s",
        tensor.name(), tensor.shape(), other.name(), other.shape());
  }

  static TensorDescriptor reshape(TensorDescriptor tensor, long... dims) {
    return tensor.withData(tensor.dtype(), Shape.of(dims), tensor.data());
  }
}
