package io.tensorckpt.checkpoint;

import io.tensorckpt.io.StoredFile;
import java.util.function.Predicate;

/**
 * The filters that a query applies during discovery.
 *
 * @param path must hold for the checkpoint's path
 * @param file must hold for at least one of its files
 * @param listed files that fail it are treated as nonexistent
 */
public record DiscoveryFilter(
    Predicate<String> path, Predicate<StoredFile> file, Predicate<StoredFile> listed) {
  public DiscoveryFilter(Predicate<String> path, Predicate<StoredFile> file) {
    this(path, file, any -> true);
  }

  public static final DiscoveryFilter ALL = new DiscoveryFilter(path -> true, file -> true);
}
