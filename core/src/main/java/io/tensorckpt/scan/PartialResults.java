package io.tensorckpt.scan;

import java.io.Serializable;
import java.util.Map;

/**
 * What the partial stage computed for the items of one task.
 *
 * @param statesByItem by index in the task's input: an aggregator's merged state, or a {@link
 *     FileReadException}
 */
public record PartialResults(Map<Integer, Serializable> statesByItem) implements Serializable {
  public static final PartialResults NONE = new PartialResults(Map.of());
}
