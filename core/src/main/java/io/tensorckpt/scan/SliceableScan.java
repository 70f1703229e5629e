package io.tensorckpt.scan;

import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * A scan with one record per item, which {@link AxisScan} can evaluate for each index of an axis.
 */
public abstract class SliceableScan<P extends Serializable, T> extends Scan<P, T> {
  private static final long serialVersionUID = 1;

  SliceableScan(ReadOptions options) {
    super(options);
  }

  /** Converts a record with the whole tensor's metadata to that of one index of {@code axis}. */
  abstract T toSlice(T record, int axis, long index, @Nullable String token);

  /** Returns whether {@link #evaluate} computes a spectrum, for which it reads the inputs again. */
  abstract boolean computesSpectrum();

  /** Returns {@code item} with other inputs, in the order of {@link #getInputs}. */
  abstract P withInputs(P item, List<TensorDescriptor> inputs);

  /**
   * Returns this scan, split by the option {@code axis} if that is set.
   *
   * @param readsTokens whether the rows of an embedding get the text of their tokens
   */
  public final Scan<?, T> applyAxisOption(boolean readsTokens) {
    Optional<Integer> axis = options.find(Option.AXIS);
    return axis.isPresent() ? new AxisScan<>(this, axis.get(), readsTokens) : this;
  }
}
