package io.tensorckpt.transform.quant;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/**
 * AutoRound's own format. Modules can override the settings by pattern, so each weight's layout is
 * taken from its tensors, and checked against the settings that occur anywhere in the config.
 *
 * @param packing the layout of integer codes
 */
record AutoRound(Packing packing, Set<Long> bitWidths, Set<Long> groupSizes)
    implements QuantizationScheme {
  enum Packing {
    /** GPTQ v1, whose zero points are stored minus one. */
    GPTQ,
    GPTQ_V2,
    AWQ,
    /** The model has no integer codes. */
    FLOAT
  }

  private static final int MX_BLOCK_SIZE = 32;
  private static final String[] DATA_TYPES =
      """
      int int_sym int_asym float fp fp8 fp8_sym fp16 bf16 float16 bfloat16 mx_fp mx_fp4 mx_fp8
      mx_fp_rceil mx_fp4_rceil mx_fp8_rceil nv_fp nv_fp4\
      """
          .split("\\s+");

  static AutoRound from(ConfigSection settings) {
    settings.requireKnownKeys(KnownKeys.AUTO_ROUND_FORMAT);
    List<ConfigSection> overrides = settings.listEntries("extra_config");
    for (ConfigSection entry : overrides) {
      entry.requireKnownKeys(KnownKeys.AUTO_ROUND_OVERRIDE);
      entry.requireOneOf("packing_format", "auto_round:fp8");
    }
    Set<Long> bitWidths = new HashSet<>();
    Set<Long> groupSizes = new HashSet<>();
    for (ConfigSection section : Stream.concat(Stream.of(settings), overrides.stream()).toList()) {
      section.requireOneOf("data_type", DATA_TYPES);
      bitWidths.add(section.get("bits").integer(0));
      // FP8 blocks have a list of two sizes.
      if (!section.get("group_size").text().isEmpty()) {
        groupSizes.add(section.get("group_size").integer(0));
      }
    }
    return new AutoRound(parsePacking(settings), bitWidths, groupSizes);
  }

  /** Older versions name the packing under {@code backend}, with the kernel's name after it. */
  private static Packing parsePacking(ConfigSection settings) {
    String key = settings.findKey("packing_format", "backend");
    String format = settings.get(key).text();
    if (format.matches("auto_round(:gptqmodel)?") && key.equals("packing_format")) {
      return Packing.GPTQ_V2;
    } else if (format.matches("(auto_round:)?(auto_)?gptq(:\\w+)?")) {
      return Packing.GPTQ;
    } else if (format.matches("(auto_round:)?(auto_)?awq(:gemm)?")) {
      return Packing.AWQ;
    } else if (format.matches("auto_round:(llm_compressor|fp8|fp8_static)")) {
      return Packing.FLOAT;
    }
    throw InvalidDataException.unsupported("AutoRound's %s '%.60s' is unsupported", key, format);
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = weight.codes();
    if (weight.getCodesLocalName().equals("qweight")) {
      return decodeIntegers(weight, companions);
    }
    TensorDescriptor scales = companions.takeRequired("weight_scale");
    if (weight.getCodesLocalName().equals("weight_packed")) {
      TensorDescriptor globalScale = companions.takeOptional("weight_global_scale");
      return globalScale == null
          ? Float4.decodeMxfp4(codes, scales)
          : Float4.decodeNvfp4(codes, scales, globalScale, true);
    } else if (codes.dtype().isInteger()) {
      throw InvalidDataException.unsupported("AutoRound's %s codes are unsupported", codes.dtype());
    }
    long[] blockSize = scales.dtype() == DType.UINT8 ? new long[] {MX_BLOCK_SIZE} : new long[0];
    return new ScaleTensorScheme(blockSize, true, false)
        .applyScales(weight, QuantizationParameters.reinterpretAsE8m0(scales), companions);
  }

  private TensorDescriptor decodeIntegers(
      QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = QuantizationParameters.requireMatrix(weight.codes(), DType.INT32);
    TensorDescriptor scales = requireCompanion(weight, "scales");
    // There is one zero point for each scale.
    long bits =
        Integer.SIZE * requireCompanion(weight, "qzeros").numel() / Math.max(1, scales.numel());
    if (packing == Packing.FLOAT || bits == 0 || !bitWidths.contains(bits)) {
      throw new InvalidDataException("the config contradicts its integer codes of %d bits", bits);
    } else if (packing == Packing.AWQ) {
      return new Awq(findGroupSize(codes.shape().dim(0), scales)).decode(weight, companions);
    }
    return new Gptq(
            bits,
            findGroupSize(codes.shape().dim(0) * Integer.SIZE / bits, scales),
            false,
            false,
            false,
            packing == Packing.GPTQ ? GptqZeroPoints.Encoding.PER_FIELD : null)
        .decode(weight, companions);
  }

  private static TensorDescriptor requireCompanion(QuantizedWeight weight, String name) {
    TensorDescriptor companion = weight.companions().get(name);
    if (companion == null) {
      throw QuantizationParameters.createMissingError(name);
    }
    return QuantizationParameters.requireMatrix(companion, null);
  }

  /** Returns the one configured size that divides {@code inputCount} into the scales' groups. */
  private long findGroupSize(long inputCount, TensorDescriptor scales) {
    long groupCount = scales.shape().dim(0);
    List<Long> sizes =
        groupSizes.stream()
            .map(size -> size == -1 ? inputCount : Math.min(size, inputCount))
            .filter(size -> size > 0 && (inputCount - 1) / size + 1 == groupCount)
            .distinct()
            .toList();
    if (sizes.size() != 1) {
      throw new InvalidDataException(
          "expected one group_size in the config that gives %d groups of %d inputs; found %s",
          groupCount, inputCount, sizes);
    }
    return sizes.get(0);
  }
}
