package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** LoRA and DoRA: the delta is {@code B * A}. */
final class LoraModule extends AdapterModule {
  static final String MARKER = ".lora_";
  static final String BIAS = "B.bias";

  /** The Tucker core of a convolution, between B and A. */
  private static final String CORE = "mid.weight";

  private static final Set<String> KNOWN_SUFFIXES =
      Set.of(
          "A.weight",
          "B.weight",
          "embedding_A",
          "embedding_B",
          MAGNITUDE,
          INPUT_MAGNITUDE,
          BIAS,
          CORE,
          ALPHA);

  LoraModule(String name) {
    super(name, MARKER, KNOWN_SUFFIXES);
  }

  boolean isEmbedding() {
    return hasTensor("embedding_A");
  }

  boolean hasBias() {
    return hasTensor(BIAS);
  }

  boolean usesDora(AdapterConfig config) {
    return config.isSet("use_dora") || hasMagnitudes();
  }

  /** Returns the name suffix of the factor {@code letter}, which is "A" or "B". */
  String getFactorSuffix(String letter) {
    return isEmbedding() ? "embedding_" + letter : letter + ".weight";
  }

  /** Returns A, of shape {@code [rank, inputs, kernel...]}. */
  TensorDescriptor getFactorA() {
    TensorDescriptor a = getMatrix(getFactorSuffix("A"));
    return hasTensor(CORE) ? contractCore(getMatrix(CORE), a) : a;
  }

  /** Returns B, of shape {@code [outputs, rank, 1...]}. */
  TensorDescriptor getFactorB() {
    TensorDescriptor b = getTensor(getFactorSuffix("B"));
    long rank = getRank();
    if (b.shape().rank() < 2
        || b.numel() == 0
        || b.shape().dim(1) != rank
        || b.numel() != b.shape().dim(0) * rank) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' has shape %s; expected [outputs, %d]", b.name(), b.shape(), rank);
    }
    return applyAlpha(b);
  }

  long getRank() {
    return getFactorA().shape().dim(0);
  }

  /** Returns the shape of {@code B * A}. */
  Shape getProductShape() {
    long[] dims = getFactorA().shape().dims();
    dims[0] = getFactorB().shape().dim(0);
    return Shape.of(dims);
  }

  double computeScale(AdapterConfig config) {
    return computeScale(config, getRank());
  }

  @Override
  TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation) {
    TensorDescriptor a = getFactorA();
    TensorDescriptor b = getFactorB();
    Shape product = getProductShape();
    boolean matchesDirectly = !isEmbedding() && isSameLayout(weight.shape(), product);
    boolean matchesTransposed =
        product.rank() == 2 && weight.shape().equals(Shape.of(product.dim(1), product.dim(0)));
    if (!matchesDirectly && !matchesTransposed) {
      throw InvalidDataException.invalidArgument(
          "the adapter's '%s' of shape %s, with B of shape %s, does not fit '%s', a %s tensor of shape %s",
          a.name(), a.shape(), b.shape(), weight.name(), weight.dtype(), weight.shape());
    }
    boolean isTransposed =
        !matchesDirectly || (matchesTransposed && orientation.isTransposed(weight.name()));
    TensorDescriptor merged =
        TensorMath.addLowRankProduct(
            weight,
            isTransposed ? a.transpose() : b,
            isTransposed ? b.transpose() : a,
            computeScale(config));
    return usesDora(config) ? scaleToMagnitudes(merged, isTransposed) : merged;
  }

  /** UNets store some projections as linear layers or as 1 x 1 convolutions, interchangeably. */
  private static boolean isSameLayout(Shape weight, Shape product) {
    return weight.equals(product)
        || (Math.min(weight.rank(), product.rank()) == 2
            && weight.dim(0) == product.dim(0)
            && weight.numel() == product.numel());
  }

  @Override
  @Nullable TensorDescriptor mergeIntoBias(@Nullable TensorDescriptor bias, AdapterConfig config) {
    if (!hasBias()) {
      return null;
    }
    TensorDescriptor delta = getTensor(BIAS);
    if (bias == null) {
      throw InvalidDataException.invalidArgument(
          "the adapter's tensor '%s' changes a bias that the base does not have", delta.name());
    } else if (!delta.shape().equals(bias.shape())) {
      throw createMismatchError(delta, bias);
    }
    return TensorMath.computeWeightedSum(List.of(bias, applyAlpha(delta)), 1, computeScale(config));
  }
}
