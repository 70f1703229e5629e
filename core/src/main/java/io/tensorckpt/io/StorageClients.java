package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.jspecify.annotations.Nullable;

/**
 * Selects the client for a path: the local disk, the Hub, HTTP or Hadoop. Each is created on first
 * use, and shared by all tasks of a query. Thread-safe.
 */
final class StorageClients {
  private static final LocalFileSystemClient LOCAL = new LocalFileSystemClient();
  private static final Pattern SCHEME = Pattern.compile("[A-Za-z][A-Za-z0-9+.-]*:/");
  private static final Pattern LOCAL_SCHEME = Pattern.compile("file:(//)?(?=/)(?!//[^/])");

  private final Supplier<Configuration> configuration;
  private final boolean mayDefaultToRemote;
  private final String workingDirectory;
  final ArchiveMounts archives = new ArchiveMounts();
  final SmallRangeCache smallRanges = new SmallRangeCache();
  private @Nullable HadoopAccess hadoop;
  private @Nullable HubFileSystemClient hub;
  private @Nullable HttpFileSystemClient http;
  volatile boolean hasAccessedRemote;

  StorageClients(
      Supplier<Configuration> configuration,
      boolean mayDefaultToRemote,
      @Nullable String workingDirectory) {
    this.configuration = configuration;
    this.mayDefaultToRemote = mayDefaultToRemote;
    this.workingDirectory =
        workingDirectory != null && LOCAL.isDirectory("file:" + workingDirectory)
            ? workingDirectory
            : System.getProperty("user.dir");
  }

  private synchronized HubFileSystemClient getHubClient() {
    if (hub == null) {
      hub = new HubFileSystemClient(configuration.get(), HttpEnvironment.SYSTEM);
    }
    return hub;
  }

  private synchronized HttpFileSystemClient getHttpClient() {
    if (http == null) {
      http = new HttpFileSystemClient(configuration.get(), HttpEnvironment.SYSTEM);
    }
    return http;
  }

  private synchronized HadoopAccess getHadoopAccess() {
    if (hadoop == null) {
      hadoop = new HadoopAccess(configuration.get());
    }
    return hadoop;
  }

  String qualify(String path) throws IOException {
    if (path.isEmpty()) {
      throw InvalidDataException.invalidArgument("a path is empty");
    }
    Matcher local = LOCAL_SCHEME.matcher(path);
    boolean hasScheme = SCHEME.matcher(path).lookingAt();
    if (local.lookingAt()) {
      return LocalPaths.normalize(path.substring(local.end()));
    } else if (path.equals("~") || path.startsWith("~/")) {
      return LocalPaths.normalize(LocalPaths.getHomeDirectory() + path.substring(1));
    } else if (path.startsWith(HubFileSystemClient.SCHEME)) {
      try {
        return getHubClient().qualify(path);
      } catch (FileNotFoundException e) {
        throw new FileReadException(path, "the path does not exist: " + e.getMessage());
      } catch (IOException e) {
        throw new StorageException(e);
      }
    } else if (Urls.isUrl(path)) {
      return getHttpClient().qualify(path);
    } else if (hasScheme || (mayDefaultToRemote && !getHadoopAccess().isLocalByDefault())) {
      return getHadoopAccess().qualify(path, hasScheme);
    }
    return LocalPaths.normalize(path.startsWith("/") ? path : workingDirectory + "/" + path);
  }

  FileSystemLease leaseFileSystem(String path) throws IOException {
    if (path.startsWith(HubFileSystemClient.SCHEME)) {
      throw InvalidDataException.invalidArgument("the Hugging Face Hub is read-only: %s", path);
    } else if (Urls.isUrl(path)) {
      throw InvalidDataException.invalidArgument("a URL is read-only: %s", Urls.redactPath(path));
    }
    return getHadoopAccess().leaseFileSystem(path);
  }

  void fetchRange(FileRange range, byte[] destination) throws IOException {
    withRemoteClient(
        range.file().path(),
        client -> {
          client.fetchRange(range, destination);
          return destination;
        });
  }

  <T> T withClient(String path, HadoopAccess.Operation<FileSystemClient, T> operation)
      throws IOException {
    if (LocalPaths.isLocal(path)) {
      return operation.apply(LOCAL);
    }
    hasAccessedRemote = true;
    return withRemoteClient(path, operation::apply);
  }

  private <T> T withRemoteClient(String path, HadoopAccess.Operation<RemoteClient, T> operation)
      throws IOException {
    if (!Urls.isUrl(path) && !path.startsWith(HubFileSystemClient.SCHEME)) {
      return getHadoopAccess().withClient(path, operation::apply);
    }
    RemoteClient client = Urls.isUrl(path) ? getHttpClient() : getHubClient();
    try {
      return operation.apply(client);
    } catch (IOException e) {
      throw new StorageException(e);
    }
  }
}
