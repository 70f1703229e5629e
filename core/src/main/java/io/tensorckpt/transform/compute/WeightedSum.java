package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import java.util.Arrays;
import java.util.List;

/** The weighted sum of float32 tensors of one length, divided by {@code divisor}. */
final class WeightedSum extends ComputedFloats {
  private static final long serialVersionUID = 1;

  private final double[] weights;
  private final float divisor;

  WeightedSum(List<ByteSource> terms, double[] weights, float divisor) {
    super(countElements(terms.get(0)), terms.toArray(ByteSource[]::new));
    this.weights = weights;
    this.divisor = divisor;
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    for (int i = 0; i < weights.length; i++) {
      collectPartRanges(i, from, to, sink);
    }
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values[] inputs = new Values[weights.length];
    Arrays.setAll(inputs, i -> openValues(i, session));
    float[] term = new float[Decoder.BATCH_SIZE];
    float[] sums = new float[Decoder.BATCH_SIZE];
    return (first, destination, destinationOffset, count) -> {
      Arrays.fill(sums, 0, count, 0);
      for (int i = 0; i < inputs.length; i++) {
        inputs[i].read(first, term, 0, count);
        addScaled(term, (float) weights[i], sums, 0, count);
      }
      divide(sums, divisor, count);
      System.arraycopy(sums, 0, destination, destinationOffset, count);
    };
  }

  private static void divide(float[] values, float divisor, int count) {
    for (int i = 0; i < count; i++) {
      values[i] /= divisor;
    }
  }
}
