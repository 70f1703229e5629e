package io.tensorckpt.transform.quant;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.compute.BlockGrid;
import io.tensorckpt.transform.compute.ComputedFloats;

/** The methods {@code fp8} and {@code mxfp8} of transformers, vLLM and GPTQModel. */
record Fp8(ScaleTensorScheme layout) implements QuantizationScheme {
  private static final long[] MX_BLOCK_SIZE = {1, 32};

  /**
   * @param isMicroscaled whether the method is {@code mxfp8}, which fixes the block size
   */
  static Fp8 from(ConfigSection settings, boolean isMicroscaled) {
    settings.requireKnownKeys(KnownKeys.FP8);
    settings.listEntries("dynamic").forEach(it -> it.requireKnownKeys(KnownKeys.FP8_OVERRIDE));
    settings.requireOneOf("scale_fmt", "float", "ue8m0");
    settings.requireOneOf("expert_dtype", "fp8", "fp4");
    settings.requireOneOf("store_dtype", "fp8", "mxfp4");
    boolean divides =
        settings.requireOneOf("weight_scale_semantics", "multiplier", "inverse").equals("inverse");
    return new Fp8(
        new ScaleTensorScheme(
            isMicroscaled ? MX_BLOCK_SIZE : settings.get("weight_block_size").integers(),
            true,
            divides));
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = weight.codes();
    TensorDescriptor scales =
        QuantizationParameters.reinterpretAsE8m0(
            companions.takeRequired(ScaleTensorScheme.findScaleName(weight, companions)));
    // transformers reads integer bytes under this method as pairs of FP4 values.
    if (!layout.divides() && (codes.dtype() == DType.INT8 || codes.dtype() == DType.UINT8)) {
      return Float4.decodeMxfp4(codes.withData(DType.UINT8, codes.shape(), codes.data()), scales);
    } else if (!layout.divides() && codes.dtype() == DType.FLOAT4_E2M1FN) {
      return Float4.decodeMxfp4(codes, scales);
    } else if (codes.dtype().isInteger()) {
      throw new InvalidDataException("the method fp8 contradicts the dtype %s", codes.dtype());
    }
    return layout.applyScales(weight, scales, companions);
  }

  /**
   * GGUF has one scale for the tensor, or one for each index of its leading axes: experts and rows.
   */
  static TensorDescriptor decodeGguf(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = weight.codes();
    TensorDescriptor scales = companions.takeRequired("scale");
    long[] blockSize = codes.shape().dims();
    for (int axis = 0; scales.numel() > 1 && axis < scales.shape().rank(); axis++) {
      if (axis >= blockSize.length - 1 || scales.shape().dim(axis) != blockSize[axis]) {
        throw new InvalidDataException(
            "scales of shape %s do not match the leading axes of shape %s",
            scales.shape(), codes.shape());
      }
      blockSize[axis] = 1;
    }
    return QuantizationParameters.applyScales(
        codes, new BlockGrid(codes.shape(), blockSize), ComputedFloats.toFloat32(scales));
  }
}
