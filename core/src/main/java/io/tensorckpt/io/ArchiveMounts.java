package io.tensorckpt.io;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * The archives that discovery has opened. Each is a directory at the path of its file, and {@link
 * FileAccess#findFile} still returns that file. Thread-safe.
 */
public final class ArchiveMounts {
  private record Mount(NavigableMap<String, StoredFile> members) implements FileTreeClient {
    @Override
    public NavigableMap<String, StoredFile> getFileTree(String path) {
      return members;
    }
  }

  private final Map<String, Mount> mountsByPath = new ConcurrentHashMap<>();

  ArchiveMounts() {}

  public void mount(String archivePath, Collection<StoredFile> members) {
    NavigableMap<String, StoredFile> tree = new TreeMap<>();
    members.forEach(member -> tree.put(member.path(), member));
    mountsByPath.put(archivePath, new Mount(tree));
  }

  public void unmount(String archivePath) {
    mountsByPath.remove(archivePath);
  }

  /** Returns the direct members of the archive mounted at {@code archivePath}, if there is one. */
  public Collection<StoredFile> listMembers(String archivePath) {
    Mount mount = mountsByPath.get(archivePath);
    return mount == null ? List.of() : mount.members.values();
  }

  /** Returns whether {@code path} is a mounted archive or is inside one. */
  public boolean contains(String path) {
    return findClient(path) != null;
  }

  /** Returns the client of the innermost archive that is or contains {@code path}, or null. */
  @Nullable FileSystemClient findClient(String path) {
    for (; !mountsByPath.isEmpty() && !path.isEmpty(); path = PathUtils.getParent(path)) {
      FileSystemClient client = mountsByPath.get(path);
      if (client != null) {
        return client;
      }
    }
    return null;
  }
}
