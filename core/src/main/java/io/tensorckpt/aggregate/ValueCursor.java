package io.tensorckpt.aggregate;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.ValueReader;
import io.tensorckpt.simd.Batch;
import io.tensorckpt.simd.BatchOperand;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.security.MessageDigest;
import java.util.EnumMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Iterates over a tensor's values. It reads blocks that fit the L2 cache, and exposes them in
 * batches. The buffers are thread-local, so a thread can have one cursor open per {@link Side}.
 */
public final class ValueCursor extends Batch {
  public static final int BATCH_SIZE = SimdProvider.BATCH_SIZE;
  static final int MAX_BATCH_SIZE = SimdProvider.MAX_BATCH_SIZE;

  private static final int BLOCK_BYTES = 256 << 10;
  private static final int CACHE_LINE = 64;

  public enum Side {
    LOADED,
    BASE;

    @SuppressWarnings("ImmutableEnumChecker")
    private final ThreadLocal<Buffers> buffers = ThreadLocal.withInitial(Buffers::new);
  }

  private static final class Float16Table {
    static final float[] FLOAT16 = CodeTable.of(DType.FLOAT16);
  }

  private static final class Buffers {
    final ByteBuffer block =
        ByteBuffer.allocateDirect(BLOCK_BYTES + CACHE_LINE).alignedSlice(CACHE_LINE);
    final BatchOperand operand = new BatchOperand(block);
    final float[] floats = new float[MAX_BATCH_SIZE + SimdProvider.ARRAY_PADDING];
    final double[] doubles = new double[MAX_BATCH_SIZE];
    final double[] components = new double[2 * BATCH_SIZE];
    final double[] extra = new double[BATCH_SIZE];
    final Map<DType, BatchReader> readers = new EnumMap<>(DType.class);

    BatchReader getReader(DType dtype) {
      BatchReader reader = readers.get(dtype);
      if (reader == null) {
        reader = new BatchReader(dtype, block);
        readers.put(dtype, reader);
      }
      return reader;
    }
  }

  /** Reads from the position of {@code block}, with element offset 0 at the current batch. */
  private static final class BatchReader extends ValueReader {
    private final ByteBuffer block;

    BatchReader(DType dtype, ByteBuffer block) {
      super(dtype);
      this.block = block;
    }

    /** A batch is one fetch of whole units, so {@code position} is 0. */
    @Override
    protected ByteBuffer fetch(long position, int count) {
      return block;
    }
  }

  private final ReadSession session;
  private final TensorDescriptor tensor;
  private final DType dtype;
  private final ByteSource data;
  private final Buffers buffers;
  private final BatchReader reader;
  private final int batchBytes;
  private final long endByte;

  private @Nullable MessageDigest digest;
  private long nextByte;
  private long remainingElements;
  private long consumedElements;
  private int batchStart;
  private int count;
  private boolean hasFloats;
  private boolean hasDoubles;

  /** Element {@code from} must be at the start of a unit. */
  public ValueCursor(
      ReadSession session,
      Side side,
      TensorDescriptor tensor,
      ByteSource data,
      long from,
      long elementCount) {
    this.session = session;
    this.tensor = tensor;
    this.dtype = tensor.dtype();
    this.data = data;
    this.buffers = side.buffers.get();
    this.reader = buffers.getReader(dtype.getComponentType());
    this.batchBytes = (int) dtype.byteCount(BATCH_SIZE);
    this.nextByte = dtype.byteCount(from);
    this.endByte = dtype.byteCount(from + elementCount);
    // Whole units only, since part of a block cannot be decoded.
    long wholeUnits = endByte / dtype.unitBytes() * dtype.unitElements();
    this.remainingElements = Math.min(wholeUnits, tensor.numel()) - from;
    buffers.block.limit(0);
  }

  /** Makes the cursor update {@code digest} with every byte that it reads. */
  public ValueCursor withDigest(@Nullable MessageDigest digest) {
    this.digest = digest;
    return this;
  }

  /**
   * Returns whether the sum loops read {@code dtype} as stored, so that its batches may be long.
   */
  static boolean supportsLongBatches(DType dtype) {
    return dtype == DType.BFLOAT16 || dtype == DType.FLOAT16 || dtype == DType.FLOAT32;
  }

  /** Advances to the next batch and returns its length, or 0 at the end. */
  public int next() {
    return next(BATCH_SIZE);
  }

  /**
   * Advances by up to {@code maxCount} elements, and returns their count. It is a multiple of
   * {@link #BATCH_SIZE} unless fewer remain.
   *
   * @param maxCount {@link #BATCH_SIZE}, or if the dtype {@link #supportsLongBatches}, a power of
   *     two up to {@link #MAX_BATCH_SIZE} that divides the count of the elements so far
   */
  int next(int maxCount) {
    batchStart += count / BATCH_SIZE * batchBytes;
    if (remainingElements > 0 && batchStart >= buffers.block.limit()) {
      readBlock();
    }
    hasFloats = hasDoubles = false;
    long fullBatchElements = remainingElements & -BATCH_SIZE;
    count = (int) Math.min(maxCount, fullBatchElements > 0 ? fullBatchElements : remainingElements);
    remainingElements -= count;
    consumedElements += count;
    return count;
  }

  /**
   * Advances by a batch whose length grows with the elements so far. A new extreme costs a scalar
   * search of its batch, and early batches often have one.
   */
  int nextGrowing() {
    long length = supportsLongBatches(dtype) ? Long.highestOneBit(consumedElements / 16) : 0;
    return next((int) Math.max(BATCH_SIZE, Math.min(length, MAX_BATCH_SIZE)));
  }

  @Override
  public DType getDtype() {
    return dtype;
  }

  @Override
  public ByteBuffer getBytes() {
    return buffers.block.position(batchStart);
  }

  @Override
  protected BatchOperand getOperand() {
    return buffers.operand;
  }

  @Override
  public float[] getFloats() {
    if (!hasFloats) {
      decodeInto(buffers.floats, count);
      hasFloats = true;
    }
    return buffers.floats;
  }

  /** Returns {@code getFloats()[index]}, without decoding the batch if the dtype allows. */
  public float getFloat(int index) {
    return switch (dtype) {
      case FLOAT32 -> buffers.block.getFloat(batchStart + index * Float.BYTES);
      case BFLOAT16 ->
          Float.intBitsToFloat(
              buffers.block.getChar(batchStart + index * Character.BYTES) << Character.SIZE);
      case FLOAT16 ->
          Float16Table.FLOAT16[buffers.block.getChar(batchStart + index * Character.BYTES)];
      default -> getFloats()[index];
    };
  }

  /** Returns the values, or their real parts. The last reader of the batch may overwrite them. */
  public double[] getDoubles() {
    if (dtype.kind() != DType.Kind.COMPLEX) {
      if (!hasDoubles) {
        decodeInto(buffers.doubles, count);
        hasDoubles = true;
      }
      return buffers.doubles;
    }
    decodeInto(buffers.components, 2 * count);
    for (int i = 0; i < count; i++) {
      buffers.doubles[i] = buffers.components[2 * i];
      buffers.extra[i] = buffers.components[2 * i + 1];
    }
    return buffers.doubles;
  }

  /** Returns the imaginary parts that {@link #getDoubles} decoded, or null for a real dtype. */
  public double @Nullable [] getImaginaryParts() {
    return dtype.kind() == DType.Kind.COMPLEX ? buffers.extra : null;
  }

  @Override
  public double[] getScalars() {
    double[] values = getDoubles();
    double[] imaginary = getImaginaryParts();
    for (int i = 0; imaginary != null && i < count; i++) {
      values[i] = computeMagnitude(values[i], imaginary[i]);
    }
    return values;
  }

  /**
   * Returns each 64-bit integer minus its value from {@link #getDoubles}, or null for other dtypes.
   */
  public double @Nullable [] getRoundingResiduals() {
    if (dtype != DType.INT64 && dtype != DType.UINT64) {
      return null;
    }
    for (int i = 0; i < count; i++) {
      double rounded = buffers.doubles[i];
      // Modulo 2^64, so the small difference is correct even if the rounded value overflows a long.
      long low = rounded < 0x1p63 ? (long) rounded : (long) (rounded - 0x1p64);
      buffers.extra[i] = (double) (buffers.block.getLong(batchStart + i * Long.BYTES) - low);
    }
    return buffers.extra;
  }

  public static double computeMagnitude(double real, double imaginary) {
    double squares = real * real + imaginary * imaginary;
    if (squares > 1e-280 && squares < 1e280) {
      return Math.sqrt(squares);
    }
    return Double.isNaN(squares) ? Double.NaN : Math.hypot(real, imaginary);
  }

  /** Decodes whole units, which the block always holds, into a float or double array. */
  private void decodeInto(Object target, int valueCount) {
    int unit = dtype.unitElements();
    getBytes();
    ValueReader.readInto(reader, 0, target, 0, (valueCount + unit - 1) & -unit);
  }

  private void readBlock() {
    int length = (int) Math.min(BLOCK_BYTES / batchBytes * (long) batchBytes, endByte - nextByte);
    ByteBuffer block = buffers.block.clear().limit(length);
    try {
      data.read(session, nextByte, block);
    } catch (IOException | RuntimeException e) {
      throw tensor.wrapReadFailure(e);
    }
    block.order(ByteOrder.LITTLE_ENDIAN);
    if (digest != null) {
      digest.update(block.position(0));
    }
    nextByte += length;
    batchStart = 0;
  }
}
