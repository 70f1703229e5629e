package io.tensorckpt.format;

import java.io.Serializable;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The tensors that a model's graph combines as {@code (codes - zeroPoint) * scale}.
 *
 * @param scale null if the graph's scheme is unsupported
 * @param axis the axis along which the scales vary, negative from the end; null if it is unknown
 * @param blockSize the number of elements along {@code axis} that share a scale; 0 for one
 * @param operator the type of the node that consumes the codes
 * @param packedMatrix null unless that node is a MatMulNBits
 */
public record DeclaredQuantization(
    String codes,
    @Nullable String scale,
    @Nullable String zeroPoint,
    @Nullable Long axis,
    long blockSize,
    String operator,
    @Nullable PackedMatrix packedMatrix)
    implements Serializable {
  /** The attributes of a MatMulNBits node, whose codes do not have the weight's shape. */
  public record PackedMatrix(long bits, long inputCount, long outputCount)
      implements Serializable {}

  private static final Pattern PACKED_SUFFIX = Pattern.compile("(?<=.)_Q\\d(G\\d+)?$");

  /**
   * Returns the name of a weight or a node before ONNX Runtime replaced its MatMul by a
   * MatMulNBits.
   */
  public static String removePackedSuffix(String name) {
    return PACKED_SUFFIX.matcher(name).replaceFirst("");
  }
}
