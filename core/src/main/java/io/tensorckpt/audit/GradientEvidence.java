package io.tensorckpt.audit;

import io.tensorckpt.scan.TensorDiff;
import java.io.Serializable;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Finds a step whose weights changed, though not as a result of gradients. */
final class GradientEvidence implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_MATRIX_ELEMENTS = 64;
  private static final double MAX_WEIGHT_DECAY = 0.05;

  /** The LoRA factor that is initialized to zero. */
  private static final Pattern ZERO_INITIALIZED_FACTOR =
      Pattern.compile("lora_(B|up|embedding_A)\\b");

  private boolean hasDecayedMatrix;
  private boolean hasOtherChange;
  private boolean hasZeroFactor;
  private boolean hasNonzeroFactor;

  void add(TensorDiff diff, TensorDiff.Metrics metrics) {
    if (ZERO_INITIALIZED_FACTOR.matcher(diff.getName()).find()) {
      boolean isZero = metrics.l2Norm() == 0 && metrics.baseL2Norm() == 0;
      hasZeroFactor |= isZero;
      hasNonzeroFactor |= !isZero;
    }
    if (metrics.l2Diff() != 0) {
      // The difference equals the decrease of the norm only if the tensor was scaled.
      boolean isDecayed =
          metrics.l2Diff() <= 1.02 * (metrics.baseL2Norm() - metrics.l2Norm())
              && metrics.relativeL2() < MAX_WEIGHT_DECAY;
      hasDecayedMatrix |= isDecayed && diff.getNumel() >= MIN_MATRIX_ELEMENTS;
      hasOtherChange |= !isDecayed;
    }
  }

  void merge(GradientEvidence other) {
    hasDecayedMatrix |= other.hasDecayedMatrix;
    hasOtherChange |= other.hasOtherChange;
    hasZeroFactor |= other.hasZeroFactor;
    hasNonzeroFactor |= other.hasNonzeroFactor;
  }

  /** Returns why the change is not training, or null if it may be. */
  @Nullable String findFault() {
    if (hasZeroFactor && !hasNonzeroFactor) {
      return "the adapter has no effect: every lora_B has been zero";
    }
    return hasDecayedMatrix && !hasOtherChange ? "only weight decay has changed the weights" : null;
  }
}
