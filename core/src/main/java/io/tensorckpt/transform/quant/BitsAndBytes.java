package io.tensorckpt.transform.quant;

import static io.tensorckpt.transform.compute.ComputedFloats.createConstants;
import static io.tensorckpt.transform.compute.ComputedFloats.toFloat32;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BitUnpackedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.util.Arrays;
import java.util.Optional;

/** bitsandbytes, in 4 and 8 bits. The companion tensors describe the whole layout. */
record BitsAndBytes() implements QuantizationScheme {
  private static final float INT8_RANGE = 127;

  static boolean matchesWeight(QuantizedWeight weight) {
    return weight.companions().containsKey("SCB") || findStateName(weight).isPresent();
  }

  private static Optional<String> findStateName(QuantizedWeight weight) {
    return weight.companions().keySet().stream()
        .filter(name -> name.matches(".*\\.quant_state\\.bitsandbytes__(nf4|fp4)"))
        .findFirst();
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions)
      throws IOException {
    if (companions.contains("SCB")) {
      return decodeInt8(
          QuantizationParameters.requireMatrix(weight.codes(), DType.INT8), companions);
    }
    String prefix = weight.getCodesLocalName() + ".";
    String stateName = findStateName(weight).orElse(prefix + "quant_state");
    JsonValue state =
        JsonValue.parse(
            new ByteArrayInputStream(companions.readBytes(companions.takeRequired(stateName))),
            stateName);
    companions.configs().requireKnownKeys(state, KnownKeys.BITS_AND_BYTES_STATE, "quant_state");
    Shape shape = Shape.of(state.get("shape").integers());
    // Blocks span row boundaries.
    BlockGrid grid =
        BlockGrid.ofLastAxes(Shape.of(shape.numel()), state.get("blocksize").integer(0));
    TensorDescriptor absmax = companions.takeRequired(prefix + "absmax");
    ByteSource scales = toFloat32(absmax);
    if (absmax.dtype() == DType.UINT8) {
      ByteSource codes =
          new BitUnpackedSource(
              absmax.data(),
              BitUnpackedSource.Packing.BYTES,
              Byte.SIZE,
              grid.getBlockCounts(),
              toFloat32(companions.takeRequired(prefix + "nested_quant_map")));
      scales =
          AffineDequantizedSource.of(
                  codes,
                  BlockGrid.ofLastAxes(
                      grid.getBlockCounts(), state.get("nested_blocksize").integer(0)),
                  toFloat32(companions.takeRequired(prefix + "nested_absmax")))
              .withOffsets(
                  createConstants((float) state.get("nested_offset").number("nested_offset")));
    }
    ByteSource levels =
        new BitUnpackedSource(
            weight.codes().data(),
            BitUnpackedSource.Packing.HIGH_NIBBLE_FIRST,
            4,
            grid.shape(),
            toFloat32(companions.takeRequired(prefix + "quant_map")));
    return weight
        .codes()
        .withData(DType.FLOAT32, shape, AffineDequantizedSource.of(levels, grid, scales));
  }

  private static TensorDescriptor decodeInt8(
      TensorDescriptor codes, QuantizationParameters companions) throws IOException {
    TensorDescriptor layout = companions.takeOptional("weight_format");
    if (layout != null && !Arrays.equals(companions.readIntegers(layout), new long[1])) {
      throw InvalidDataException.unsupported(
          "weight_format is unsupported; expected 0 (row-major)");
    }
    TensorDescriptor rowAbsmax = companions.takeRequired("SCB");
    ByteSource scales =
        AffineDequantizedSource.of(
                toFloat32(rowAbsmax),
                BlockGrid.ofSingleBlock(rowAbsmax.shape()),
                createConstants(INT8_RANGE))
            .withDivision();
    return codes.withData(
        DType.FLOAT32,
        codes.shape(),
        AffineDequantizedSource.of(
            toFloat32(codes), BlockGrid.ofLastAxes(codes.shape(), Long.MAX_VALUE), scales));
  }
}
