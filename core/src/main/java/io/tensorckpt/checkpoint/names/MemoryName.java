package io.tensorckpt.checkpoint.names;

/**
 * A parameter that a stored tensor is loaded into.
 *
 * @param name the parameter's name in memory
 * @param expertIndex the index on the parameter's first axis for {@link Operation#STACK}, or else 0
 * @param partIndex which of {@code partCount} consecutive ranges of rows the operation refers to
 */
public record MemoryName(
    String name,
    String storedName,
    Operation operation,
    int expertIndex,
    int partIndex,
    int partCount) {
  /** How the parameter's values follow from the stored tensor's. */
  public enum Operation {
    /** They are equal. */
    RENAME,
    /** The last two axes are swapped. */
    TRANSPOSE,
    /** The parameter is one of the stored tensor's equal parts. */
    CHUNK,
    /** The stored tensor is one of the parameter's parts. */
    CONCATENATE,
    /** The stored tensor is one of the parts of one expert. */
    STACK,
    /** The values are rearranged in another way. */
    UNSUPPORTED,
    /** The parameter's name is computed by code, so no name can be trusted. */
    UNKNOWN_NAME
  }

  /** Returns a parameter that is not stacked and has a single part. */
  public static MemoryName of(String name, String storedName, Operation operation) {
    return new MemoryName(name, storedName, operation, 0, 0, 1);
  }
}
