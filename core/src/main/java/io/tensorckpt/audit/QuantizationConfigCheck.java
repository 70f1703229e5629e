package io.tensorckpt.audit;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.transform.quant.QuantizedWeight;
import io.tensorckpt.util.Formatting;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** Checks the quantization settings of {@code config.json} against the stored tensors. */
final class QuantizationConfigCheck {
  /** The methods whose loaders require stored codes. Others can quantize while loading. */
  private static final Set<String> PREQUANTIZED_METHODS =
      Set.of(
          "gptq",
          "awq",
          "bitsandbytes",
          "fp8",
          "fbgemm_fp8",
          "mxfp8",
          "mxfp4",
          "auto-round",
          "aqlm",
          "hqq",
          "eetq");

  private QuantizationConfigCheck() {}

  /** Returns a description of the contradiction, if there is one. */
  static Optional<String> findMismatch(JsonValue config, List<TensorDescriptor> tensors) {
    JsonValue settings =
        config.get("quantization_config").or(config.get("text_config").get("quantization_config"));
    String method = settings.get("quant_method").text().toLowerCase(Locale.ROOT);
    boolean requiresCodes =
        PREQUANTIZED_METHODS.contains(method)
            || (method.equals("compressed-tensors")
                && settings.get("quantization_status").text().equals("compressed")
                && settings.get("format").text().endsWith("-quantized"));
    if (!requiresCodes) {
      return Optional.empty();
    }
    List<QuantizedWeight> weights = QuantizedWeight.findAll(tensors);
    if (weights.isEmpty() && tensors.stream().noneMatch(QuantizationConfigCheck::mayHoldCodes)) {
      return Optional.of(
          "config.json has quant_method '"
              + method
              + "' in quantization_config, but no weight is quantized");
    }
    // These keys override the settings for some modules.
    boolean isUniform =
        Stream.of("dynamic", "extra_config").noneMatch(key -> settings.get(key).isSet());
    boolean hasKnownLayout =
        method.equals("gptq")
            || (method.equals("awq") && settings.get("version").text().equalsIgnoreCase("gemm"));
    return isUniform && hasKnownLayout
        ? weights.stream()
            .flatMap(
                weight -> findBitWidthMismatch(weight, settings.get("bits").integer(0)).stream())
            .findFirst()
        : Optional.empty();
  }

  private static boolean mayHoldCodes(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    return tensor.shape().rank() >= 2
        && dtype != DType.BOOL
        && dtype != DType.INT64
        && (dtype.isInteger() || dtype.unitBytes() == 1);
  }

  /** GPTQ and AWQ store one scale and one packed zero point for each group and output channel. */
  private static Optional<String> findBitWidthMismatch(QuantizedWeight weight, long declaredBits) {
    TensorDescriptor zeros = weight.companions().get("qzeros");
    TensorDescriptor scales = weight.companions().get("scales");
    if (declaredBits == 0
        || zeros == null
        || scales == null
        || scales.numel() == 0
        || zeros.dtype() != DType.INT32) {
      return Optional.empty();
    }
    long zeroPointBits = Integer.SIZE * zeros.numel();
    long storedBits = zeroPointBits / scales.numel();
    return zeroPointBits % scales.numel() == 0 && storedBits > 0 && storedBits != declaredBits
        ? Optional.of(
            Formatting.format(
                "config.json has bits %d in quantization_config, but %s is packed with %d bits",
                declaredBits, weight.name(), storedBits))
        : Optional.empty();
  }
}
