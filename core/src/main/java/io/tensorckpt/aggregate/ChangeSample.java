package io.tensorckpt.aggregate;

import java.io.Serializable;
import java.util.Arrays;

/** The first changed elements of a diff, which refute most relations without a second read. */
public final class ChangeSample implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MAX_COUNT = 32;

  private final double[] values = new double[MAX_COUNT];
  private final double[] baseValues = new double[MAX_COUNT];
  private int count;

  /** Samples the first {@code length} elements of two batches. */
  ChangeSample(ValueCursor batch, ValueCursor baseBatch, int length) {
    for (int i = 0; i < length && count < MAX_COUNT; i++) {
      double value = getElement(batch, i);
      double baseValue = getElement(baseBatch, i);
      if (value != baseValue) {
        values[count] = value;
        baseValues[count++] = baseValue;
      }
    }
  }

  /** Avoids decoding the batch, whose vector loops would run too seldom to be compiled. */
  private static double getElement(ValueCursor batch, int index) {
    return batch.getDtype().fitsFloat() ? batch.getFloat(index) : batch.getDoubles()[index];
  }

  /** Returns the mean absolute change divided by the base's mean absolute deviation. */
  public double computeChangeToSpreadRatio() {
    double mean = Arrays.stream(baseValues, 0, count).average().orElse(0);
    double changeSum = 0;
    double deviationSum = 0;
    for (int i = 0; i < count; i++) {
      changeSum += Math.abs(values[i] - baseValues[i]);
      deviationSum += Math.abs(baseValues[i] - mean);
    }
    return changeSum / deviationSum;
  }

  /** Returns whether the sample is consistent with {@code relation}, whose state it modifies. */
  public boolean supports(ElementRelation relation) {
    return relation.addAll(values, baseValues, count) && relation.isPlausible();
  }
}
