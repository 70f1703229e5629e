package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import java.util.Arrays;

/**
 * A float32 image with channels last, inside a larger buffer. It converts from and to planes a few
 * channels at a time, so that each cache line of the buffer is visited once.
 *
 * @param start the index in {@code buffer} of the first pixel
 */
record InterleavedImage(
    float[] buffer,
    int start,
    int height,
    int width,
    int channels,
    int rowStride,
    int pixelStride) {
  /** The floats in a cache line. */
  private static final int PLANE_GROUP = 16;

  /** Zeroes the first {@code length} elements of the buffer, except the image's rows. */
  void clearPadding(int length) {
    int end = 0;
    for (int row = 0; row < height; row++) {
      Arrays.fill(buffer, end, start + row * rowStride, 0);
      end = start + row * rowStride + width * pixelStride;
    }
    Arrays.fill(buffer, end, length, 0);
  }

  /** Reads an image with channels last, which starts at {@code offset} of {@code source}. */
  void readPixels(Values source, long offset) {
    int run = pixelStride == channels ? Math.max(1, width) : 1;
    for (int row = 0; row < height; row++) {
      for (int column = 0; column < width; column += run) {
        source.read(
            offset + ((long) row * width + column) * channels,
            buffer,
            start + row * rowStride + column * pixelStride,
            run * channels);
      }
    }
  }

  /** Reads an image with channels first, which starts at {@code offset} of {@code source}. */
  void readPlanes(Values source, long offset) {
    int planeLength = height * width;
    float[] planes = getPlaneBuffer();
    for (int channel = 0; channel < channels; channel += PLANE_GROUP) {
      int count = Math.min(PLANE_GROUP, channels - channel);
      source.read(offset + (long) channel * planeLength, planes, 0, count * planeLength);
      for (int row = 0; row < height; row++) {
        int pixel = start + row * rowStride + channel;
        transpose(count, width, planes, row * width, planeLength, buffer, pixel, pixelStride);
      }
    }
  }

  /**
   * Writes the image with channels first. Stops and returns false at an element that is not finite.
   */
  boolean tryWritePlanes(ResultBuffer target, long offset) {
    int planeLength = height * width;
    float[] planes = getPlaneBuffer();
    for (int channel = 0; channel < channels; channel += PLANE_GROUP) {
      int count = Math.min(PLANE_GROUP, channels - channel);
      for (int row = 0; row < height; row++) {
        int pixel = start + row * rowStride + channel;
        transpose(width, count, buffer, pixel, pixelStride, planes, row * width, planeLength);
      }
      if (!isFinite(planes, count * planeLength)) {
        return false;
      }
      target.write(offset + (long) channel * planeLength, count * planeLength, planes, 0);
    }
    return true;
  }

  private float[] getPlaneBuffer() {
    return ScratchArrays.get(Arithmetic.createForFloats(), "panels", PLANE_GROUP * height * width);
  }

  /** Copies four rows at a time, whose adjacent stores share a cache line and a bounds check. */
  private static void transpose(
      int rows,
      int columns,
      float[] x,
      int xOffset,
      int xStride,
      float[] y,
      int yOffset,
      int yStride) {
    int row = 0;
    for (; row + 4 <= rows; row += 4) {
      int source = xOffset + row * xStride;
      for (int column = 0, target = yOffset + row; column < columns; column++, target += yStride) {
        y[target] = x[source + column];
        y[target + 1] = x[source + xStride + column];
        y[target + 2] = x[source + 2 * xStride + column];
        y[target + 3] = x[source + 3 * xStride + column];
      }
    }
    for (; row < rows; row++) {
      for (int column = 0; column < columns; column++) {
        y[yOffset + column * yStride + row] = x[xOffset + row * xStride + column];
      }
    }
  }

  /** Only the largest exponent carries into the sign bit. The JIT vectorizes this form. */
  private static boolean isFinite(float[] values, int count) {
    int carries = 0;
    for (int i = 0; i < count; i++) {
      carries |= (Float.floatToRawIntBits(values[i]) & 0x7F800000) + 0x00800000;
    }
    return carries >= 0;
  }
}
