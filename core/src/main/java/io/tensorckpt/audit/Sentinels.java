package io.tensorckpt.audit;

import io.tensorckpt.aggregate.ValueCursor;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Arrays;
import java.util.regex.Pattern;

/**
 * Recognizes the tensors that hold Inf by design. A running extremum starts at the Inf that every
 * value replaces, and an additive mask holds 0 and -Inf. The name alone is never sufficient.
 */
final class Sentinels {
  private static final Pattern EXTREMUM_NAME =
      Pattern.compile("(?i)(^|[./])(best(_\\w+)?|(min|max)_val|kth_value)$");
  private static final Pattern MASK_NAME = Pattern.compile("(?i)(^|[./_])mask$");

  private Sentinels() {}

  static boolean hasExtremumName(TensorMetadata tensor) {
    return EXTREMUM_NAME.matcher(tensor.name()).find();
  }

  /** Returns whether the name and the shape are those of an extremum or a mask. */
  static boolean isCandidate(TensorMetadata tensor) {
    return tensor.shape().numel() == 1
        ? hasExtremumName(tensor)
        : MASK_NAME.matcher(tensor.name()).find();
  }

  /** A mask without a zero would exclude every position. */
  static boolean isSentinel(TensorMetadata tensor, TensorStats.Counts counts) {
    return isCandidate(tensor)
        && counts.infs() > 0
        && counts.infs() + counts.zeros() == tensor.numel()
        && (counts.zeros() > 0 || tensor.numel() == 1);
  }

  /** Reads a sentinel again, because the statistics do not hold the sign of an Inf. */
  static boolean hasUnexpectedSign(TensorDescriptor tensor, ReadSession session) {
    boolean isMinimum = tensor.name().endsWith("min_val");
    if (tensor.numel() == 1 && !isMinimum && !tensor.name().endsWith("max_val")) {
      return false;
    }
    double unexpected = isMinimum ? Double.NEGATIVE_INFINITY : Double.POSITIVE_INFINITY;
    ValueCursor cursor =
        new ValueCursor(session, ValueCursor.Side.LOADED, tensor, tensor.data(), 0, tensor.numel());
    for (int length = cursor.next(); length > 0; length = cursor.next()) {
      if (Arrays.stream(cursor.getDoubles(), 0, length).anyMatch(value -> value == unexpected)) {
        return true;
      }
    }
    return false;
  }
}
