package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.TensorAliases;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.Chunk;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Gives each tensor, or each chunk of one, with its bytes. */
public final class DataScan extends Scan<TensorRow, TensorRow> {
  private static final long serialVersionUID = 1;

  /** Encodes a tensor's descriptor as a cell, for a consumer that reads the tensor itself. */
  public interface DescriptorEncoder extends Serializable {
    byte[] encode(TensorDescriptor tensor);
  }

  private final boolean isChunked;
  private final boolean readsData;
  private final long maxCellBytes;
  private final @Nullable DescriptorEncoder encoder;

  public DataScan(ReadOptions options, boolean isChunked, boolean readsData) {
    this(options, isChunked, readsData, Long.MAX_VALUE, null);
  }

  private DataScan(
      ReadOptions options,
      boolean isChunked,
      boolean readsData,
      long maxCellBytes,
      @Nullable DescriptorEncoder encoder) {
    super(options);
    this.isChunked = isChunked;
    this.readsData = readsData;
    this.maxCellBytes = maxCellBytes;
    this.encoder = encoder;
  }

  /** Returns a scan of the same items that reads only the first {@code bytes} of each. */
  public DataScan withPrefixOnly(int bytes) {
    return new DataScan(options, isChunked, readsData, bytes, null);
  }

  /** Returns a scan of the same items whose cells come from {@code newEncoder}. */
  public DataScan withEncoder(DescriptorEncoder newEncoder) {
    return new DataScan(options, isChunked, readsData, maxCellBytes, newEncoder);
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<TensorRow> items) {
    planEachCheckpoint(
        finder,
        isChunked ? this::listChunks : DataScan::listTensors,
        (path, failure) -> new TensorRow(path, null, 0, null, null, null, failure),
        items);
  }

  private static Stream<TensorRow> listTensors(Checkpoint checkpoint) {
    Map<String, String> aliases = TensorAliases.findAliases(checkpoint);
    return checkpoint.tensors().stream()
        .map(tensor ->
            new TensorRow(
                checkpoint.path(),
                tensor,
                0,
                tensor.shape(),
                aliases.get(tensor.name()),
                null,
                null));
  }

  private Stream<TensorRow> listChunks(Checkpoint checkpoint) {
    long chunkBytes = options.get(Option.CHUNK_BYTES);
    return checkpoint.tensors().stream()
        .flatMap(tensor ->
            Chunk.split(tensor, chunkBytes).stream()
                .map(chunk ->
                    new TensorRow(
                        checkpoint.path(),
                        chunk.tensor(),
                        chunk.offset(),
                        tensor.shape(),
                        null,
                        null,
                        null)));
  }

  @Override
  protected TensorRow describe(TensorRow item, int recordIndex) {
    return item;
  }

  @Override
  protected TensorRow describeFailure(TensorRow item, Failure failure) {
    return item.withResult(null, failure);
  }

  @Override
  public boolean readsValues() {
    return readsData;
  }

  @Override
  public boolean returnsTensorData() {
    return true;
  }

  @Override
  protected List<TensorDescriptor> getInputs(TensorRow item) {
    return item.tensor() == null ? List.of() : List.of(item.tensor());
  }

  @Override
  protected long getInputBytes(TensorRow item) {
    return Math.min(maxCellBytes, super.getInputBytes(item));
  }

  @Override
  protected void collectRanges(TensorRow item, RangeSink sink) {
    getInputs(item)
        .forEach(tensor -> tensor.data().collectFileRanges(0, getInputBytes(item), sink));
  }

  @Override
  protected List<TensorRow> evaluate(
      TensorRow item, ReadSession session, @Nullable Serializable state) {
    TensorDescriptor tensor = item.tensor();
    if (tensor == null) {
      return List.of(item);
    }
    long length = getInputBytes(item);
    if (length > MemoryLimiter.MAX_CELL_BYTES) {
      throw InvalidDataException.limitExceeded(
          "%s: tensor '%s' has %d bytes, and one cell holds %d at most here; read it in pieces with option(\"view\", \"chunks\")",
          tensor.file().path(),
          tensor.name(),
          tensor.data().length(),
          MemoryLimiter.MAX_CELL_BYTES);
    }
    try {
      return List.of(
          item.withResult(
              encoder != null
                  ? encoder.encode(tensor)
                  : tensor.data().toArray(session, 0, (int) length),
              null));
    } catch (IOException | RuntimeException e) {
      throw tensor.wrapReadFailure(e);
    }
  }
}
