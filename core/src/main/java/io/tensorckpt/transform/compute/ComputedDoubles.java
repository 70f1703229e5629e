package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.RecodedSource;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Float64 values that are computed from float64 inputs as they are read, one block at a time.
 * Float64 models are rare, so this is simple rather than fast.
 *
 * @param sources the inputs; the first has the length of the result
 * @param streamedCount how many leading inputs are read at the result's offsets; the others are
 *     read whole
 * @param blockLength the number of values that a {@link BlockReader} computes per call
 */
record ComputedDoubles(
    List<ByteSource> sources, int streamedCount, int blockLength, Formula formula)
    implements RecodedSource {
  private interface Formula extends Serializable {
    BlockReader open(List<Values> inputs);
  }

  private interface BlockReader {
    /** Adds {@code count} values, from element {@code offset} on, to the zeroed {@code block}. */
    void read(long offset, double[] block, int count);
  }

  /** Returns {@code sum(weights[i] * terms[i]) / divisor}. */
  static ByteSource computeWeightedSum(List<ByteSource> terms, double[] weights, double divisor) {
    Formula formula =
        inputs -> {
          double[] term = new double[Decoder.BATCH_SIZE];
          return (offset, block, count) -> {
            for (int index = 0; index < weights.length; index++) {
              inputs.get(index).read(offset, term, 0, count);
              for (int i = 0; i < count; i++) {
                block[i] += weights[index] * term[i];
              }
            }
            for (int i = 0; i < count; i++) {
              block[i] /= divisor;
            }
          };
        };
    return new ComputedDoubles(terms, terms.size(), Decoder.BATCH_SIZE, formula);
  }

  /** Returns {@code matrix + scale * left * right}. */
  static ByteSource addLowRankProduct(
      ByteSource matrix, ByteSource left, ByteSource right, int rank, double scale) {
    int columnCount = Math.toIntExact(right.length() / Double.BYTES / rank);
    Formula formula =
        inputs -> {
          double[] leftRow = new double[rank];
          double[] rightFactor = new double[rank * columnCount];
          inputs.get(2).read(0, rightFactor, 0, rightFactor.length);
          return (offset, row, count) -> {
            inputs.get(0).read(offset, row, 0, count);
            inputs.get(1).read(offset / columnCount * rank, leftRow, 0, rank);
            for (int k = 0; k < rank; k++) {
              for (int i = 0; i < count; i++) {
                row[i] += scale * leftRow[k] * rightFactor[k * columnCount + i];
              }
            }
          };
        };
    return new ComputedDoubles(List.of(matrix, left, right), 1, columnCount, formula);
  }

  /**
   * Returns {@code matrix} with each row, or each column, scaled to its L2 norm in {@code norms}.
   */
  static ByteSource scaleToNorms(
      ByteSource matrix, int columnCount, ByteSource norms, boolean byColumn) {
    long rowCount = matrix.length() / Double.BYTES / columnCount;
    int normCount = Math.toIntExact(norms.length() / Double.BYTES);
    Formula formula =
        inputs -> {
          double[] targetNorms = new double[normCount];
          inputs.get(1).read(0, targetNorms, 0, normCount);
          double[] actualNorms = new double[normCount];
          double[] values = new double[columnCount];
          for (long row = 0; row < rowCount; row++) {
            inputs.get(0).read(row * columnCount, values, 0, columnCount);
            for (int i = 0; i < columnCount; i++) {
              int unit = byColumn ? i : (int) row;
              actualNorms[unit] = Math.hypot(actualNorms[unit], values[i]);
            }
          }
          return (offset, row, count) -> {
            inputs.get(0).read(offset, row, 0, count);
            for (int i = 0; i < count; i++) {
              int unit = byColumn ? i : (int) (offset / columnCount);
              row[i] *= targetNorms[unit] / actualNorms[unit];
            }
          };
        };
    return new ComputedDoubles(List.of(matrix, norms), 0, columnCount, formula);
  }

  /** Returns {@code tensor} times {@code vector} along the axis that has {@code stride}. */
  static ByteSource scaleAlongAxis(ByteSource tensor, ByteSource vector, long stride) {
    int factorCount = Math.toIntExact(vector.length() / Double.BYTES);
    Formula formula =
        inputs -> {
          double[] factors = new double[factorCount];
          inputs.get(1).read(0, factors, 0, factorCount);
          return (offset, block, count) -> {
            inputs.get(0).read(offset, block, 0, count);
            for (int i = 0; i < count; i++) {
              block[i] *= factors[(int) ((offset + i) / stride % factorCount)];
            }
          };
        };
    return new ComputedDoubles(List.of(tensor, vector), 1, Decoder.BATCH_SIZE, formula);
  }

  @Override
  public ByteSource source() {
    return sources.get(0);
  }

  @Override
  public int unitBytes() {
    return Double.BYTES;
  }

  @Override
  public boolean supportsRandomAccess() {
    return false;
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    long blockBytes = (long) blockLength * Double.BYTES;
    long start = position / blockBytes * blockBytes;
    long end = Math.min(length(), (position + count + blockBytes - 1) / blockBytes * blockBytes);
    for (int i = 0; count > 0 && i < sources.size(); i++) {
      ByteSource input = sources.get(i);
      boolean isStreamed = i < streamedCount;
      input.collectFileRanges(
          isStreamed ? start : 0, isStreamed ? end - start : input.length(), sink.forInput(i));
    }
  }

  @Override
  public void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException {
    BlockCache cache = session.getOrOpen(BlockCache.class, BlockCache::new);
    for (long index = first; units.hasRemaining(); index++) {
      units.putDouble(
          cache.getBlock(this, index / blockLength, session)[(int) (index % blockLength)]);
    }
  }

  private BlockReader openReader(ReadSession session) {
    return formula.open(
        IntStream.range(0, sources.size())
            .mapToObj(i -> Values.ofBuffered(DType.FLOAT64, sources.get(i), session.forInput(i)))
            .toList());
  }

  /** The reader and the block that a session used last. */
  private static final class BlockCache implements ReadSession.CachedState {
    private @Nullable ComputedDoubles owner;
    private @Nullable BlockReader reader;
    private double[] block = {};
    private long cachedIndex = -1;

    @SuppressWarnings("ReferenceEquality")
    double[] getBlock(ComputedDoubles source, long blockIndex, ReadSession session) {
      if (owner != source || reader == null) {
        reader = source.openReader(session);
        owner = source;
        cachedIndex = -1;
      }
      if (cachedIndex != blockIndex) {
        long offset = blockIndex * source.blockLength;
        double[] values =
            new double[(int) Math.min(source.blockLength, source.length() / Double.BYTES - offset)];
        reader.read(offset, values, values.length);
        block = values;
        cachedIndex = blockIndex;
      }
      return block;
    }
  }
}
