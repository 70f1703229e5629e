package io.tensorckpt.io;

import java.io.IOException;
import java.util.Collection;
import java.util.List;
import java.util.NavigableMap;
import java.util.Optional;

/** A client for a file system whose complete listing is in memory. */
interface FileTreeClient extends FileSystemClient {
  /** Returns, by qualified path, all files of the tree that contains {@code path}. */
  NavigableMap<String, StoredFile> getFileTree(String path) throws IOException;

  private Collection<StoredFile> listDescendants(String directory) throws IOException {
    String prefix = PathUtils.resolve(directory, "");
    return getFileTree(directory).subMap(prefix, prefix + Character.MAX_VALUE).values();
  }

  @Override
  default Optional<StoredFile> findFile(String path) throws IOException {
    return Optional.ofNullable(getFileTree(path).get(path));
  }

  @Override
  default Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter)
      throws IOException {
    return isDirectory(path) ? Optional.of(listFiles(path, filter)) : findFile(path).map(List::of);
  }

  @Override
  default List<StoredFile> listFiles(String directory, DirectoryFilter filter) throws IOException {
    int prefixLength = PathUtils.resolve(directory, "").length();
    return listDescendants(directory).stream()
        .filter(file -> filter.acceptsFile(file.path().substring(prefixLength)))
        .toList();
  }

  @Override
  default boolean isDirectory(String path) throws IOException {
    return listDescendants(path).iterator().hasNext();
  }

  @Override
  default List<String> listChildNames(String directory, boolean directoriesOnly)
      throws IOException {
    int prefixLength = PathUtils.resolve(directory, "").length();
    return listDescendants(directory).stream()
        .map(file -> file.path().substring(prefixLength))
        .filter(relativePath -> !directoriesOnly || relativePath.contains("/"))
        .map(relativePath -> relativePath.split("/", 2)[0])
        .distinct()
        .toList();
  }
}
