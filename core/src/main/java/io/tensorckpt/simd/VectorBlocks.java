package io.tensorckpt.simd;

import static io.tensorckpt.simd.BlockScaling.GROUP_SIZE;
import static io.tensorckpt.simd.VectorDecoding.loadAsInts;
import static io.tensorckpt.simd.VectorDecoding.toFloats;

import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * The vector loops of {@link BlockScaling}. Every index is a multiple of the loop counter, so the
 * JIT hoists the bounds checks.
 */
final class VectorBlocks {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final int LANES = FLOATS.length();
  private static final float[] FLOAT16 = CodeTable.of(DType.FLOAT16);
  private static final VarHandle CHARS =
      MethodHandles.byteArrayViewVarHandle(char[].class, ByteOrder.LITTLE_ENDIAN);

  static final NonInlinedCall<BlockScaling> SCALE_CODES =
      new NonInlinedCall<>(VectorBlocks::scaleCodes);

  /** The codes of q8_0 are signed bytes, which need no unpacking. */
  static final NonInlinedCall<DecodeBatch> DECODE_Q8_0 =
      new NonInlinedCall<>(VectorBlocks::decodeQ8);

  private VectorBlocks() {}

  private static void scaleCodes(BlockScaling unpacked) {
    DecodeBatch batch = unpacked.batch;
    byte[] codes = unpacked.codes;
    float[] scales = unpacked.scales;
    float[] minimums = unpacked.minimums;
    float[] target = batch.floats;
    int groupCount = LANES <= GROUP_SIZE ? batch.count / GROUP_SIZE : 0;
    for (int group = 0, offset = batch.targetOffset; group < groupCount; group++) {
      FloatVector scale = FloatVector.broadcast(FLOATS, scales[group]);
      FloatVector minimum = FloatVector.broadcast(FLOATS, minimums[group]);
      for (int i = 0; i < GROUP_SIZE; i += LANES) {
        FloatVector values = toFloats(loadAsInts(codes, GROUP_SIZE * group + i));
        values.mul(scale).sub(minimum).intoArray(target, offset + GROUP_SIZE * group + i);
      }
    }
    batch.vectorCount = groupCount * GROUP_SIZE;
  }

  private static void decodeQ8(DecodeBatch batch) {
    byte[] stored = batch.bytes;
    float[] target = batch.floats;
    int blockCount = LANES <= 32 ? batch.count / 32 : 0;
    for (int block = 0, offset = batch.targetOffset; block < blockCount; block++) {
      FloatVector scale = FloatVector.broadcast(FLOATS, readFloat16(stored, 34 * block));
      for (int i = 0; i < 32; i += LANES) {
        toFloats(loadAsInts(stored, 34 * block + 2 + i))
            .mul(scale)
            .intoArray(target, offset + 32 * block + i);
      }
    }
    batch.vectorCount = blockCount * 32;
  }

  private static float readFloat16(byte[] stored, int offset) {
    return FLOAT16[(char) CHARS.get(stored, offset)];
  }
}
