package io.tensorckpt.scan;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.ReadOptions;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A scan whose records the driver computes from other scans when the query runs. Planning it opens
 * no file.
 */
public abstract class DerivedScan<T extends Serializable> extends Scan<Boolean, T> {
  private static final long serialVersionUID = 1;

  protected DerivedScan(ReadOptions options) {
    super(options);
  }

  /**
   * Returns the partial results with which the single task of a derived scan emits {@code records}.
   */
  public static PartialResults toPartialResults(List<? extends Serializable> records) {
    return new PartialResults(Map.of(0, new ArrayList<>(records)));
  }

  /**
   * Runs the scans that this one depends on. It is called on the driver, in the stage before the
   * tasks.
   *
   * @param finder to share among those scans, so that files are discovered once
   * @return every record, in order
   */
  protected abstract List<T> computeRecords(CheckpointFinder finder);

  @Override
  protected final void plan(CheckpointFinder finder, Consumer<Boolean> items) {
    // One placeholder, whose state is the list of records.
    items.accept(true);
  }

  @Override
  protected final int getRecordCount(Boolean item) {
    return UNKNOWN_COUNT;
  }

  @Override
  protected final T describe(Boolean item, int recordIndex) {
    throw new UnsupportedOperationException("derived records are unknown during planning");
  }

  @Override
  public final boolean readsValues() {
    return true;
  }

  @Override
  @SuppressWarnings("unchecked")
  protected final List<T> evaluate(
      Boolean item, ReadSession session, @Nullable Serializable state) {
    return (List<T>) Objects.requireNonNull(state);
  }
}
