package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A way to turn checkpoints into typed records. The driver plans <em>items</em> from headers, and
 * tasks evaluate each item into records. A scan is serialized to the tasks.
 *
 * @param <P> a planned item, which is serialized to the task that evaluates it
 * @param <T> a record
 */
public abstract class Scan<P extends Serializable, T> implements Serializable {
  private static final long serialVersionUID = 1;

  /** Returned by {@link #getRecordCount} if the count is known only after evaluation. */
  public static final int UNKNOWN_COUNT = -1;

  protected final ReadOptions options;

  protected Scan(ReadOptions options) {
    this.options = options;
  }

  public final ReadOptions getOptions() {
    return options;
  }

  /**
   * Plans the items, in order. It runs on the driver, also for {@code explain()}, so it must not
   * read whole tensors.
   *
   * @param finder discovers and transforms the query's checkpoints
   * @param items receives each item
   * @throws FileReadException if a checkpoint cannot be read, and {@code onError} does not tolerate
   *     it
   */
  protected abstract void plan(CheckpointFinder finder, Consumer<P> items);

  /**
   * Creates a record from the headers alone.
   *
   * @param recordIndex from 0 to {@link #getRecordCount}, exclusive
   * @return a record whose fields that depend on values are null
   */
  protected abstract T describe(P item, int recordIndex);

  /** Returns the number of records of {@code item}, or {@link #UNKNOWN_COUNT}. */
  protected int getRecordCount(P item) {
    return 1;
  }

  /**
   * Returns whether tasks call {@link #evaluate}. If not, the records come from {@link #describe}.
   */
  public boolean readsValues() {
    return false;
  }

  /**
   * Reads the tensors of {@code item}, in a task.
   *
   * @param session the task's open files; the caller closes it
   * @param state the merged state of the item's {@linkplain #createAggregator aggregator} if an
   *     earlier stage computed it, else null
   * @return the item's records, in order
   * @throws FileReadException if a tensor cannot be read
   */
  protected List<T> evaluate(P item, ReadSession session, @Nullable Serializable state) {
    return List.of(describe(item, 0));
  }

  /** Returns the one record of an item whose {@link #evaluate} failed with a tolerated error. */
  protected T describeFailure(P item, Failure failure) {
    throw new UnsupportedOperationException(getClass().getName() + " reads no values");
  }

  /** Returns the tensors that {@link #evaluate} reads. */
  protected List<TensorDescriptor> getInputs(P item) {
    return List.of();
  }

  /** Returns the number of tensor bytes that {@link #evaluate} reads. */
  protected long getInputBytes(P item) {
    long bytes = 0;
    for (TensorDescriptor tensor : getInputs(item)) {
      bytes += tensor.data().length();
    }
    return bytes;
  }

  /** Returns the part of the item's work that several tasks can share, or null if there is none. */
  protected @Nullable Aggregator<?> createAggregator(P item) {
    return null;
  }

  /** Reports the file ranges that {@link #evaluate} reads, for read-ahead and locality. */
  protected void collectRanges(P item, RangeSink sink) {
    Aggregator<?> aggregator = createAggregator(item);
    if (aggregator != null) {
      aggregator.collectAllRanges(sink);
    }
  }

  /** Matches the archive entries whose CRC {@link #evaluate} verifies, if it reads any part. */
  protected Predicate<ByteSource> matchVerifiedEntries(P item) {
    return entry -> false;
  }

  /** Returns whether the records hold the bytes that are read, and not aggregates of them. */
  public boolean returnsTensorData() {
    return false;
  }

  /** Returns whether several of {@code items} may read the same tensor. */
  protected boolean mayShareInputs(List<P> items) {
    return false;
  }

  /**
   * Returns items with the same records as {@code items}, in any order, that a task can evaluate
   * with fewer reads.
   */
  protected List<P> shareReads(List<P> items, boolean isRemote) {
    return items;
  }

  /**
   * Returns a key that keeps adjacent items in one task if it is equal, or null for none. The
   * default is a compressed stream, so that it is decompressed once.
   */
  protected @Nullable Object findAffinityKey(P item) {
    for (TensorDescriptor tensor : getInputs(item)) {
      ByteSource source = tensor.data().findSequentialSource();
      if (source != null) {
        return source;
      }
    }
    return null;
  }

  /** Returns whether a checkpoint's records are the same if unrelated checkpoints are absent. */
  protected boolean isSeparable() {
    // Only the driver may be able to read the key.
    return options.find(Option.PUBLIC_KEY).isEmpty();
  }

  /** Returns whether planning needs the headers' entries that are not tensors. */
  protected boolean needsMetadataEntries() {
    return false;
  }

  /** Returns an upper estimate of a serialized record's size in bytes. */
  protected long estimateRecordBytes() {
    return 1024;
  }

  /** Plans each loaded checkpoint independently, with an error item for each tolerated failure. */
  protected final void planEachCheckpoint(
      CheckpointFinder finder,
      Function<Checkpoint, Stream<P>> createItems,
      BiFunction<String, Failure, P> createErrorItem,
      Consumer<P> items) {
    for (Checkpoint checkpoint : finder.findFiltered(options.loaded()).checkpoints()) {
      if (checkpoint.failure() == null) {
        createItems.apply(checkpoint).forEach(items);
      }
      applyErrorPolicy(checkpoint.failures())
          .forEach(failure -> items.accept(createErrorItem.apply(checkpoint.path(), failure)));
    }
  }

  /**
   * Returns the failures that become records. The others are thrown or dropped, as {@code onError}
   * says.
   */
  protected final Stream<Failure> applyErrorPolicy(List<FileReadException> failures) {
    for (FileReadException failure : failures) {
      if (options.onError().shouldFail(failure)) {
        throw failure;
      }
    }
    return options.onError() == OnError.ROW ? failures.stream().map(Failure::of) : Stream.empty();
  }
}
