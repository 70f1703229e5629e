package io.tensorckpt.io;

import java.io.IOException;
import java.net.URI;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.io.IOUtils;
import org.apache.hadoop.security.UserGroupInformation;
import org.jspecify.annotations.Nullable;

/**
 * A reference-counted handle to a Hadoop file system. Configurations with the same {@link
 * HadoopAccess#IDENTITY_KEY} share an instance. Idle instances are closed in LRU order.
 */
public final class FileSystemLease implements AutoCloseable {
  static final int MAX_IDLE = 16;

  private record Key(
      String scheme, @Nullable String authority, UserGroupInformation user, String identity) {}

  /** In LRU order. Its monitor also guards the reference counts. */
  private static final Map<Key, CacheEntry> CACHE = new LinkedHashMap<>(MAX_IDLE, 0.75f, true);

  private static final class CacheEntry {
    int referenceCount;
    private @Nullable FileSystem fileSystem;

    synchronized FileSystem open(URI uri, Configuration configuration) throws IOException {
      if (fileSystem == null) {
        // Bypass Hadoop's cache, where any call to FileSystem.closeAll would close the instance.
        Configuration uncached = new Configuration(configuration);
        uncached.setBoolean("fs." + uri.getScheme() + ".impl.disable.cache", true);
        fileSystem = FileSystem.get(uri, uncached);
      }
      return fileSystem;
    }

    synchronized void close() {
      IOUtils.closeStream(fileSystem);
    }
  }

  private final FileSystem fileSystem;
  private @Nullable CacheEntry entry;

  private FileSystemLease(FileSystem fileSystem, @Nullable CacheEntry entry) {
    this.fileSystem = fileSystem;
    this.entry = entry;
  }

  static FileSystemLease acquire(URI uri, Configuration configuration) throws IOException {
    String identity = configuration.get(HadoopAccess.IDENTITY_KEY);
    if (identity == null) {
      return new FileSystemLease(FileSystem.get(uri, configuration), null);
    }
    Key key =
        new Key(
            uri.getScheme(), uri.getAuthority(), UserGroupInformation.getCurrentUser(), identity);
    CacheEntry entry;
    synchronized (CACHE) {
      entry = CACHE.computeIfAbsent(key, absent -> new CacheEntry());
      entry.referenceCount++;
    }
    try {
      return new FileSystemLease(entry.open(uri, configuration), entry);
    } catch (IOException | RuntimeException e) {
      release(entry);
      throw e;
    }
  }

  public FileSystem fileSystem() {
    return fileSystem;
  }

  @Override
  public void close() {
    if (entry != null) {
      release(entry);
      entry = null;
    }
  }

  private static void release(CacheEntry released) {
    List<CacheEntry> evicted;
    synchronized (CACHE) {
      released.referenceCount--;
      if (CACHE.size() <= MAX_IDLE) {
        return;
      }
      List<CacheEntry> idle =
          CACHE.values().stream().filter(candidate -> candidate.referenceCount == 0).toList();
      evicted = idle.subList(0, Math.max(0, idle.size() - MAX_IDLE));
      CACHE.values().removeAll(evicted);
    }
    evicted.forEach(CacheEntry::close);
  }
}
