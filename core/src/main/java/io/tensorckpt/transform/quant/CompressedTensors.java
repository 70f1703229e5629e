package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;
import static io.tensorckpt.transform.quant.QuantizationParameters.toFloatsOrNull;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BitUnpackedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.io.IOException;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The formats of the compressed-tensors library. Each module follows one group of the config. */
final class CompressedTensors implements QuantizationScheme {
  private final String defaultFormat;

  /** Before version 0.18, no code spanned two words. */
  private final boolean packsWholeCodes;

  private final Map<String, ConfigSection> groupsByName = new HashMap<>();
  private final Map<Pattern, ConfigSection> groupsByPattern =
      new TreeMap<>(Comparator.comparing(Pattern::pattern));

  CompressedTensors(ConfigSection settings) {
    settings.requireKnownKeys(KnownKeys.COMPRESSED_TENSORS);
    ConfigSection sparsity = settings.getObject("sparsity_config");
    sparsity.requireKnownKeys(KnownKeys.SPARSITY);
    sparsity.requireOneOf("format", "dense");
    defaultFormat = settings.get("format").text();
    packsWholeCodes = settings.get("version").text().matches("|0\\.(\\d|1[0-7])\\D.*");
    for (ConfigSection group : settings.listEntries("config_groups")) {
      group.requireKnownKeys(KnownKeys.COMPRESSED_TENSORS_GROUP);
      group.getObject("weights").requireKnownKeys(KnownKeys.WEIGHT_ARGUMENTS);
      for (JsonValue target : group.get("targets").items()) {
        if (target.text().startsWith("re:")) {
          groupsByPattern.put(PythonRegex.compile(target.text().substring("re:".length())), group);
        } else {
          groupsByName.put(target.text(), group);
        }
      }
    }
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions)
      throws IOException {
    ConfigSection group = findGroup(weight.getModuleName());
    ConfigSection arguments = group.getObject("weights");
    String format = group.get("format").isMissing() ? defaultFormat : group.get("format").text();
    TensorDescriptor codes = weight.codes();
    TensorDescriptor scales = companions.takeRequired("weight_scale");
    return switch (format) {
      case "int-quantized", "float-quantized", "naive-quantized", "mxfp8-quantized" -> {
        if (codes.dtype() != DType.INT8 && codes.dtype().kind() != DType.Kind.FLOAT) {
          throw new InvalidDataException(
              "the config's format %s contradicts its dtype %s", format, codes.dtype());
        }
        arguments.requireOneOf("type", codes.dtype() == DType.INT8 ? "int" : "float");
        yield applyScales(
            codes, arguments, scales, companions.takeOptional("weight_zero_point"), companions);
      }
      case "pack-quantized" -> decodePacked(codes, arguments, scales, companions);
      case "nvfp4-pack-quantized" ->
          Float4.decodeNvfp4(codes, scales, companions.takeRequired("weight_global_scale"), true);
      case "mxfp4-pack-quantized" -> Float4.decodeMxfp4(codes, scales);
      default ->
          throw InvalidDataException.unsupported(
              "the format '%s' of compressed-tensors is unsupported", format);
    };
  }

  private static TensorDescriptor applyScales(
      TensorDescriptor codes,
      ConfigSection arguments,
      TensorDescriptor scales,
      @Nullable TensorDescriptor zeroPoints,
      QuantizationParameters companions) {
    if (zeroPoints == null && arguments.get("symmetric").text().equals("false")) {
      throw QuantizationParameters.createMissingError("weight_zero_point");
    } else if (!companions.contains("weight_g_idx")
        && arguments.get("actorder").text().matches("group|dynamic|true")) {
      throw QuantizationParameters.createMissingError("weight_g_idx");
    }
    AffineDequantizedSource values =
        AffineDequantizedSource.of(
                toFloat32(codes),
                createGrid(codes.shape(), arguments),
                toFloat32(QuantizationParameters.reinterpretAsE8m0(scales)))
            .withZeroPoints(toFloatsOrNull(zeroPoints))
            .withGroups(toFloatsOrNull(companions.takeOptional("weight_g_idx")));
    return codes.withData(DType.FLOAT32, codes.shape(), values);
  }

  private TensorDescriptor decodePacked(
      TensorDescriptor codes,
      ConfigSection arguments,
      TensorDescriptor scales,
      QuantizationParameters companions)
      throws IOException {
    arguments.requireOneOf("type", "int");
    int bits = BitUnpackedSource.checkBits(arguments.get("num_bits").integer(0));
    Shape shape = Shape.of(companions.readIntegers(companions.takeRequired("weight_shape")));
    TensorDescriptor zeroPoints = companions.takeOptional("weight_zero_point");
    if (zeroPoints != null && zeroPoints.dtype() == DType.INT32) {
      // Zero points are packed along the first axis.
      Shape counts = QuantizationParameters.requireMatrix(scales, null).transpose().shape();
      zeroPoints = unpackWords(zeroPoints.transpose(), bits, counts).transpose();
    }
    return applyScales(unpackWords(codes, bits, shape), arguments, scales, zeroPoints, companions);
  }

  private TensorDescriptor unpackWords(TensorDescriptor words, int bits, Shape shape) {
    QuantizationParameters.requireDtype(words, DType.INT32);
    if (shape.rank() == 0 || words.shape().rank() != shape.rank()) {
      throw new InvalidDataException(
          "its weight_shape %s contradicts its shape %s", shape, words.shape());
    }
    int lastAxis = shape.rank() - 1;
    long streamRowBytes =
        BitUnpackedSource.computeRowBytes(
            BitUnpackedSource.Packing.STREAM, bits, shape.dim(lastAxis));
    boolean isLengthAmbiguous =
        streamRowBytes
            == BitUnpackedSource.computeRowBytes(
                BitUnpackedSource.Packing.WHOLE_CODES, bits, shape.dim(lastAxis));
    // The packed row length identifies the packing, unless both packings give the same length.
    boolean isStream =
        isLengthAmbiguous
            ? !packsWholeCodes
            : words.shape().dim(lastAxis) * Integer.BYTES == streamRowBytes;
    BitUnpackedSource.Packing packing =
        isStream || Integer.SIZE % bits == 0
            ? BitUnpackedSource.Packing.STREAM
            : BitUnpackedSource.Packing.WHOLE_CODES;
    return words.withData(
        DType.FLOAT32,
        shape,
        new BitUnpackedSource(
            words.data(),
            packing,
            bits,
            shape,
            BitUnpackedSource.createLevelTable(bits, -(1 << (bits - 1)))));
  }

  /** A checkpoint does not store module classes, so Embedding is inferred from the name. */
  private ConfigSection findGroup(String module) {
    ConfigSection namedGroup = groupsByName.get(module);
    if (namedGroup != null) {
      return namedGroup;
    }
    for (Map.Entry<Pattern, ConfigSection> group : groupsByPattern.entrySet()) {
      if (PythonRegex.matchesPrefix(group.getKey(), module)) {
        return group.getValue();
      }
    }
    ConfigSection classGroup =
        groupsByName.get(
            module.contains("embed") && groupsByName.containsKey("Embedding")
                ? "Embedding"
                : "Linear");
    if (classGroup == null) {
      throw new InvalidDataException("no entry of config_groups targets the module '%s'", module);
    }
    return classGroup;
  }

  private static BlockGrid createGrid(Shape shape, ConfigSection arguments) {
    String strategy = arguments.get("strategy").text();
    return switch (strategy) {
      case "tensor" -> BlockGrid.ofSingleBlock(shape);
      case "channel" -> BlockGrid.ofLastAxes(shape, Long.MAX_VALUE);
      case "group", "tensor_group" ->
          BlockGrid.ofLastAxes(shape, arguments.get("group_size").integer(0));
      case "block" -> BlockGrid.ofLastAxes(shape, arguments.get("block_structure").integers());
      default ->
          throw InvalidDataException.unsupported("the strategy '%s' is unsupported", strategy);
    };
  }
}
