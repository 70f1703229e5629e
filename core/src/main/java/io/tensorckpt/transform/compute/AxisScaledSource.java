package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import java.util.Arrays;

/** A tensor times a vector along one axis. The vector is held in memory. */
final class AxisScaledSource extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int TENSOR = 0;
  private static final int VECTOR = 1;

  private final long stride;

  /**
   * @param stride the number of consecutive elements that share a factor
   */
  AxisScaledSource(ByteSource tensor, ByteSource vector, long stride) {
    super(countElements(tensor), tensor, vector);
    this.stride = stride;
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    collectPartRanges(TENSOR, from, to, sink);
    collectAllRanges(VECTOR, sink);
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values tensor = openValues(TENSOR, session);
    float[] vector = readFloats(VECTOR, session);
    float[] factors = new float[Decoder.BATCH_SIZE];
    float[] values = new float[Decoder.BATCH_SIZE];
    Reader factorReader =
        stride == 1
            ? createRowwiseReader(
                vector.length,
                (row, column, destination, offset, count) ->
                    System.arraycopy(vector, (int) column, destination, offset, count))
            : createRowwiseReader(
                stride,
                (row, column, destination, offset, count) ->
                    Arrays.fill(
                        destination, offset, offset + count, vector[(int) (row % vector.length)]));
    return (first, destination, destinationOffset, count) -> {
      factorReader.read(first, factors, 0, count);
      tensor.read(first, values, 0, count);
      multiplyElements(factors, values, 0, count);
      System.arraycopy(values, 0, destination, destinationOffset, count);
    };
  }
}
