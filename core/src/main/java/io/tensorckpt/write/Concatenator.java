package io.tensorckpt.write;

import java.io.IOException;
import java.util.List;
import java.util.Optional;

/** Joins staged files inside a store, so that their bytes pass through no process of the job. */
public interface Concatenator {
  /** A range of a finished file in a staging directory. */
  record Part(String path, long offset, long length) {}

  /**
   * @return the minimum length of each part but the last
   */
  long getMinPartBytes();

  /**
   * @return whether a part may be less than a whole file
   */
  boolean acceptsRanges();

  /**
   * Joins the parts, whose files may be consumed unless {@link #acceptsRanges} is true.
   *
   * @param parts at least two, none empty. The result has the directory and permissions of the
   *     first
   * @return the path of the result, or empty if the store refuses; every part then remains
   * @throws IOException if a part is missing, or the store fails
   */
  Optional<String> concatenate(List<Part> parts) throws IOException;
}
