package io.tensorckpt.transform.quant;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * A tensor of codes, with its companions: the scales and other parameters that decode it. It is
 * detected from names and dtypes alone, so that codes of an unsupported scheme are detected too.
 *
 * @param name the name of the decoded weight
 * @param companions by name relative to the module, such as {@code weight_scale}; torchao's by the
 *     name of the part
 */
public record QuantizedWeight(
    String name, TensorDescriptor codes, Map<String, TensorDescriptor> companions) {
  /** The last name component of packed codes that decode to their module's {@code weight}. */
  private static final Set<String> PACKED_NAMES = Set.of("qweight", "weight_packed", "W_q");

  private static final Pattern SCALE_NAME =
      Pattern.compile("(?i)scale|absmax|quant_state|codebook|^SCB$");
  private static final Pattern OTHER_COMPANION_NAME =
      Pattern.compile("zero|g_idx|quant_map|^biases$|^weight_(shape|format)$");

  /** Parameters of the activations or the KV cache, which do not affect the weight. */
  private static final Pattern ACTIVATION_PARAMETER_NAME =
      Pattern.compile(
          "^(input|output|act|qscale_act|scale_input|pre_quant|prob|[kqv]_(scale|zero)|kv_)");

  public static List<QuantizedWeight> findAll(List<TensorDescriptor> tensors) {
    NavigableMap<String, TensorDescriptor> candidates = new TreeMap<>();
    for (TensorDescriptor tensor : tensors) {
      if (isCompanionName(tensor.name())) {
        candidates.put(tensor.name(), tensor);
      }
    }
    List<QuantizedWeight> weights = new ArrayList<>();
    for (TensorDescriptor tensor : tensors) {
      if (!candidates.containsKey(tensor.name())
          && (!candidates.isEmpty() || tensor.dtype().isInteger())) {
        tryMatch(tensor, candidates).ifPresent(weights::add);
      }
    }
    return weights;
  }

  /** Called for every tensor of every diff, so the cheapest checks come first. */
  private static boolean isCompanionName(String name) {
    if (name.endsWith(".weight") || name.endsWith(".bias")) {
      return false;
    }
    String localName = getLocalName(name);
    return SCALE_NAME.matcher(localName).find()
        || OTHER_COMPANION_NAME.matcher(localName).find()
        || localName.startsWith("bitsandbytes__");
  }

  private static Optional<QuantizedWeight> tryMatch(
      TensorDescriptor codes, NavigableMap<String, TensorDescriptor> candidates) {
    String name = codes.name();
    String torchaoName = Torchao.findWeightName(name);
    if (!torchaoName.isEmpty() && (codes.dtype().isInteger() || codes.dtype().unitBytes() == 1)) {
      String prefix = Torchao.getPartPrefix(name);
      Map<String, TensorDescriptor> parts = new TreeMap<>();
      selectByPrefix(prefix, candidates)
          .forEach((key, part) -> parts.put(key.substring(prefix.length()), part));
      return parts.isEmpty()
          ? Optional.empty()
          : Optional.of(new QuantizedWeight(torchaoName, codes, parts));
    }
    String localName = getLocalName(name);
    String module = name.substring(0, name.length() - localName.length());
    DType dtype = codes.dtype();
    boolean isByteSized = dtype.unitBytes() == 1 && dtype != DType.BOOL;
    boolean mayBeCodes =
        isByteSized
            || dtype.kind() == DType.Kind.BLOCK
            || (dtype.isInteger() && dtype != DType.BOOL);
    // bitsandbytes can label its packed bytes with any dtype.
    if (!mayBeCodes && selectByPrefix(name + ".quant_state.", candidates).isEmpty()) {
      return Optional.empty();
    }
    String baseName = name.replaceFirst("_(quantized|blocks)$", "");
    Map<String, TensorDescriptor> companions = new TreeMap<>();
    for (String prefix : List.of(baseName + "_", name + ".")) {
      selectByPrefix(prefix, candidates)
          .forEach((key, candidate) -> companions.put(key.substring(module.length()), candidate));
    }
    boolean isWeight =
        PACKED_NAMES.contains(localName) || localName.equals("weight") || localName.equals("codes");
    if (isWeight || (isByteSized && codes.shape().rank() >= 2 && companions.isEmpty())) {
      addSiblings(module, candidates, companions);
    }
    boolean hasScale = companions.keySet().stream().anyMatch(key -> SCALE_NAME.matcher(key).find());
    if (!hasScale && !PACKED_NAMES.contains(localName)) {
      return Optional.empty();
    }
    String decodedName =
        PACKED_NAMES.contains(localName)
            ? module + "weight"
            : name.endsWith("_blocks") ? baseName : name;
    return Optional.of(new QuantizedWeight(decodedName, codes, companions));
  }

  private static void addSiblings(
      String module,
      NavigableMap<String, TensorDescriptor> candidates,
      Map<String, TensorDescriptor> destination) {
    String name = candidates.ceilingKey(module);
    while (name != null && name.startsWith(module)) {
      int dot = name.indexOf('.', module.length());
      if (dot < 0 && !isActivationParameter(name)) {
        destination.put(name.substring(module.length()), candidates.get(name));
      }
      // Skip all tensors of a submodule.
      name =
          candidates.higherKey(dot < 0 ? name : name.substring(0, dot + 1) + Character.MAX_VALUE);
    }
  }

  private static Map<String, TensorDescriptor> selectByPrefix(
      String prefix, NavigableMap<String, TensorDescriptor> candidates) {
    return candidates.subMap(prefix, prefix + Character.MAX_VALUE);
  }

  static boolean isActivationParameter(String name) {
    return ACTIVATION_PARAMETER_NAME.matcher(getLocalName(name)).find();
  }

  static String getLocalName(String name) {
    return name.substring(name.lastIndexOf('.') + 1);
  }

  /** The last component of the codes' name, which most companions' names start with. */
  String getCodesLocalName() {
    return getLocalName(codes.name());
  }

  String getModuleName() {
    return name.substring(0, Math.max(0, name.lastIndexOf('.')));
  }

  /** Returns the codes, followed by the companions. */
  public List<TensorDescriptor> listTensors() {
    return Stream.concat(Stream.of(codes), companions.values().stream()).toList();
  }

  /** Throws if a tensor is still quantized, since arithmetic on its codes would be wrong. */
  public static void requireDecoded(List<TensorDescriptor> tensors) {
    for (QuantizedWeight weight : findAll(tensors)) {
      try {
        weight.codes().requireDecoded();
      } catch (InvalidDataException e) {
        throw e.withTensorName(weight.name());
      }
      throw InvalidDataException.invalidArgument(
          "tensor '%s' is quantized, so dequantize cannot be false", weight.name());
    }
  }
}
