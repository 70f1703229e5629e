package io.tensorckpt.io;

import static io.tensorckpt.io.LocalPaths.toPath;
import static io.tensorckpt.io.LocalPaths.toQualifiedPath;

import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.FileVisitOption;
import java.nio.file.FileVisitResult;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.SimpleFileVisitor;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** A client for the local disk that avoids the checksums and copies of Hadoop's LocalFileSystem. */
final class LocalFileSystemClient implements FileSystemClient {
  /** Exists at the root of every ext4 volume, and only root may read it. */
  private static final String LOST_AND_FOUND = "lost+found";

  @Override
  public Optional<StoredFile> findFile(String path) throws IOException {
    Path local = toPath(path);
    try {
      BasicFileAttributes attributes = Files.readAttributes(local, BasicFileAttributes.class);
      return attributes.isRegularFile()
          ? Optional.of(toStoredFile(local, attributes))
          : Optional.empty();
    } catch (NoSuchFileException e) {
      return Optional.empty();
    } catch (AccessDeniedException e) {
      throw e;
    } catch (FileSystemException e) {
      if (Files.isSymbolicLink(local) || !Files.isDirectory(toPath(PathUtils.getParent(path)))) {
        return Optional.empty();
      }
      throw e;
    }
  }

  @Override
  public Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter)
      throws IOException {
    if (isDirectory(path)) {
      return Optional.of(listFiles(path, filter));
    }
    Optional<StoredFile> file = findFile(path);
    Path link = toPath(path);
    if (file.isEmpty() && Files.isSymbolicLink(link)) {
      // Return a broken link, as a directory listing does.
      return Optional.of(
          List.of(
              toStoredFile(
                  link,
                  Files.readAttributes(
                      link, BasicFileAttributes.class, LinkOption.NOFOLLOW_LINKS))));
    }
    return file.map(List::of);
  }

  @Override
  public List<StoredFile> listFiles(String directory, DirectoryFilter filter) throws IOException {
    ListingVisitor visitor = new ListingVisitor(toPath(directory), filter);
    Files.walkFileTree(
        visitor.root, EnumSet.of(FileVisitOption.FOLLOW_LINKS), Integer.MAX_VALUE, visitor);
    return visitor.files;
  }

  @Override
  public boolean isDirectory(String path) {
    return Files.isDirectory(toPath(path));
  }

  @Override
  public List<String> listChildNames(String directory, boolean directoriesOnly) throws IOException {
    if (!isDirectory(directory)) {
      return List.of();
    }
    try (Stream<Path> entries = Files.list(toPath(directory))) {
      return entries
          .filter(entry -> !directoriesOnly || Files.isDirectory(entry))
          .map(entry -> PathUtils.getFileName(toQualifiedPath(entry)))
          .toList();
    } catch (AccessDeniedException e) {
      if (PathUtils.getFileName(directory).equals(LOST_AND_FOUND)) {
        return List.of();
      }
      throw e;
    }
  }

  @Override
  public String resolveRealPath(String path) throws IOException {
    return toQualifiedPath(toPath(path).toRealPath());
  }

  private static StoredFile toStoredFile(Path path, BasicFileAttributes attributes) {
    return new StoredFile(
        toQualifiedPath(path),
        attributes.size(),
        attributes.lastModifiedTime().toMillis(),
        Long.toString(attributes.lastModifiedTime().to(TimeUnit.NANOSECONDS)),
        null);
  }

  private static final class ListingVisitor extends SimpleFileVisitor<Path> {
    private final Path root;
    private final DirectoryFilter filter;
    private final List<StoredFile> files = new ArrayList<>();
    private final Set<Path> followedLinks = new HashSet<>();

    ListingVisitor(Path root, DirectoryFilter filter) {
      this.root = root;
      this.filter = filter;
    }

    @Override
    public FileVisitResult preVisitDirectory(Path directory, BasicFileAttributes attributes)
        throws IOException {
      // Follow each link once, or links between directories could make the traversal exponential.
      boolean shouldDescend =
          directory.equals(root)
              || (filter.shouldDescend(directory.getFileName().toString())
                  && (!Files.isSymbolicLink(directory)
                      || followedLinks.add(
                          directory
                              .resolveSibling("")
                              .toRealPath()
                              .resolve(directory.getFileName()))));
      return shouldDescend ? FileVisitResult.CONTINUE : FileVisitResult.SKIP_SUBTREE;
    }

    /** Includes broken links, which may be the only evidence of a missing model. */
    @Override
    public FileVisitResult visitFile(Path file, BasicFileAttributes attributes) {
      if (attributes.isRegularFile() || attributes.isSymbolicLink()) {
        files.add(toStoredFile(file, attributes));
      }
      return FileVisitResult.CONTINUE;
    }

    @Override
    public FileVisitResult visitFileFailed(Path file, IOException failure) {
      boolean isIgnorable =
          failure instanceof FileSystemLoopException
              || failure instanceof NoSuchFileException
              || file.endsWith(LOST_AND_FOUND)
              || !filter.shouldDescend(String.valueOf(file.getFileName()));
      if (!isIgnorable) {
        FileReadException.of(toQualifiedPath(file), failure).reportOrThrow(filter);
      }
      return FileVisitResult.CONTINUE;
    }
  }
}
