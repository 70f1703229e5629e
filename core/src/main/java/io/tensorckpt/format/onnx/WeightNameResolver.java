package io.tensorckpt.format.onnx;

import io.tensorckpt.format.DeclaredQuantization;
import io.tensorckpt.format.HuggingFaceNameMapper;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Recovers the torch module of an anonymous weight. The exporter transposes a Linear's weight and
 * drops its name, but the bias that is added to the product keeps its name, and nodes are named
 * after their modules.
 */
final class WeightNameResolver {
  private static final String WEIGHT = ".weight";
  private static final String BIAS = ".bias";

  /** The three suffixes that ONNX Runtime's quantizer appends to a weight's name. */
  private static final String QUANTIZED = "_quantized";

  private static final String SCALE = "_scale";
  private static final String ZERO_POINT = "_zero_point";

  private static final Pattern ANONYMOUS =
      Pattern.compile("(onnx::MatMul_|val_|permute_|t_)?\\d+(" + QUANTIZED + ")?");

  /** Newer versions of that quantizer mark a Gemm's weight that they have transposed. */
  private static final String TRANSPOSED = "_Transposed";

  private static final Pattern NAMED =
      Pattern.compile("(?s)(.*\\.(?:weight|bias))(?:" + TRANSPOSED + ")?(?:" + QUANTIZED + ")?");

  private static final Set<String> PRODUCTS =
      Set.of("MatMul", "MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat");

  private record Product(String output, String module) {}

  /** Whether the quantizer transposed a named weight when it replaced its Gemm with a MatMul. */
  private enum GemmLayout {
    TRANSPOSED,
    UNCHANGED,
    UNKNOWN
  }

  private final QuantizationResolver quantizations = new QuantizationResolver();
  private final Map<String, GemmLayout> gemms = new HashMap<>();
  private final Map<String, NodeProto> dequantizers = new HashMap<>();

  private final Map<String, Product> products = new HashMap<>();
  private final Set<String> packedNames = new HashSet<>();
  private final Map<String, String> convertedFrom = new HashMap<>();
  private final Map<String, String> moduleOfBias = new HashMap<>();

  /**
   * The prefix that parameter names have and node paths do not have, by the path's first component.
   */
  private final Map<String, String> prefixes = new HashMap<>();

  /** Records a node. Must be called in topological order. */
  void recordNode(NodeProto node) {
    quantizations.recordNode(node);
    List<String> inputs = node.inputs;
    if (node.opType.equals("DequantizeLinear") && !inputs.isEmpty()) {
      dequantizers.put(inputs.get(0), node);
    } else if (PRODUCTS.contains(node.opType)
        && inputs.size() > 1
        && node.name.contains("_MatMul")) {
      recordGemm(node);
    }
    switch (node.opType) {
      case "Cast", "DequantizeLinear", "Identity" -> {
        if (!inputs.isEmpty() && ANONYMOUS.matcher(findSourceValue(inputs.get(0))).matches()) {
          convertedFrom.put(node.output, findSourceValue(inputs.get(0)));
        }
      }
      case "MatMul", "MatMulInteger" -> {
        if (inputs.size() > 1 && ANONYMOUS.matcher(findSourceValue(inputs.get(1))).matches()) {
          products.putIfAbsent(
              findSourceValue(inputs.get(1)), new Product(node.output, getModulePath(node)));
        }
      }
      case "MatMulNBits" -> {
        if (inputs.size() > 1
            && ANONYMOUS
                .matcher(DeclaredQuantization.removePackedSuffix(inputs.get(1)))
                .matches()) {
          products.putIfAbsent(inputs.get(1), new Product(node.output, getModulePath(node)));
          packedNames.add(inputs.get(1));
        }
      }
      case "Add" -> {
        for (int i = 0; i < 2 && inputs.size() == 2; i++) {
          if (inputs.get(i).endsWith(BIAS)) {
            moduleOfBias.put(inputs.get(1 - i), removeSuffix(inputs.get(i), BIAS));
          }
        }
      }
      default -> {}
    }
    for (String input : inputs) {
      if (input.endsWith(WEIGHT) || input.endsWith(BIAS)) {
        recordPrefix(getModulePath(node), input.substring(0, input.lastIndexOf('.')));
      }
    }
  }

  /**
   * The quantizer transposes a Linear's weight, but not a GPT-2 Conv1D's, whose input is a Reshape.
   */
  private void recordGemm(NodeProto node) {
    int gemm = node.name.lastIndexOf("/Gemm");
    String weight = node.inputs.get(1);
    if (gemm >= 0) {
      boolean isConv1d = node.inputs.get(0).startsWith(node.name.substring(0, gemm) + "/Reshape");
      gemms.put(weight, isConv1d ? GemmLayout.UNCHANGED : GemmLayout.TRANSPOSED);
    } else if (weight.matches(".*\\.weight(" + QUANTIZED + ")?")) {
      gemms.put(weight, GemmLayout.UNKNOWN);
    }
  }

  /** A weight keeps its stored name if the recovered name is ambiguous or already in use. */
  HuggingFaceNameMapper resolve(List<String> tensorNames) {
    Set<String> storedNames = new HashSet<>(tensorNames);
    Map<String, List<String>> candidates = new HashMap<>();
    for (String stored : storedNames) {
      String name = findOriginalName(stored);
      if (!name.isEmpty() && !storedNames.contains(name)) {
        candidates.computeIfAbsent(name, key -> new ArrayList<>()).add(stored);
      }
    }
    boolean marksTransposed =
        storedNames.stream().anyMatch(name -> name.contains(WEIGHT + TRANSPOSED));
    Map<String, OnnxNameMapper.Original> originals = new HashMap<>();
    gemms.forEach((stored, gemm) -> {
      if (stored.endsWith(WEIGHT) && gemm == GemmLayout.TRANSPOSED && !marksTransposed) {
        originals.put(stored, new OnnxNameMapper.Original(stored, true, null, null));
      }
    });
    candidates.forEach((name, stored) -> {
      if (stored.size() == 1) {
        addOriginals(stored.get(0), name, marksTransposed, originals);
      }
    });
    return new OnnxNameMapper(originals, quantizations.resolve(storedNames));
  }

  private void addOriginals(
      String stored,
      String name,
      boolean marksTransposed,
      Map<String, OnnxNameMapper.Original> originals) {
    if (packedNames.contains(stored)) {
      // Its rows are already the outputs.
      originals.put(stored, new OnnxNameMapper.Original(name, false, null, null));
      return;
    }
    GemmLayout gemm =
        marksTransposed || products.containsKey(stored)
            ? GemmLayout.UNCHANGED
            : gemms.getOrDefault(stored, GemmLayout.UNCHANGED);
    boolean transposed =
        products.containsKey(stored)
            || stored.contains(WEIGHT + TRANSPOSED)
            || gemm == GemmLayout.TRANSPOSED;
    NodeProto dequantizer = dequantizers.get(stored);
    String undecodedReason =
        gemm == GemmLayout.UNKNOWN
            ? "the graph does not say whether the quantizer transposed it"
            : dequantizer != null && dequantizer.blockSize > 0
                ? "ONNX's blocked quantization is unsupported"
                : null;
    originals.put(stored, new OnnxNameMapper.Original(name, transposed, null, undecodedReason));
    if (stored.endsWith(QUANTIZED)) {
      // Without a DequantizeLinear, the axis is 1 for a matrix product and 0 for a convolution
      // filter.
      boolean isProduct = products.containsKey(stored) || gemms.containsKey(stored) || transposed;
      long axis = dequantizer != null ? dequantizer.axis : isProduct ? 1 : 0;
      Long restoredAxis = transposed ? 1 - Math.floorMod(axis, 2L) : axis;
      for (String stem : List.of(removeSuffix(stored, QUANTIZED), stored)) {
        originals.put(
            stem + SCALE,
            new OnnxNameMapper.Original(name + ".q_scale", false, restoredAxis, null));
        originals.put(
            stem + ZERO_POINT,
            new OnnxNameMapper.Original(name + ".q_zero_point", false, restoredAxis, null));
      }
    }
  }

  private String findOriginalName(String stored) {
    Product product = products.get(stored);
    if (product == null) {
      Matcher quantized = NAMED.matcher(stored);
      return quantized.matches() && !quantized.group(1).equals(stored) ? quantized.group(1) : "";
    }
    String biasModule = moduleOfBias.get(product.output);
    if (product.module.isEmpty()) {
      return biasModule == null ? "" : biasModule + WEIGHT;
    }
    // A bias may belong to another module: BERT's decoder shares the bias of its enclosing head.
    if (biasModule != null
        && getLastComponent(biasModule).equals(getLastComponent(product.module))) {
      return biasModule + WEIGHT;
    }
    return prefixes.getOrDefault(getFirstComponent(product.module), "") + product.module + WEIGHT;
  }

  /** A path omits the modules whose own {@code forward} was not called, such as OPT's "model". */
  private void recordPrefix(String path, String parameterModule) {
    if (!path.isEmpty() && ("." + parameterModule).endsWith("." + path)) {
      prefixes.putIfAbsent(getFirstComponent(path), removeSuffix(parameterModule, path));
    }
  }

  private String findSourceValue(String value) {
    return convertedFrom.getOrDefault(value, value);
  }

  /**
   * Parses the module from {@code /layer1/layer1.0/fc/MatMul} or {@code ['', 'layer1',
   * 'layer1.0.fc', 'linear']}.
   */
  private static String getModulePath(NodeProto node) {
    String[] scopes = node.modules.split("'", -1);
    if (scopes.length >= 5) {
      return scopes[scopes.length - 4];
    }
    String[] parts = node.name.startsWith("/") ? node.name.split("/", -1) : new String[0];
    List<String> path = new ArrayList<>();
    for (int i = 1; i < parts.length - 1; i++) {
      if (!parts[i + 1].startsWith(parts[i] + ".")) {
        path.add(parts[i]);
      }
    }
    return String.join(".", path);
  }

  private static String getFirstComponent(String module) {
    return module.split("\\.", 2)[0];
  }

  private static String getLastComponent(String module) {
    return module.substring(module.lastIndexOf('.') + 1);
  }

  private static String removeSuffix(String text, String suffix) {
    return text.substring(0, text.length() - suffix.length());
  }
}
