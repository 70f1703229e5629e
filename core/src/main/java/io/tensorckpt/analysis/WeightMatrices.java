package io.tensorckpt.analysis;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.StreamedMatrix;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.LongStream;

/**
 * Interprets a tensor as matrices: one for each of stacked experts, or {@code [shape[0], rest]}.
 */
public final class WeightMatrices {
  private static final Pattern EXPERT_NAME =
      Pattern.compile("(?i)expert|_exps|switch_mlp|(?<![a-z])moe(?![a-z])");

  /** No convolution kernel is this long and has this many channels. */
  private static final int MIN_UNNAMED_EXPERT_SIDE = 256;

  /** The keys of the session's inputs. The task's own read-ahead holds the data of later rows. */
  private enum Input {
    LOADED,
    BASE
  }

  private WeightMatrices() {}

  /**
   * Returns whether the first axis of a tensor selects an expert, and not another kind of matrix.
   */
  public static boolean isExpertStack(String name, Shape shape) {
    return shape.rank() == 3 && EXPERT_NAME.matcher(name).find();
  }

  /** Returns whether the first axis of a tensor selects one of several matrices. */
  public static boolean isStack(String name, Shape shape) {
    return isExpertStack(name, shape)
        || (shape.rank() == 3 && Math.min(shape.dim(1), shape.dim(2)) >= MIN_UNNAMED_EXPERT_SIDE);
  }

  /** Returns the length of the shorter side of a tensor's matrices. Its rank must be at least 2. */
  public static long getShorterSide(String name, Shape shape) {
    int axis = isStack(name, shape) ? 1 : 0;
    return Math.min(shape.dim(axis), shape.stride(axis));
  }

  static boolean isRealMatrix(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    return tensor.shape().rank() >= 2 && dtype != DType.STRING && dtype.getComponentType() == dtype;
  }

  static List<TensorDescriptor> split(TensorDescriptor tensor) {
    if (tensor.numel() == 0 || !isStack(tensor.name(), tensor.shape())) {
      return List.of(tensor);
    }
    return LongStream.range(0, tensor.shape().dim(0)).mapToObj(tensor.unpack()::selectRow).toList();
  }

  static StreamedMatrix open(TensorDescriptor tensor, ReadSession session) {
    return open(tensor, session, Input.LOADED);
  }

  static StreamedMatrix openBase(TensorDescriptor tensor, ReadSession session) {
    return open(tensor, session, Input.BASE);
  }

  /** Opens {@code loaded - base}, over the rows that both have. */
  public static StreamedMatrix openDifference(
      TensorDescriptor loaded, TensorDescriptor base, ReadSession session) {
    StreamedMatrix minuend = open(loaded, session);
    StreamedMatrix subtrahend = openBase(base, session);
    return new StreamedMatrix(
        Math.min(minuend.rows(), subtrahend.rows()),
        minuend.columns(),
        minuend.values().minus(subtrahend.values()));
  }

  private static StreamedMatrix open(TensorDescriptor tensor, ReadSession session, Input input) {
    return new StreamedMatrix(
        tensor.shape().dim(0),
        tensor.shape().stride(0),
        Values.of(tensor, session.forInput(input)));
  }

  /** Runs {@code computation}, and names {@code tensor} and its file in a failure. */
  public static <T> T computeFor(TensorDescriptor tensor, Supplier<T> computation) {
    try {
      return computation.get();
    } catch (InvalidDataException | UncheckedIOException e) {
      throw tensor.wrapReadFailure(e);
    }
  }
}
