package io.tensorckpt.aggregate;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.UncheckedIOException;
import java.util.Objects;

/**
 * Reads a real tensor sequentially as float64, for a second pass that may stop early. It uses a
 * child session, so the first pass keeps its read-ahead and its position in a compressed stream.
 */
public final class DoubleBatches {
  private static final int BATCH_SIZE = 8192;

  private final TensorDescriptor tensor;
  private final Values reader;
  private final double[] values;
  private long offset;

  DoubleBatches(TensorDescriptor tensor, ReadSession session, ValueCursor.Side side) {
    this.tensor = tensor;
    reader = Values.of(tensor, session.forInput(side));
    values = new double[(int) Math.min(BATCH_SIZE, tensor.numel())];
  }

  /** Returns the first {@code maxCount} values of {@code tensor}, or all if it has fewer. */
  public static double[] readPrefix(TensorDescriptor tensor, int maxCount, ReadSession session) {
    double[] prefix = new double[(int) Math.min(maxCount, tensor.numel())];
    readRange(tensor, Values.of(tensor, session), 0, prefix, prefix.length);
    return prefix;
  }

  /** Reads the next batch and returns its length, or 0 at the end. */
  int readNext() {
    int count = (int) Math.min(values.length, tensor.numel() - offset);
    readRange(tensor, reader, offset, values, count);
    offset += count;
    return count;
  }

  double[] getValues() {
    return values;
  }

  private static void readRange(
      TensorDescriptor tensor, Values reader, long offset, double[] target, int count) {
    try {
      reader.read(offset, target, 0, count);
    } catch (UncheckedIOException e) {
      throw tensor.wrapReadFailure(Objects.requireNonNull(e.getCause()));
    } catch (InvalidDataException e) {
      throw tensor.wrapReadFailure(e);
    }
  }
}
