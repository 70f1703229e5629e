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

/** AWQ's GEMM layout. Its tensors have GPTQ's names, but are packed along the outputs. */
record Awq(long groupSize) implements QuantizationScheme {
  private static final int BITS = 4;

  static Awq from(ConfigSection settings) {
    settings.requireKnownKeys(KnownKeys.AWQ);
    for (String key : List.of("version", "format", "checkpoint_format")) {
      settings.requireOneOf(key, "gemm");
    }
    if (settings.get("backend").text().equalsIgnoreCase("llm-awq")) {
      throw InvalidDataException.unsupported(
          "the packing of the AWQ backend 'llm-awq' is unsupported");
    }
    settings.requireOneOf(settings.findKey("bits", "w_bit"), "4");
    settings.requireOneOf("zero_point", "true");
    Gptq.requireUniformLayout(settings, "gemm");
    return new Awq(settings.get(settings.findKey("group_size", "q_group_size")).integer(0));
  }

  @Override
  public TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions) {
    TensorDescriptor codes = QuantizationParameters.requireMatrix(weight.codes(), DType.INT32);
    Shape shape = Shape.of(codes.shape().dim(1) * (Integer.SIZE / BITS), codes.shape().dim(0));
    BlockGrid grid = BlockGrid.ofLastAxes(shape, groupSize == -1 ? Long.MAX_VALUE : groupSize);
    return codes.withData(
        DType.FLOAT32,
        shape,
        AffineDequantizedSource.of(
                unpackWords(codes, shape),
                grid,
                QuantizationParameters.requireBlockShape(
                    grid, companions.takeRequired("scales").transpose()))
            .withZeroPoints(unpackWords(companions.takeRequired("qzeros"), grid.getBlockCounts())));
  }

  private static ByteSource unpackWords(TensorDescriptor words, Shape shape) {
    return new BitUnpackedSource(
        QuantizationParameters.requireMatrix(words, DType.INT32).transpose().data(),
        BitUnpackedSource.Packing.AWQ,
        BITS,
        shape);
  }
}
