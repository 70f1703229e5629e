package io.tensorckpt.scan;

import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.option.OnError;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Closeable;
import java.io.IOException;
import java.io.Serializable;
import java.util.Collections;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Iterates over one task's records. Where possible, a tensor is read only when its record asks for
 * it.
 */
public final class ScanCursor<P extends Serializable, T> implements Closeable {
  /** A record that may not have been evaluated yet. */
  public interface LazyRecord<T> {
    /** Returns a record in which at least the fields from the headers are set. It reads nothing. */
    T describe();

    /** Returns the complete record, and reads its tensors on the first call. */
    T read();
  }

  private record Evaluated<T>(T read) implements LazyRecord<T> {
    @Override
    public T describe() {
      return read;
    }
  }

  private final Scan<P, T> scan;
  private final List<P> items;
  private final Map<Integer, Serializable> statesByItem;
  private final TaskReader reader;
  private final MemoryLimiter memoryLimiter = new MemoryLimiter();
  private final FileAccess access;
  private final boolean skipsDeletedFiles;
  private final Set<String> deletedPaths = new HashSet<>();
  private int nextItem;
  private Iterator<T> pending = Collections.emptyIterator();

  /**
   * @param skipsDeletedFiles whether an item has no record if it fails on a file that no longer
   *     exists. A verdict needs every record
   */
  public ScanCursor(
      Scan<P, T> scan,
      TaskInput<P> input,
      PartialResults partialResults,
      TaskScope scope,
      boolean skipsDeletedFiles) {
    this.skipsDeletedFiles = skipsDeletedFiles;
    access = scope.access();
    this.scan = scan;
    items = input.items();
    statesByItem = partialResults.statesByItem();
    reader = new TaskReader(scope, scan.options.onError());
    for (int i = 0; scan.readsValues() && i < items.size(); i++) {
      if (!statesByItem.containsKey(i)
          && !scan.getInputs(items.get(i)).stream().allMatch(it -> it.data().isLocal())) {
        scan.collectRanges(items.get(i), reader.getSession());
      }
    }
  }

  /** Returns the next record, or null after the last. */
  public @Nullable LazyRecord<T> next() {
    while (!pending.hasNext()) {
      // The previous cell must be collectable while the next is read.
      pending = Collections.emptyIterator();
      if (nextItem == items.size()) {
        memoryLimiter.close();
        return null;
      }
      int index = nextItem++;
      P item = items.get(index);
      int recordCount = scan.getRecordCount(item);
      if (!scan.readsValues()) {
        pending = IntStream.range(0, recordCount).mapToObj(i -> scan.describe(item, i)).iterator();
      } else if (recordCount == 1 && scan.options.onError() != OnError.DROP && !skipsDeletedFiles) {
        return new Deferred(index);
      } else {
        pending = evaluateUnlessDeleted(index).iterator();
      }
    }
    return new Evaluated<>(pending.next());
  }

  private List<T> evaluateUnlessDeleted(int index) {
    try {
      return evaluateItem(index);
    } catch (FileReadException failure) {
      if (!skipsDeletedFiles || !hasDeletedInput(items.get(index))) {
        throw failure;
      }
      return List.of();
    }
  }

  /** A task cannot look up an archive's member, so the archive itself decides. */
  private boolean hasDeletedInput(P item) {
    Set<String> paths = new HashSet<>();
    for (TensorDescriptor tensor : scan.getInputs(item)) {
      tensor
          .data()
          .collectFileRanges(
              0,
              tensor.data().length(),
              range -> paths.add(range.file().getOutermostFile().path()));
    }
    if (Collections.disjoint(deletedPaths, paths)) {
      access.findExistingFiles(List.copyOf(paths)).forEach(file -> paths.remove(file.path()));
      deletedPaths.addAll(paths);
    }
    return !paths.isEmpty();
  }

  private List<T> evaluateItem(int index) {
    P item = items.get(index);
    Serializable state = statesByItem.get(index);
    return reader.read(
        session -> {
          if (state instanceof FileReadException failure) {
            throw failure;
          }
          memoryLimiter.acquire(scan.returnsTensorData() ? scan.getInputBytes(item) : 0);
          return scan.evaluate(item, session, state);
        },
        failure ->
            scan.options.onError() == OnError.DROP
                ? List.of()
                : List.of(scan.describeFailure(item, Failure.of(failure))));
  }

  @Override
  public void close() throws IOException {
    memoryLimiter.close();
    reader.close();
  }

  private final class Deferred implements LazyRecord<T> {
    private final int index;
    private @Nullable T record;
    private boolean isEvaluated;

    Deferred(int index) {
      this.index = index;
    }

    @Override
    public T describe() {
      if (record == null) {
        record = scan.describe(items.get(index), 0);
      }
      return record;
    }

    @Override
    public T read() {
      if (!isEvaluated) {
        record = evaluateItem(index).get(0);
        isEvaluated = true;
      }
      return Objects.requireNonNull(record);
    }
  }
}
