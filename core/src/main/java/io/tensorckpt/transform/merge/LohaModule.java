package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.transform.compute.FactorMath;
import java.util.List;
import java.util.Set;

/** LoHa: the delta is the elementwise product of two low-rank products. */
final class LohaModule extends AdapterModule {
  static final String MARKER = ".hada_";

  private static final Set<String> KNOWN_SUFFIXES =
      Set.of("w1_a", "w1_b", "t1", "w2_a", "w2_b", "t2", ALPHA, MAGNITUDE, INPUT_MAGNITUDE);

  LohaModule(String name) {
    super(name, MARKER, KNOWN_SUFFIXES);
  }

  @Override
  TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation) {
    Product first = getProduct("w1", "t1");
    Product second = getProduct("w2", "t2");
    requireDeltaShape(weight, first.getShape());
    requireDeltaShape(weight, second.getShape());
    return applyMagnitudes(
        FactorMath.addHadamardProduct(
            weight,
            List.of(applyAlpha(first.left()), first.right(), second.left(), second.right()),
            computeScale(config, first.getRank())));
  }
}
