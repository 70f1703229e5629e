package io.tensorckpt.codec;

import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ShortBuffer;

/** Converts bfloat16 directly to float16, which is the most common cast. */
final class BfloatToHalf {
  private static final int CODE_COUNT = 1 << Short.SIZE;
  private static final short[] TABLE = buildTable();

  private final short[] sourceCodes = new short[Decoder.BATCH_SIZE];
  private final short[] targetCodes = new short[Decoder.BATCH_SIZE];

  /** Advances the positions of both buffers, which must be little-endian. */
  void convert(ByteBuffer source, long elements, ByteBuffer target) {
    ShortBuffer in = source.asShortBuffer();
    ShortBuffer out = target.asShortBuffer();
    for (long remaining = elements; remaining > 0; remaining -= sourceCodes.length) {
      int count = (int) Math.min(sourceCodes.length, remaining);
      in.get(sourceCodes, 0, count);
      SimdProvider.getInstance().convertBfloat16ToFloat16(sourceCodes, targetCodes, count, TABLE);
      out.put(targetCodes, 0, count);
    }
    source.position(source.position() + in.position() * Short.BYTES);
    target.position(target.position() + out.position() * Short.BYTES);
  }

  private static short[] buildTable() {

    ByteBuffer halves = ByteBuffer.allocate(CODE_COUNT * Short.BYTES);
    new Encoder(DType.FLOAT16).encode(CodeTable.of(DType.BFLOAT16), 0, CODE_COUNT, halves);
    short[] table = new short[CODE_COUNT];
    halves.flip().order(ByteOrder.LITTLE_ENDIAN).asShortBuffer().get(table);
    return table;
  }
}
