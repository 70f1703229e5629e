package io.tensorckpt.transform.quant;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.AffineDequantizedSource;
import io.tensorckpt.transform.compute.BitUnpackedSource;
import io.tensorckpt.transform.compute.BlockGrid;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * GPTQ, which stores every tensor with the input axis first.
 *
 * @param isDynamic whether modules override {@code bits} and {@code groupSize}. Both then follow
 *     from the tensors' shapes
 * @param isReordered whether the groups of columns are not contiguous
 * @param zeroPointEncoding null for v2, which stores zero points unchanged
 */
record Gptq(
    long bits,
    long groupSize,
    boolean isDynamic,
    boolean isReordered,
    boolean isSymmetric,
    GptqZeroPoints.@Nullable Encoding zeroPointEncoding)
    implements QuantizationScheme {
  /** GPTQModel packs other widths in bit planes. */
  private static final List<Long> SUPPORTED_BITS = List.of(2L, 3L, 4L, 8L);

  static Gptq from(ConfigSection settings) {
    settings.requireKnownKeys(KnownKeys.GPTQ);
    String format =
        settings.requireOneOf(settings.findKey("checkpoint_format", "format"), "gptq", "gptq_v2");
    settings.requireOneOf("is_marlin_format", "false");
    requireUniformLayout(settings, format);
    return new Gptq(
        settings.get("bits").integer(0),
        settings.get("group_size").integer(0),
        settings.get("dynamic").isSet(),
        settings.get("desc_act").isSet() && !settings.get("static_groups").isSet(),
        settings.get("sym").isSet()
            && settings.listEntries("dynamic").stream()
                .allMatch(entry -> entry.get("sym").or(settings.get("sym")).isSet()),
        format.equals("gptq") ? GptqZeroPoints.detectEncoding(settings) : null);
  }

  /** Checks that every module has the layout {@code format}, in 32-bit words. */
  static void requireUniformLayout(ConfigSection settings, String format) {
    settings.requireOneOf("pack_dtype", "int32");
    settings.requireOneOf("data_type", "int", "int_sym", "int_asym");
    for (ConfigSection entry : settings.listEntries("dynamic")) {
      entry.requireKnownKeys(KnownKeys.DYNAMIC_OVERRIDE);
      entry.requireOneOf("format", format);
      entry.requireOneOf("pack_dtype", "int32");
    }
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = QuantizationParameters.requireMatrix(weight.codes(), DType.INT32);
    TensorDescriptor scales =
        QuantizationParameters.requireMatrix(companions.takeRequired("scales"), null);
    TensorDescriptor groupIndices = companions.takeOptional("g_idx");
    long groupCount = scales.shape().dim(0);
    if (groupIndices == null && (isDynamic || (isReordered && groupCount > 1))) {
      throw QuantizationParameters.createMissingError("g_idx");
    }
    long packedBits = codes.shape().dim(0) * Integer.SIZE;
    long moduleBits =
        isDynamic && groupIndices != null ? packedBits / Math.max(1, groupIndices.numel()) : bits;
    if (!SUPPORTED_BITS.contains(moduleBits)) {
      throw InvalidDataException.unsupported(
          "GPTQ with %d bits is unsupported; expected one of %s", moduleBits, SUPPORTED_BITS);
    }
    long inputCount = groupIndices != null ? groupIndices.numel() : packedBits / moduleBits;
    long moduleGroupSize = isDynamic ? (inputCount - 1) / Math.max(1, groupCount) + 1 : groupSize;
    Shape shape = Shape.of(codes.shape().dim(1), inputCount);
    BlockGrid grid =
        BlockGrid.ofLastAxes(shape, moduleGroupSize == -1 ? Long.MAX_VALUE : moduleGroupSize);
    ByteSource zeroPoints =
        unpackZeroPoints(companions.takeRequired("qzeros"), (int) moduleBits, scales.shape());
    ByteSource levels =
        new BitUnpackedSource(
            codes.transpose().data(), BitUnpackedSource.Packing.STREAM, (int) moduleBits, shape);
    return codes.withData(
        DType.FLOAT32,
        shape,
        AffineDequantizedSource.of(
                levels, grid, QuantizationParameters.requireBlockShape(grid, scales.transpose()))
            .withZeroPoints(zeroPoints)
            .withGroups(QuantizationParameters.toFloatsOrNull(groupIndices)));
  }

  private ByteSource unpackZeroPoints(TensorDescriptor qzeros, int moduleBits, Shape shape) {
    QuantizationParameters.requireMatrix(qzeros, DType.INT32);
    ByteSource words =
        zeroPointEncoding == null
            ? qzeros.data()
            : new GptqZeroPoints(zeroPointEncoding, moduleBits, isSymmetric).convert(qzeros);
    ByteSource values =
        new BitUnpackedSource(words, BitUnpackedSource.Packing.STREAM, moduleBits, shape);
    return qzeros.withData(DType.FLOAT32, shape, values).transpose().data();
  }
}
