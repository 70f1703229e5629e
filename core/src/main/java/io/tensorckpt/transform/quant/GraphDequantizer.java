package io.tensorckpt.transform.quant;

import io.tensorckpt.format.DeclaredQuantization;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;

/** Decodes the tensors whose quantization a model's graph declares. */
final class GraphDequantizer {
  private GraphDequantizer() {}

  /** Returns {@code tensors} with the declared codes decoded, and without the scales of those. */
  @SuppressWarnings("ReferenceEquality") // A transform that changes a layout replaces the source.
  static List<TensorDescriptor> decodeAll(
      List<TensorDescriptor> tensors, Transform.Context context) {
    HuggingFaceNameMapper export = context.checkpoint().hubNames();
    if (export == null || export.listQuantizations().isEmpty()) {
      return tensors;
    }
    Map<String, TensorDescriptor> storedByName = new HashMap<>();
    context.checkpoint().untransformedTensors().forEach(it -> storedByName.put(it.name(), it));
    Map<String, TensorDescriptor> currentByName = new HashMap<>();
    tensors.forEach(it -> currentByName.put(it.name(), it));
    Map<String, TensorDescriptor> currentByStoredName = new HashMap<>();
    tensors.forEach(it -> currentByStoredName.put(it.storedName(), it));
    Set<String> consumedNames = new HashSet<>();
    Set<String> retainedNames = new HashSet<>();
    for (DeclaredQuantization declared : export.listQuantizations()) {
      TensorDescriptor codes =
          (declared.packedMatrix() == null ? currentByName : currentByStoredName)
              .get(declared.codes());
      TensorDescriptor stored = storedByName.get(declared.codes());
      if (codes == null || stored == null || codes.data() != stored.data() || !mayBeCodes(codes)) {
        continue;
      }
      List<TensorDescriptor> companions =
          Stream.of(declared.scale(), declared.zeroPoint())
              .flatMap(name -> Stream.ofNullable(storedByName.get(name)))
              .toList();
      TensorDescriptor result;
      try {
        result = decodeTensor(codes, declared, storedByName, context);
      } catch (InvalidDataException e) {
        result =
            codes.withDecodingFailure(
                new DecodingFailure(
                    String.valueOf(e.getMessage()),
                    ConcatenatedSource.of(
                        Stream.concat(Stream.of(codes), companions.stream())
                            .map(TensorDescriptor::data)
                            .toList())));
      }
      currentByName.put(codes.name(), result);
      for (TensorDescriptor companion : companions) {
        (result.undecoded() == null ? consumedNames : retainedNames).add(companion.name());
      }
    }
    consumedNames.removeAll(retainedNames);
    return Transforms.requireDistinctNames(
        tensors.stream()
            .filter(tensor -> !consumedNames.contains(tensor.name()))
            .map(tensor -> currentByName.getOrDefault(tensor.name(), tensor))
            .toList());
  }

  private static boolean mayBeCodes(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    return tensor.undecoded() == null && (dtype.isInteger() || dtype.unitBytes() == 1);
  }

  private static TensorDescriptor decodeTensor(
      TensorDescriptor codes,
      DeclaredQuantization declared,
      Map<String, TensorDescriptor> storedByName,
      Transform.Context context) {
    if (declared.scale() == null) {
      throw InvalidDataException.unsupported(
          "the quantization of its %s node is unsupported", declared.operator());
    }
    DeclaredQuantization.PackedMatrix matrix = declared.packedMatrix();
    if (matrix != null) {
      TensorDescriptor weight =
          MatMulNBits.decode(
              codes,
              requireParameter(declared.scale(), storedByName),
              declared.zeroPoint() == null
                  ? null
                  : requireParameter(declared.zeroPoint(), storedByName),
              matrix,
              declared.blockSize());
      // Unless names=hf has renamed it, it becomes the operand of the MatMul that it replaced.
      return codes.name().equals(codes.storedName())
          ? weight.transpose().withName(DeclaredQuantization.removePackedSuffix(codes.name()))
          : weight;
    }
    Map<String, String> namesBySuffix = new HashMap<>(Map.of(".q_scale", declared.scale()));
    if (declared.zeroPoint() != null) {
      namesBySuffix.put(".q_zero_point", declared.zeroPoint());
    }
    Map<String, TensorDescriptor> companions = new TreeMap<>();
    namesBySuffix.forEach((suffix, name) -> {
      TensorDescriptor parameter = requireParameter(name, storedByName);
      companions.put(
          QuantizedWeight.getLocalName(codes.name()) + suffix,
          parameter
              .withName(codes.name() + suffix)
              .withData(
                  parameter.dtype(),
                  expandShape(parameter.shape(), codes.shape(), declared),
                  parameter.data()));
    });
    if (companions.values().stream().map(TensorDescriptor::shape).distinct().count() > 1) {
      throw InvalidDataException.unsupported("its scales and zero points have different shapes");
    }
    QuantizedWeight weight = new QuantizedWeight(codes.name(), codes, companions);
    return ScaleTensorScheme.WITHOUT_CONFIG.decode(
        weight, new QuantizationParameters(weight, context.configs()));
  }

  private static TensorDescriptor requireParameter(
      String name, Map<String, TensorDescriptor> storedByName) {
    TensorDescriptor parameter = storedByName.get(name);
    // Subgraphs may reuse a name, and the reader then numbers the later tensors.
    if (parameter == null || storedByName.containsKey(name + "#2")) {
      throw InvalidDataException.unsupported(
          "its quantization parameter '%s' is not one stored tensor", name);
    }
    return parameter;
  }

  /** Returns the shape of a parameter at the rank of the codes, or rank 0 for a single value. */
  private static Shape expandShape(Shape parameter, Shape codes, DeclaredQuantization declared) {
    if (parameter.numel() == 1) {
      return Shape.of();
    }
    Long declaredAxis = codes.rank() == 1 ? Long.valueOf(0) : declared.axis();
    if (declaredAxis == null || declaredAxis < -codes.rank() || declaredAxis >= codes.rank()) {
      throw InvalidDataException.unsupported(
          "the graph gives no valid axis for scales of shape %s and codes of shape %s",
          parameter, codes);
    }
    int axis = Math.floorMod(declaredAxis, codes.rank());
    long[] dims = codes.dims();
    boolean isBlocked = declared.blockSize() > 0;
    if (!isBlocked) {
      Arrays.fill(dims, 1);
    }
    long blockSize = Math.max(1, declared.blockSize());
    dims[axis] = codes.dim(axis) / blockSize;
    Shape expanded = Shape.of(dims);
    if (codes.dim(axis) % blockSize != 0
        || (isBlocked ? !parameter.equals(expanded) : parameter.numel() != expanded.numel())) {
      throw InvalidDataException.unsupported(
          "scales of shape %s do not divide axis %d of shape %s into whole blocks of %d",
          parameter, axis, codes, blockSize);
    }
    return expanded;
  }
}
