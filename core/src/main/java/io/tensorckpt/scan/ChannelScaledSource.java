package io.tensorckpt.scan;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.transform.compute.ComputedFloats;

/** A tensor with each index of one axis multiplied by its own scale. */
final class ChannelScaledSource extends ComputedFloats {
  private static final long serialVersionUID = 1;

  private final long stride;
  private final double[] scales;

  ChannelScaledSource(TensorDescriptor tensor, int axis, double[] scales) {
    super(tensor.numel(), toFloat32(tensor));
    stride = tensor.shape().stride(axis);
    this.scales = scales;
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values input = openValues(0, session);
    return (first, destination, destinationOffset, count) -> {
      input.read(first, destination, destinationOffset, count);
      for (int i = 0; i < count; i++) {
        double scale = scales[(int) ((first + i) / stride % scales.length)];
        destination[destinationOffset + i] = (float) (destination[destinationOffset + i] * scale);
      }
    };
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    collectPartRanges(0, from, to, sink);
  }
}
