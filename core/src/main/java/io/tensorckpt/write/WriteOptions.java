package io.tensorckpt.write;

import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * @param path where the checkpoint goes, as the user gave it: a directory, or one safetensors file
 * @param fileName the stem of the files' names, or null for the source's
 * @param copyFrom a model whose sidecars are copied along
 * @param copyLinks whether a sidecar may be a link to any file on the machine
 */
public record WriteOptions(
    String path,
    Format format,
    long maxShardBytes,
    @Nullable String fileName,
    @Nullable String copyFrom,
    boolean copyLinks) {
  public static final long DEFAULT_MAX_SHARD_BYTES = 5L << 30;

  public enum Format {
    SAFETENSORS,
    PADDLE;

    @Override
    public String toString() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  public WriteOptions {
    if (fileName != null && !fileName.matches("[^./\\\\:\\p{Cntrl}][^/\\\\:\\p{Cntrl}]{0,150}")) {
      throw new IllegalArgumentException(
          "option fileName cannot be '"
              + fileName
              + "'; it takes a short, plain name such as model");
    }
  }
}
