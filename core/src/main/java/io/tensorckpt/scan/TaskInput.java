package io.tensorckpt.scan;

import java.io.Serializable;
import java.util.List;

/**
 * The items of one task.
 *
 * @param hosts those that store the items' bytes; empty if there is no preference
 */
public record TaskInput<P>(List<P> items, List<String> hosts) implements Serializable {}
