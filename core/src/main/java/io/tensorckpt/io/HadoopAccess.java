package io.tensorckpt.io;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.security.PrivilegedAction;
import java.util.Map;
import java.util.TreeMap;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.VersionInfo;
import org.apache.hadoop.util.VersionUtil;

/** Provides Hadoop file systems. A query of local files never loads this class. */
public final class HadoopAccess {
  /**
   * Holds a digest of the configuration, so that each configuration gets its own clients. Hadoop's
   * cache is keyed by host, and would reuse the credentials of the first query.
   */
  public static final String IDENTITY_KEY = "tensorckpt.fs.identity";

  private static final String S3A_STREAM = "fs.s3a.input.stream.type";

  /** The last Hadoop version whose default S3A stream does not prefetch and cache. */
  private static final String LAST_WITH_PLAIN_STREAM = "3.4.2";

  interface Operation<S, T> {
    T apply(S client) throws IOException;
  }

  private final Configuration configuration;

  HadoopAccess(Configuration configuration) {
    this.configuration = configuration;
  }

  /** Copies the Hadoop settings in {@code options} into {@code configuration}, and returns it. */
  public static Configuration configure(Configuration configuration, Map<String, String> options) {
    options.forEach((key, value) -> {
      if (key.contains(".") && !key.startsWith("base.") && value != null) {
        configuration.set(key, value);
      }
    });
    if (VersionUtil.compareVersions(VersionInfo.getVersion(), LAST_WITH_PLAIN_STREAM) > 0) {
      configuration.setIfUnset(S3A_STREAM, "classic");
    }
    // Only some platforms have a file system of their own for this scheme.
    configuration.setIfUnset("fs.s3.impl", "org.apache.hadoop.fs.s3a.S3AFileSystem");
    Map<String, String> settings = new TreeMap<>();
    configuration.forEach(setting -> settings.put(setting.getKey(), setting.getValue()));
    settings.keySet().removeIf(key -> key.startsWith("spark."));
    configuration.set(IDENTITY_KEY, DigestUtils.sha256Hex(settings.toString()));
    return configuration;
  }

  /**
   * Wraps {@code action} to run as the calling thread's Hadoop user, with that user's permissions.
   */
  static Runnable wrapWithCurrentUser(Runnable action) {
    try {
      UserGroupInformation user = UserGroupInformation.getCurrentUser();
      PrivilegedAction<Boolean> privilegedAction =
          () -> {
            action.run();
            return true;
          };
      return () -> user.doAs(privilegedAction);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  boolean isLocalByDefault() {
    return "file".equals(FileSystem.getDefaultUri(configuration).getScheme());
  }

  String qualify(String path, boolean hasScheme) throws IOException {
    URI uri = hasScheme ? new Path(path).toUri() : FileSystem.getDefaultUri(configuration);
    return withFileSystem(
        uri,
        fileSystem -> {
          String absolute;
          if (hasScheme) {
            absolute = uri.getPath().isEmpty() ? path + "/" : path;
          } else if (path.startsWith("/")) {
            absolute = path.replaceFirst("/+", "/");
          } else {
            absolute = PathUtils.resolve(fileSystem.getWorkingDirectory().toString(), path);
          }
          return fileSystem.makeQualified(new Path(absolute)).toString();
        });
  }

  FileSystemLease leaseFileSystem(String path) throws IOException {
    return FileSystemLease.acquire(new Path(path).toUri(), configuration);
  }

  <T> T withClient(String path, Operation<HadoopFileSystemClient, T> operation) throws IOException {
    return withFileSystem(
        new Path(path).toUri(),
        fileSystem -> operation.apply(new HadoopFileSystemClient(fileSystem)));
  }

  private <T> T withFileSystem(URI uri, Operation<FileSystem, T> operation) throws IOException {
    try (FileSystemLease lease = FileSystemLease.acquire(uri, configuration)) {
      return operation.apply(lease.fileSystem());
    } catch (FileNotFoundException | FileReadException e) {
      throw e;
    } catch (IOException | RuntimeException e) {
      throw new StorageException(e);
    }
  }
}
