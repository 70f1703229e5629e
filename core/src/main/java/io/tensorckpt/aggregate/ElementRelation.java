package io.tensorckpt.aggregate;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;

/** An elementwise relation between a tensor and its base. An instance is stateful and used once. */
public interface ElementRelation {
  /** Adds two finite elements, and returns false if they contradict the relation. */
  boolean add(double value, double baseValue);

  /** Returns whether the elements so far, which may be a sample, justify reading all of them. */
  default boolean isPlausible() {
    return true;
  }

  /** Returns whether the relation is significant, after all elements were added. */
  default boolean isSignificant() {
    return true;
  }

  /** Adds the first {@code count} elements. NaN and Inf must be the same on both sides. */
  default boolean addAll(double[] values, double[] baseValues, int count) {
    for (int i = 0; i < count; i++) {
      boolean isFinite = Double.isFinite(values[i]) && Double.isFinite(baseValues[i]);
      if (isFinite
          ? !add(values[i], baseValues[i])
          : Double.compare(values[i], baseValues[i]) != 0) {
        return false;
      }
    }
    return true;
  }

  /** Reads two tensors of equal element count, up to the first contradiction. */
  default boolean verify(TensorDescriptor loaded, TensorDescriptor base, ReadSession session) {
    DoubleBatches batches = new DoubleBatches(loaded, session, ValueCursor.Side.LOADED);
    DoubleBatches baseBatches = new DoubleBatches(base, session, ValueCursor.Side.BASE);
    for (int count = batches.readNext(); count > 0; count = batches.readNext()) {
      baseBatches.readNext();
      if (!addAll(batches.getValues(), baseBatches.getValues(), count)) {
        return false;
      }
    }
    return isPlausible() && isSignificant();
  }
}
