package io.tensorckpt.scan;

import io.tensorckpt.option.ReadOptions;
import java.io.Serializable;

/** A scan whose records come from the headers alone, so that each item is its own record. */
abstract class HeaderScan<T extends Serializable> extends Scan<T, T> {
  private static final long serialVersionUID = 1;

  HeaderScan(ReadOptions options) {
    super(options);
  }

  @Override
  protected final T describe(T item, int recordIndex) {
    return item;
  }
}
