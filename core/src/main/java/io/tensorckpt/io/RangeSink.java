package io.tensorckpt.io;

import java.util.function.Consumer;

/** Receives the file ranges that an operation will read, in read order. */
public interface RangeSink extends Consumer<FileRange> {
  /** Returns the sink of an input that is read in parallel, such as a diff's base or the scales. */
  default RangeSink forInput(Object key) {
    return this;
  }

  /** Records that the ranges include {@code count} bytes of a checksummed archive entry. */
  default void acceptArchiveEntry(Object entry, long count) {}
}
