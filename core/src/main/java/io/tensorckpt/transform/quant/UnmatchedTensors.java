package io.tensorckpt.transform.quant;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/** Finds tensors that belong to a quantization layout but to no {@link QuantizedWeight}. */
final class UnmatchedTensors {
  /** The last name component of integer buffers that unquantized models have too. */
  private static final Pattern INTEGER_BUFFER =
      Pattern.compile("(.*_)?(bias|mask|ids|index|idx|idxs|tid2eid)");

  private final List<TensorDescriptor> tensors;

  /** The first unmatched tensor directly in each module, by the module's name and a dot. */
  private final Map<String, String> siblingsByModule = new HashMap<>();

  /** As {@link #siblingsByModule}, for tensors that are named after the module's weight. */
  private final Map<String, String> weightSiblingsByModule = new HashMap<>();

  UnmatchedTensors(List<TensorDescriptor> allTensors, List<QuantizedWeight> weights) {
    Set<String> matchedNames = new HashSet<>();
    weights.forEach(weight -> weight.listTensors().forEach(part -> matchedNames.add(part.name())));
    tensors =
        allTensors.stream()
            .filter(tensor -> !weights.isEmpty() || hasCodeDtype(tensor))
            .filter(tensor -> !tensor.isTrainingState() && !matchedNames.contains(tensor.name()))
            .filter(tensor -> !QuantizedWeight.isActivationParameter(tensor.name()))
            .toList();
    for (TensorDescriptor tensor : tensors) {
      String localName = QuantizedWeight.getLocalName(tensor.name());
      if (!INTEGER_BUFFER.matcher(localName).matches()) {
        siblingsByModule.putIfAbsent(getModulePrefix(tensor.name()), localName);
      }
      if (localName.startsWith("weight_")) {
        weightSiblingsByModule.putIfAbsent(getModulePrefix(tensor.name()), localName);
      }
    }
  }

  /** Returns those that cannot be plain values in a model whose config declares quantization. */
  List<TensorDescriptor> listQuantizedParts() {
    return tensors.stream().filter(UnmatchedTensors::isQuantizedPart).toList();
  }

  /**
   * Checks that the module of {@code weight} has no other tensor that may change its values, such
   * as {@code weight_offset}. A module with packed codes holds nothing but one weight and a bias.
   */
  void requireNoneInModule(QuantizedWeight weight) {
    String prefix = getModulePrefix(weight.name());
    String sibling =
        (weight.getCodesLocalName().equals("weight") ? weightSiblingsByModule : siblingsByModule)
            .get(prefix);
    if (sibling != null && weight.name().equals(prefix + "weight")) {
      throw InvalidDataException.unsupported(
          "its module has the tensor '%s' of an unknown scheme", sibling);
    }
  }

  private static boolean isQuantizedPart(TensorDescriptor tensor) {
    String localName = QuantizedWeight.getLocalName(tensor.name());
    return localName.startsWith("weight_scale")
        || (hasCodeDtype(tensor)
            && (tensor.shape().rank() >= 2 || localName.equals("weight"))
            && !INTEGER_BUFFER.matcher(localName).matches());
  }

  private static boolean hasCodeDtype(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    return dtype.kind() == DType.Kind.FLOAT
        ? dtype.unitBytes() == 1
        : dtype.isInteger() && dtype != DType.BOOL && dtype.unitBytes() <= Integer.BYTES;
  }

  private static String getModulePrefix(String name) {
    return name.substring(0, name.lastIndexOf('.') + 1);
  }
}
