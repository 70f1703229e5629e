package io.tensorckpt.kernel;

import io.tensorckpt.kernel.ConvAttributes.AutoPad;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * The input and output sizes of a convolution or an im2col. A <em>tap</em> is one kernel position.
 */
record ConvGeometry(long images, long channels, List<Axis> axes) {
  /**
   * At tap {@code t}, output {@code o} reads input {@code o * stride + t * dilation - padBefore}.
   */
  record Axis(long input, long taps, long stride, long dilation, long padBefore, long output) {
    long getInputIndex(long position, long tap) {
      return position * stride + tap * dilation - padBefore;
    }

    /** Returns the first tap at which {@code position} reads at or after {@code inputIndex}. */
    long findFirstTap(long position, long inputIndex) {
      long tap = -Math.floorDiv(getInputIndex(position, 0) - inputIndex, dilation);
      return Math.max(0, Math.min(taps, tap));
    }

    /** Returns the first output index whose {@code tap} reads at or after {@code inputIndex}. */
    long findFirstOutput(long inputIndex, long tap) {
      return -Math.floorDiv(getInputIndex(0, tap) - inputIndex, stride);
    }

    /**
     * Returns an axis with one tap per phase of the stride, and outputs that cover every tap's
     * inputs.
     */
    Axis toPolyphase() {
      long reach = (taps - 1) * dilation;
      return new Axis(
          input, Math.min(stride, reach + 1), stride, 1, padBefore, output + reach / stride);
    }
  }

  static ConvGeometry of(Shape x, long[] kernel, ConvAttributes attributes) {
    int rank = x.rank() - 2;
    if (rank < 1) {
      throw new InvalidDataException(
          "x must have a batch, a channel and at least one spatial dimension; got rank %d",
          x.rank());
    }
    if (kernel.length != rank) {
      throw new InvalidDataException(
          "the kernel_shape %s must have one size for each of the %d spatial axes",
          Arrays.toString(kernel), rank);
    }
    long[] strides = getPerAxisValues("strides", attributes.strides(), rank, 1);
    long[] dilations = getPerAxisValues("dilations", attributes.dilations(), rank, 1);
    long[] pads = getPerAxisValues("pads", attributes.pads(), 2 * rank, 0);
    AutoPad auto = attributes.autoPad();
    List<Axis> axes = new ArrayList<>();
    for (int i = 0; i < rank; i++) {
      long input = x.dim(i + (attributes.channelsLast() ? 1 : 2));
      if (kernel[i] < 1 || kernel[i] > Integer.MAX_VALUE || input > Integer.MAX_VALUE) {
        throw new InvalidDataException(
            "spatial axis %d needs a kernel size from 1 and an input size from 0, both below 2^31; got %d and %d",
            i, kernel[i], input);
      }
      long extent = (kernel[i] - 1) * dilations[i] + 1;
      long padding = pads[i] + pads[rank + i];
      long padBefore = pads[i];
      if (auto == AutoPad.SAME_UPPER || auto == AutoPad.SAME_LOWER) {
        padding = Math.max(0, Math.floorDiv(input - 1, strides[i]) * strides[i] + extent - input);
        padBefore = (auto == AutoPad.SAME_UPPER ? padding : padding + 1) / 2;
      }
      if (extent > input + padding) {
        throw new InvalidDataException(
            "the dilated kernel spans %d along spatial axis %d, but the padded input only %d",
            extent, i, input + padding);
      }
      long output = (input + padding - extent) / strides[i] + 1;
      axes.add(new Axis(input, kernel[i], strides[i], dilations[i], padBefore, output));
    }
    long channels = x.dim(attributes.channelsLast() ? rank + 1 : 1);
    if (channels % attributes.group() != 0) {
      throw new InvalidDataException(
          "%d channels do not divide into %d groups", channels, attributes.group());
    }
    return new ConvGeometry(x.dim(0), channels, axes);
  }

  private static long[] getPerAxisValues(
      String name, long[] attribute, int count, long defaultValue) {
    if (attribute.length == 0) {
      long[] values = new long[count];
      Arrays.fill(values, defaultValue);
      return values;
    }
    if (attribute.length != count) {
      throw new InvalidDataException(
          "%s needs %d values, not %s", name, count, Arrays.toString(attribute));
    }
    return attribute;
  }

  /**
   * Returns the geometry whose patch matrix is the polyphase decomposition of the padded input.
   * Each tap of this geometry reads one row of that matrix at a fixed shift.
   */
  ConvGeometry toPolyphase() {
    return new ConvGeometry(images, channels, axes.stream().map(Axis::toPolyphase).toList());
  }

  Shape getInputShape() {
    return Shape.of(axes.stream().mapToLong(Axis::input).toArray());
  }

  Shape getKernelShape() {
    return Shape.of(axes.stream().mapToLong(Axis::taps).toArray());
  }

  Shape getOutputShape() {
    return Shape.of(axes.stream().mapToLong(Axis::output).toArray());
  }
}
