package io.tensorckpt.format.onnx;

import io.tensorckpt.format.DeclaredQuantization;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Finds the scale and the zero point of each quantized tensor, from the nodes that consume it. */
final class QuantizationResolver {
  private static final String QUANTIZED = "_quantized";
  private static final long LAST_AXIS = -1;

  /** For an operator that has no such input. */
  private static final int NO_INPUT = Integer.MAX_VALUE;

  private final Map<String, DeclaredQuantization> byCodes = new LinkedHashMap<>();

  void recordNode(NodeProto node) {
    switch (node.opType) {
      case "DequantizeLinear" -> recordInputs(node, 0, 1, 2, node.axis);
      case "QLinearMatMul" -> recordInputs(node, 3, 4, 5, LAST_AXIS);
      case "QLinearConv" -> recordInputs(node, 3, 4, 5, 0);
      case "QGemm" -> recordInputs(node, 3, 4, 5, node.transposesWeight ? 0 : 1);
      case "DynamicQuantizeMatMul" -> recordInputs(node, 1, 2, 3, LAST_AXIS);
      case "MatMulIntegerToFloat" -> recordInputs(node, 1, 3, 5, LAST_AXIS);
      case "MatMulInteger" -> recordInputs(node, 1, NO_INPUT, 3, LAST_AXIS);
      case "ConvInteger" -> recordInputs(node, 1, NO_INPUT, 3, 0);
      case "QAttention" -> recordInputs(node, 1, 4, NO_INPUT, LAST_AXIS);
      case "MatMulNBits" ->
          recordInputs(node, 1, hasPlainBlocks(node) ? 2 : NO_INPUT, 3, LAST_AXIS);
      case "MatMulBnb4" -> recordUnsupported(node, 1);
      case "GatherBlockQuantized" -> recordUnsupported(node, 0);
      default -> {}
    }
  }

  private void recordInputs(NodeProto node, int codes, int scale, int zeroPoint, long axis) {
    String name = findInput(node, codes);
    if (name != null) {
      byCodes.putIfAbsent(
          name,
          new DeclaredQuantization(
              name,
              findInput(node, scale),
              findInput(node, zeroPoint),
              axis,
              node.blockSize,
              node.opType,
              node.opType.equals("MatMulNBits")
                  ? new DeclaredQuantization.PackedMatrix(
                      node.bits, node.inputCount, node.outputCount)
                  : null));
    }
  }

  /** Returns whether a MatMulNBits has neither group indices nor codes in a GPU kernel's order. */
  private static boolean hasPlainBlocks(NodeProto node) {
    return findInput(node, 4) == null && !node.isPrepacked;
  }

  private void recordUnsupported(NodeProto node, int codes) {
    recordInputs(node, codes, NO_INPUT, NO_INPUT, 0);
  }

  private static @Nullable String findInput(NodeProto node, int index) {
    return index < node.inputs.size() && !node.inputs.get(index).isEmpty()
        ? node.inputs.get(index)
        : null;
  }

  /**
   * Returns the quantizations of stored tensors. Where another node applies the scale, as after a
   * MatMulInteger or a Gather, it is found by the names that ONNX Runtime's quantizer gives.
   */
  List<DeclaredQuantization> resolve(Set<String> storedNames) {
    return storedNames.stream()
        .sorted()
        .filter(name -> byCodes.containsKey(name) || name.endsWith(QUANTIZED))
        .flatMap(name -> Stream.ofNullable(resolveTensor(name, storedNames)))
        .toList();
  }

  private @Nullable DeclaredQuantization resolveTensor(String codes, Set<String> storedNames) {
    DeclaredQuantization declared = byCodes.get(codes);
    String scale = findCompanion(codes, "_scale", storedNames);
    String zeroPoint = findCompanion(codes, "_zero_point", storedNames);
    if (declared == null) {
      return scale == null
          ? null
          : new DeclaredQuantization(codes, scale, zeroPoint, null, 0, "", null);
    }
    return switch (declared.operator()) {
      case "MatMulInteger", "ConvInteger" -> copyWith(declared, scale, declared.zeroPoint());
      case "QAttention" -> copyWith(declared, declared.scale(), zeroPoint);
      default -> declared;
    };
  }

  private static DeclaredQuantization copyWith(
      DeclaredQuantization declared, @Nullable String scale, @Nullable String zeroPoint) {
    return new DeclaredQuantization(
        declared.codes(), scale, zeroPoint, declared.axis(), 0, declared.operator(), null);
  }

  private static @Nullable String findCompanion(
      String codes, String suffix, Set<String> storedNames) {
    return Stream.of(codes.replaceFirst(QUANTIZED + "$", "") + suffix, codes + suffix)
        .filter(storedNames::contains)
        .findFirst()
        .orElse(null);
  }
}
