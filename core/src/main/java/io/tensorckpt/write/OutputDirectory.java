package io.tensorckpt.write;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.List;
import java.util.Locale;
import java.util.UUID;

/**
 * The directory that one job writes to.
 *
 * @param stagingDirectory the job's own hidden directory, where every file is made
 */
record OutputDirectory(
    String path, String stagingDirectory, FileAccess access, OutputFileSystem fileSystem) {
  /** Hidden, so that no reader enters it. */
  static final String STAGING_ROOT = ".tensorckpt";

  /** The subdirectory of the staging directory with the commit files. See {@link CommitFence}. */
  static final String COMMIT_DIRECTORY = "commit";

  /** The commit file that exists until the job ends or is revoked. */
  static final String FENCING_TOKEN = "permit";

  /** Jobs with the same {@code checkpointName} conflict at commit. */
  static OutputDirectory forJob(
      String path, String checkpointName, FileAccess access, OutputFileSystem fileSystem) {
    String job =
        String.format(
            Locale.ROOT, "job%012x", UUID.randomUUID().getLeastSignificantBits() & 0xFFFFFFFFFFFFL);
    String stagingDirectory =
        PathUtils.resolve(path, STAGING_ROOT + "/" + checkpointName + "/" + job);
    return new OutputDirectory(path, stagingDirectory, access, fileSystem);
  }

  String getJobId() {
    return PathUtils.getFileName(stagingDirectory);
  }

  String resolvePath(String name) {
    return PathUtils.resolve(path, name);
  }

  String relativizePath(StoredFile file) {
    return file.path().substring(resolvePath("").length());
  }

  String resolveStaged(String name) {
    return stagingDirectory + "/" + name;
  }

  /** The files that a reader would see, in the directory itself or also below it. */
  List<StoredFile> listFiles(boolean isRecursive) throws IOException {
    List<StoredFile> found =
        access.findFiles(path, name -> isRecursive && !name.startsWith(".")).orElse(List.of());
    if (found.size() == 1 && found.get(0).path().equals(path)) {
      throw new IllegalArgumentException(
          path
              + " already exists as a file; write to a directory, or to a name that ends in .safetensors");
    }
    return found.stream().filter(file -> !file.name().startsWith(".")).toList();
  }

  String getCommitFilePath(String name) {
    return resolveStaged(COMMIT_DIRECTORY + "/" + name);
  }

  /** Writes a commit file, and returns its path. */
  String writeCommitFile(String name, byte[] content, OutputFileSystem.CreateOptions createOptions)
      throws IOException {
    return writeFile(getCommitFilePath(name), content, createOptions);
  }

  /** Creates a small file, and returns {@code filePath}. */
  String writeFile(String filePath, byte[] content, OutputFileSystem.CreateOptions createOptions)
      throws IOException {
    try (StagedOutput output = fileSystem.createFile(filePath, createOptions)) {
      output.write(content);
      output.finish();
    }
    return filePath;
  }

  /** Makes the changes so far to the output directory's entries durable. */
  void sync() throws IOException {
    fileSystem.sync(path);
  }

  /** Makes the creation or removal of these files durable. */
  void syncParents(List<String> filePaths) throws IOException {
    forEach(filePaths.stream().map(PathUtils::getParent).distinct().toList(), fileSystem::sync);
  }

  /** Moves a file from the staging directory to its name. */
  void publishFile(String stagedPath, String name) throws IOException {
    runUnlessRevoked(() -> fileSystem.publishFile(stagedPath, resolvePath(name)));
  }

  /** Removes files, except those that a link places outside this directory. */
  void removeFiles(List<String> names) throws IOException {
    forEach(
        names,
        name -> {
          if (containsPath(resolvePath(name))) {
            runUnlessRevoked(
                () -> fileSystem.deleteFenced(resolvePath(name), getCommitFilePath(FENCING_TOKEN)));
          }
        });
  }

  private void runUnlessRevoked(Threads.IoRunnable step) throws IOException {
    try {
      step.run();
    } catch (NoSuchFileException | FileNotFoundException revoked) {
      throw new ConcurrentWriteException(path, revoked);
    }
  }

  /** Returns whether {@code file} lies in this directory once its ancestors' links are resolved. */
  boolean containsPath(String file) throws IOException {
    for (String ancestor = PathUtils.getParent(file); ancestor.length() > path.length(); ) {
      try {
        return PathUtils.isWithin(access.resolveRealPath(ancestor), access.resolveRealPath(path));
      } catch (NoSuchFileException | FileNotFoundException absent) {
        ancestor = PathUtils.getParent(ancestor);
      }
    }
    return true;
  }

  void deleteStagingDirectory() throws IOException {
    fileSystem.delete(stagingDirectory);
    fileSystem.deleteIfEmpty(PathUtils.getParent(stagingDirectory));
    fileSystem.deleteIfEmpty(resolvePath(STAGING_ROOT));
  }

  /** Deletes the staging directory, and adds any error to {@code failure}. */
  void abort(Exception failure) {
    try {
      deleteStagingDirectory();
    } catch (IOException | RuntimeException e) {
      failure.addSuppressed(e);
    }
  }

  /** Runs the steps concurrently, since each is at least one request on an object store. */
  <T> void forEach(List<T> items, Threads.IoConsumer<T> step) throws IOException {
    access.threads().forEach(Threads.MAX_CONCURRENT_REQUESTS, items, step);
  }
}
