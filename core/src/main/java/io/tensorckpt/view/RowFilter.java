package io.tensorckpt.view;

import java.io.Serializable;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A condition on some columns that is tested during planning. The caller tests it again on the
 * rows, so it may have false positives but no false negatives.
 */
public interface RowFilter extends Serializable {
  /** Returns the names of the columns that the condition reads. */
  List<String> columns();

  /**
   * Tests one row.
   *
   * @param values those of {@link #columns}, in order
   * @return false only if the row certainly fails the condition
   */
  boolean test(@Nullable Object[] values);
}
