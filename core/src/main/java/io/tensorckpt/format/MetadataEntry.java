package io.tensorckpt.format;

import java.io.Serializable;

/** A key-value entry of a file that is not a tensor: one row of the {@code metadata} view. */
public record MetadataEntry(String key, String type, String value) implements Serializable {}
