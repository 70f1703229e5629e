package io.tensorckpt.transform.quant;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BitUnpackedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.util.regex.Pattern;

/** MLX's affine quantization. An entry under a module's name overrides the top-level settings. */
record Mlx(ConfigSection settings) implements QuantizationScheme {
  /** An entry can also be {@code true}, which selects the top-level settings. */
  private static final Pattern MODULE_PATH = Pattern.compile(".+\\..+|lm_head|head|output");

  static Mlx from(ConfigSection settings) {
    JsonValue topLevel =
        settings
            .json()
            .filterKeys(
                key -> settings.get(key).fields().isEmpty() && !MODULE_PATH.matcher(key).matches());
    settings.configs().requireKnownKeys(topLevel, KnownKeys.MLX, settings.description());
    for (String key : settings.json().fields().keySet()) {
      if (!KnownKeys.MLX.contains(key) && !settings.configs().isIgnored(key)) {
        settings.getObject(key).requireKnownKeys(KnownKeys.MLX_MODULE);
      }
    }
    return new Mlx(settings);
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    ConfigSection entry = settings.getObject(weight.getModuleName());
    // An entry does not inherit the top-level mode.
    (entry.json().fields().isEmpty() ? settings : entry).requireOneOf("mode", "affine");
    int bits = BitUnpackedSource.checkBits(entry.get("bits").or(settings.get("bits")).integer(0));
    TensorDescriptor codes = weight.codes();
    Shape shape = QuantizationParameters.getUnpackedShape(codes, DType.UINT32, Integer.SIZE, bits);
    BlockGrid grid =
        BlockGrid.ofLastAxes(
            shape, entry.get("group_size").or(settings.get("group_size")).integer(0));
    ByteSource levels =
        new BitUnpackedSource(codes.data(), BitUnpackedSource.Packing.STREAM, bits, shape);
    return codes.withData(
        DType.FLOAT32,
        shape,
        AffineDequantizedSource.of(
                levels,
                grid,
                QuantizationParameters.requireBlockShape(grid, companions.takeRequired("scales")))
            .withOffsets(
                QuantizationParameters.requireBlockShape(grid, companions.takeRequired("biases"))));
  }
}
