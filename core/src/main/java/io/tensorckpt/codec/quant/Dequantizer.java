package io.tensorckpt.codec.quant;

import io.tensorckpt.simd.BlockScaling;
import io.tensorckpt.simd.DecodeBatch;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/**
 * Decodes a batch of GGUF blocks in two steps. A type's {@link Layout} unpacks them to one signed
 * byte for each element, and a scale and a minimum for each group of 16. Then one loop, the same
 * for every type, computes {@code setCode * scale - minimum} in float32, which is ggml's value.
 *
 * <p>Layouts move eight codes at a time, as the bytes of a long. {@code inputOffset} is an offset
 * in the stored bytes, and {@code outputIndex} is the index of an element.
 */
public final class Dequantizer {
  static final int GROUP_SIZE = BlockScaling.GROUP_SIZE;

  private static final long EACH_BYTE = 0x0101010101010101L;
  private static final float[] FLOAT16 = CodeTable.of(DType.FLOAT16);
  private static final VarHandle LONGS =
      MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
  private static final VarHandle INTS =
      MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
  private static final VarHandle CHARS =
      MethodHandles.byteArrayViewVarHandle(char[].class, ByteOrder.LITTLE_ENDIAN);

  interface Layout {
    void unpack(Dequantizer batch, int inputOffset, int outputIndex);
  }

  final DecodeBatch batch;
  final byte[] codes = new byte[SimdProvider.BATCH_SIZE + SimdProvider.ARRAY_PADDING];
  final float[] scales = new float[SimdProvider.BATCH_SIZE / GROUP_SIZE];
  final float[] minimums = new float[SimdProvider.BATCH_SIZE / GROUP_SIZE];
  private final DType dtype;
  private final Layout layout;
  private final byte[] stored;
  private final BlockScaling scaling;

  /** The caller must store the blocks of every batch in the same array. */
  public Dequantizer(DType dtype, DecodeBatch batch) {
    this.dtype = dtype;
    this.layout = selectLayout(dtype);
    this.batch = batch;
    this.stored = batch.bytes;
    this.scaling = new BlockScaling(batch, codes, scales, minimums);
  }

  public void decode() {
    int count = batch.count;
    if (dtype == DType.Q8_0 && scaling.tryDecodeQ8()) {
      return;
    }
    int blockBytes = dtype.unitBytes();
    int blockElements = dtype.unitElements();
    for (int inputOffset = 0, outputIndex = 0;
        outputIndex < count;
        inputOffset += blockBytes, outputIndex += blockElements) {
      layout.unpack(this, inputOffset, outputIndex);
    }
    scaling.scaleCodes();
  }

  int readUint8(int inputOffset) {
    return stored[inputOffset] & 0xFF;
  }

  int readUint16(int inputOffset) {
    return (char) CHARS.get(stored, inputOffset);
  }

  int readInt32(int inputOffset) {
    return (int) INTS.get(stored, inputOffset);
  }

  long readInt64(int inputOffset) {
    return (long) LONGS.get(stored, inputOffset);
  }

  float readFloat16(int inputOffset) {
    return readFloat16(stored, inputOffset);
  }

  static float readFloat16(byte[] stored, int inputOffset) {
    return decodeFloat16((char) CHARS.get(stored, inputOffset));
  }

  static float decodeFloat16(int bits) {
    return FLOAT16[bits];
  }

  /** Extracts the same bit field from each of eight bytes. */
  long readBitFields(int inputOffset, int shift, int width) {
    return readInt64(inputOffset) >>> shift & EACH_BYTE * ((1 << width) - 1);
  }

  /** Returns the nth nibble after the offset, low nibble first. */
  int readNibble(int inputOffset, int n) {
    return extractBitField(readUint8(inputOffset + n / 2), n & 1, 4);
  }

  /** Returns the nth field of {@code width} bits, least significant first. */
  static int extractBitField(int word, int n, int width) {
    return (word >>> (n * width)) & ((1 << width) - 1);
  }

  /** Subtracts {@code bias} from each of eight codes below 128, without a borrow between them. */
  static long subtractFromBytes(long packedCodes, int bias) {
    return (packedCodes + EACH_BYTE * (128 - bias)) ^ (EACH_BYTE << 7);
  }

  /** Expands the low eight bits to eight bytes of 0 or 1. */
  static long expandBitsToBytes(int bits) {
    long isolated = EACH_BYTE * (bits & 0xFF) & 0x8040201008040201L;
    return (isolated + EACH_BYTE * 127) >>> 7 & EACH_BYTE;
  }

  void setCode(int outputIndex, int code) {
    codes[outputIndex] = (byte) code;
  }

  void setCodes(int outputIndex, long packedCodes) {
    LONGS.set(codes, outputIndex, packedCodes);
  }

  void setScale(int outputIndex, int elementCount, float scale) {
    for (int i = 0; i < elementCount / GROUP_SIZE; i++) {
      scales[(outputIndex >> 4) + i] = scale;
    }
  }

  /** Sets the scales of 16 groups, each to {@code factor} times a stored signed byte. */
  void setByteScales(int outputIndex, float factor, int inputOffset) {
    int first = outputIndex / GROUP_SIZE;
    for (int i = 0; i < 16; i++) {
      scales[first + i] = factor * stored[inputOffset + i];
    }
  }

  void setMinimum(int outputIndex, int elementCount, float minimum) {
    for (int i = 0; i < elementCount / GROUP_SIZE; i++) {
      minimums[(outputIndex >> 4) + i] = minimum;
    }
  }

  private static Layout selectLayout(DType dtype) {
    return switch (dtype) {
      case Q1_0 -> LinearBlocks::unpackQ1Type0;
      case Q2_0 -> LinearBlocks::unpackQ2Type0;
      case Q4_0 -> LinearBlocks::unpackQ4Type0;
      case Q4_1 -> LinearBlocks::unpackQ4Type1;
      case Q5_0 -> LinearBlocks::unpackQ5Type0;
      case Q5_1 -> LinearBlocks::unpackQ5Type1;
      case Q8_0 -> LinearBlocks::unpackQ8Type0;
      case Q8_1 -> LinearBlocks::unpackQ8Type1;
      case TQ1_0 -> LinearBlocks::unpackTq1;
      case PTQ1_0 -> LinearBlocks::unpackPtq1;
      case TQ2_0 -> LinearBlocks::unpackTq2;
      case Q2_K -> SuperBlocks::unpackQ2;
      case Q3_K -> SuperBlocks::unpackQ3;
      case Q4_K -> SuperBlocks::unpackQ4;
      case Q5_K -> SuperBlocks::unpackQ5;
      case Q6_K -> SuperBlocks::unpackQ6;
      case Q8_K -> SuperBlocks::unpackQ8;
      case IQ4_NL -> LevelBlocks::unpackIq4Nl;
      case IQ4_XS -> LevelBlocks::unpackIq4Xs;
      case MXFP4 -> LevelBlocks::unpackMxfp4;
      case NVFP4 -> LevelBlocks::unpackNvfp4;
      case IQ1_S -> GridBlocks::unpackIq1S;
      case IQ1_M -> GridBlocks::unpackIq1M;
      case IQ2_XXS -> GridBlocks::unpackIq2Xxs;
      case IQ2_XS -> GridBlocks::unpackIq2Xs;
      case IQ2_S -> GridBlocks::unpackIq2S;
      case IQ3_XXS -> GridBlocks::unpackIq3Xxs;
      case IQ3_S -> GridBlocks::unpackIq3S;
      default -> throw new IllegalArgumentException(dtype + " has no blocks");
    };
  }
}
