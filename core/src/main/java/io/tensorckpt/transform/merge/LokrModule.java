package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.FactorMath;
import java.util.Set;
import java.util.stream.Stream;

/** LoKr: the delta is the Kronecker product of two matrices, each full or of low rank. */
final class LokrModule extends AdapterModule {
  static final String MARKER = ".lokr_";

  private static final Set<String> KNOWN_SUFFIXES =
      Set.of("w1", "w1_a", "w1_b", "w2", "w2_a", "w2_b", "t2", ALPHA, MAGNITUDE, INPUT_MAGNITUDE);

  LokrModule(String name) {
    super(name, MARKER, KNOWN_SUFFIXES);
  }

  @Override
  TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation) {
    TensorDescriptor outer = getOperand("w1", "t1");
    TensorDescriptor inner = getOperand("w2", "t2");
    if (outer.shape().rank() != 2 || inner.shape().rank() == 3) {
      // PEFT broadcasts the operands of a 1D convolution along other axes than LyCORIS does.
      throw InvalidDataException.unsupported(
          "the adapter's '%s' has LoKr operands of shapes %s and %s, which are unsupported",
          getFirstKey(), outer.shape(), inner.shape());
    }
    requireDeltaShape(
        weight,
        Shape.of(
            outer.shape().dim(0) * inner.shape().dim(0),
            outer.shape().stride(0) * inner.shape().stride(0)));
    String lowRankSuffix = hasTensor("w2_b") ? "w2_b" : "w1_b";
    // Two full operands have no rank. PEFT then divides by the config's, and LyCORIS ignores alpha.
    boolean hasRank = hasTensor(lowRankSuffix);
    return applyMagnitudes(
        FactorMath.addKroneckerProduct(
            weight,
            hasRank ? applyAlpha(outer) : outer,
            inner,
            hasRank
                ? computeScale(config, getMatrix(lowRankSuffix).shape().dim(0))
                : config.computeScale(name(), config.getRank(name()))));
  }

  private TensorDescriptor getOperand(String suffix, String coreSuffix) {
    if (!hasTensor(suffix)) {
      Product product = getProduct(suffix, coreSuffix);
      return FactorMath.multiply(product.left(), product.right());
    } else if (Stream.of(suffix + "_a", suffix + "_b", coreSuffix).anyMatch(this::hasTensor)) {
      throw createUnknownTensorError(getTensor(suffix));
    }
    return getMatrix(suffix);
  }
}
