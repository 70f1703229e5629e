package io.tensorckpt.write;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import java.io.IOException;

/**
 * Where one checkpoint goes.
 *
 * @param isOneFile whether the user named the file itself, rather than its directory
 */
public record WriteTarget(String directory, CheckpointFileNames names, boolean isOneFile) {
  /** The target of the options, for tensors whose files had that stem. */
  public static WriteTarget of(WriteOptions options, CheckpointFileNames source, FileAccess access)
      throws IOException {
    String path = access.qualify(options.path());
    String fileName = options.fileName();
    if (!path.endsWith(CheckpointFileNames.EXTENSION)
        || options.path().endsWith("/")
        || access.isDirectory(path)) {
      return new WriteTarget(path, fileName == null ? source : parseStem(fileName), false);
    }
    CheckpointFileNames names = parseStem(PathUtils.getFileName(path));
    if (options.format() != WriteOptions.Format.SAFETENSORS
        || names.stem().startsWith(".")
        || (fileName != null && !parseStem(fileName).equals(names))) {
      throw new IllegalArgumentException(
          path
              + " names one safetensors file, which cannot be hidden, or take another format or fileName");
    }
    return new WriteTarget(access.qualify(PathUtils.getParent(path) + "/"), names, true);
  }

  private static CheckpointFileNames parseStem(String name) {
    return new CheckpointFileNames(name.replaceFirst("(?<=.)\\.safetensors$", ""));
  }

  /** Returns the file or the directory that the user named. */
  public String path() {
    return isOneFile ? PathUtils.resolve(directory, names.getSingleFileName()) : directory;
  }

  public IllegalArgumentException createAlreadyExistsError() {
    return new IllegalArgumentException(
        path()
            + (isOneFile ? " already exists" : " already exists and is not empty")
            + "; overwrite it, or write somewhere else");
  }
}
