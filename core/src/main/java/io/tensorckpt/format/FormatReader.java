package io.tensorckpt.format;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.Set;

/**
 * Reads the headers of one file format. Implementations are stateless and are called from many
 * threads. They never execute a file's content, and they close nothing: the caller owns the
 * context's session.
 */
public abstract class FormatReader {
  private final String name;
  private final Set<String> extensions;

  /**
   * Declares a format.
   *
   * @param name the value of the {@code format} column in the {@code files} view
   * @param extensions see {@link #extensions()}
   */
  protected FormatReader(String name, String... extensions) {
    this.name = name;
    this.extensions = Set.of(extensions);
  }

  /** Returns the value of the {@code format} column in the {@code files} view. */
  public final String name() {
    return name;
  }

  /**
   * Returns the lower-case extensions, without the dot, that imply a model file. If no reader
   * matches such a file, a directory scan reports an error instead of skipping it.
   */
  public final Set<String> extensions() {
    return extensions;
  }

  /**
   * Detects the format from the file's content. Must not modify {@link HeaderContext#output()},
   * because other readers are tried with the same context.
   *
   * @param context a non-empty file of any format
   * @return true if the file has this format, even if it is truncated or corrupt, so that {@link
   *     #readHeader} reports the cause
   * @throws IOException if the file or a sibling cannot be read
   */
  public abstract boolean matchesSignature(HeaderContext context) throws IOException;

  /**
   * Parses the header. Tensor data is described by lazy byte sources, which stay valid after the
   * session is closed. Counts and lengths from the file must be checked against {@link
   * HeaderContext#limits()} before memory is allocated for them. Other files must be resolved
   * through {@link HeaderContext#siblings()}, and be added as referenced files as early as
   * possible.
   *
   * @param context a file for which {@link #matchesSignature} returned true
   * @return the metadata built with {@link HeaderContext#output()}
   * @throws InvalidDataException if the file is corrupt, exceeds a limit or uses an unsupported
   *     feature; the caller adds the path to the message
   * @throws IOException if the file or a sibling cannot be read
   */
  public abstract FileMetadata readHeader(HeaderContext context) throws IOException;

  /**
   * Selects the files that discovery reads first, so that the files they reference are not opened
   * as checkpoints of their own.
   *
   * @param fileName a file name without its directory
   * @return true if a file of this name may reference other files, as an index does
   */
  public boolean mayReferenceOtherFiles(String fileName) {
    return false;
  }

  /**
   * Returns true if files of this format often hold data other than a model. An unsupported feature
   * in such a file does not fail a directory scan.
   */
  public boolean mayHoldNonModelData() {
    return false;
  }
}
