package io.tensorckpt.format.gguf;

import static java.util.Map.entry;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.ByteSwap;
import io.tensorckpt.source.converted.MappedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** ggml's tensor types. */
final class GgufTypes {
  private static final Map<Long, DType> BY_CODE =
      Map.ofEntries(
          entry(0L, DType.FLOAT32),
          entry(1L, DType.FLOAT16),
          entry(2L, DType.Q4_0),
          entry(3L, DType.Q4_1),
          entry(6L, DType.Q5_0),
          entry(7L, DType.Q5_1),
          entry(8L, DType.Q8_0),
          entry(9L, DType.Q8_1),
          entry(10L, DType.Q2_K),
          entry(11L, DType.Q3_K),
          entry(12L, DType.Q4_K),
          entry(13L, DType.Q5_K),
          entry(14L, DType.Q6_K),
          entry(15L, DType.Q8_K),
          entry(16L, DType.IQ2_XXS),
          entry(17L, DType.IQ2_XS),
          entry(18L, DType.IQ3_XXS),
          entry(19L, DType.IQ1_S),
          entry(20L, DType.IQ4_NL),
          entry(21L, DType.IQ3_S),
          entry(22L, DType.IQ2_S),
          entry(23L, DType.IQ4_XS),
          entry(24L, DType.INT8),
          entry(25L, DType.INT16),
          entry(26L, DType.INT32),
          entry(27L, DType.INT64),
          entry(28L, DType.FLOAT64),
          entry(29L, DType.IQ1_M),
          entry(30L, DType.BFLOAT16),
          entry(34L, DType.TQ1_0),
          entry(35L, DType.TQ2_0),
          entry(39L, DType.MXFP4),
          entry(40L, DType.NVFP4),
          entry(41L, DType.Q1_0),
          entry(42L, DType.Q2_0),
          entry(43L, DType.FLOAT8_E4M3FN),
          entry(143L, DType.PTQ1_0));

  /** Byte-swaps the float16 scales in the byte range [from, to) of each block. */
  private record SwappedScales(int unitBytes, int from, int to) implements MappedSource.UnitMapper {
    @Override
    public void apply(ByteBuffer units) {
      for (int block = units.position(); block < units.limit(); block += unitBytes) {
        for (int offset = block + from; offset < block + to; offset += Short.BYTES) {
          units.putShort(offset, Short.reverseBytes(units.getShort(offset)));
        }
      }
    }
  }

  private GgufTypes() {}

  /** Returns null if the type is unknown or retired. */
  static @Nullable DType find(long code) {
    return BY_CODE.get(code);
  }

  /** Supports only the block types for which llama.cpp's converter defines a big-endian form. */
  static ByteSource toLittleEndian(DType dtype, ByteSource data) {
    if (dtype.kind() != DType.Kind.BLOCK) {
      return ByteSwap.of(data, dtype.unitBytes());
    }
    return switch (dtype) {
      case MXFP4, NVFP4 -> data;
      case Q4_0, Q8_0 -> new MappedSource(data, new SwappedScales(dtype.unitBytes(), 0, 2));
      case Q4_K -> new MappedSource(data, new SwappedScales(dtype.unitBytes(), 0, 4));
      case PTQ1_0 -> new MappedSource(data, new SwappedScales(dtype.unitBytes(), 26, 28));
      case Q6_K -> new MappedSource(data, new SwappedScales(dtype.unitBytes(), 208, 210));
      default ->
          throw InvalidDataException.unsupported("big-endian %s blocks are unsupported", dtype);
    };
  }
}
