package io.tensorckpt.io;

import io.tensorckpt.util.Metric;
import io.tensorckpt.util.Metrics;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;

/**
 * The entry point to all file systems. Thread-safe. Unless a method says otherwise, paths are
 * qualified and are not glob patterns.
 */
public final class FileAccess {
  /** A Hadoop option that overrides the JVM's working directory for relative local paths. */
  private static final String WORKING_DIRECTORY_KEY = "tensorckpt.working.directory";

  private final StorageClients clients;
  private final Threads threads;
  private final BooleanSupplier isCancelled;
  private final Supplier<String> tempDirectory;
  private final Metrics metrics;

  public FileAccess(Configuration configuration) {
    this(
        new StorageClients(() -> configuration, true, configuration.get(WORKING_DIRECTORY_KEY)),
        Threads.WITHOUT_CONTEXT.withPropagator(HadoopAccess::wrapWithCurrentUser));
  }

  /**
   * Creates an instance for a single-user process. Hadoop is initialized only on first use.
   *
   * @param mayDefaultToRemote whether the configuration could set {@code fs.defaultFS}
   */
  public FileAccess(Supplier<Configuration> configuration, boolean mayDefaultToRemote) {
    this(new StorageClients(configuration, mayDefaultToRemote, null), Threads.WITHOUT_CONTEXT);
  }

  private FileAccess(StorageClients clients, Threads threads) {
    this(clients, threads, () -> false, () -> System.getProperty("java.io.tmpdir"), new Metrics());
  }

  private FileAccess(
      StorageClients clients,
      Threads threads,
      BooleanSupplier isCancelled,
      Supplier<String> tempDirectory,
      Metrics metrics) {
    this.clients = clients;
    this.threads = threads;
    this.isCancelled = isCancelled;
    this.tempDirectory = tempDirectory;
    this.metrics = metrics;
  }

  /**
   * Returns a copy that also polls {@code check}, for work that is cancelled without an interrupt.
   */
  public FileAccess withCancellationCheck(BooleanSupplier check) {
    return new FileAccess(clients, threads, check, tempDirectory, metrics);
  }

  public FileAccess withTempDirectory(Supplier<String> directory) {
    return new FileAccess(clients, threads, isCancelled, directory, metrics);
  }

  public FileAccess withContextPropagator(Threads.ContextPropagator propagator) {
    return new FileAccess(
        clients, threads.withPropagator(propagator), isCancelled, tempDirectory, metrics);
  }

  public FileAccess withMetrics(Metrics other) {
    return new FileAccess(clients, threads, isCancelled, tempDirectory, other);
  }

  /** Returns the counters of the query or task that uses this instance. */
  public Metrics metrics() {
    return metrics;
  }

  public ArchiveMounts archives() {
    return clients.archives;
  }

  public Threads threads() {
    return threads;
  }

  /** Records that tasks will read remote files that another query listed. */
  public void markRemoteAccess() {
    clients.hasAccessedRemote = true;
  }

  /** Returns whether any file system other than the local one has been accessed. */
  public boolean hasAccessedRemote() {
    return clients.hasAccessedRemote;
  }

  public boolean isCancelled() {
    return Thread.currentThread().isInterrupted() || isCancelled.getAsBoolean();
  }

  /** Throws if the thread is interrupted or the cancellation check returns true. */
  public void throwIfCancelled() throws InterruptedIOException {
    if (isCancelled()) {
      throw new InterruptedIOException("cancelled");
    }
  }

  public Path getTempDirectory() {
    return Path.of(tempDirectory.get());
  }

  /** Returns the user-supplied {@code path} as an absolute path with a scheme. */
  public String qualify(String path) throws IOException {
    return clients.qualify(path);
  }

  /** Returns the file at {@code path}, or empty if the path is missing or is a directory. */
  public Optional<StoredFile> findFile(String path) throws IOException {
    return withParentClient(path, client -> client.findFile(path));
  }

  /** Looks up {@code paths} concurrently, and returns the files that exist. */
  public List<StoredFile> findExistingFiles(List<String> paths) {
    return threads
        .map(
            Threads.MAX_CONCURRENT_REQUESTS,
            paths,
            path -> {
              try {
                return findFile(path);
              } catch (IOException e) {
                throw FileReadException.of(path, e);
              }
            })
        .stream()
        .flatMap(Optional::stream)
        .toList();
  }

  public boolean isDirectory(String path) throws IOException {
    return withClient(path, client -> client.isDirectory(path));
  }

  /** Returns whether the paths are equal, or resolve to the same existing local directory. */
  public boolean isSameDirectory(String first, String second) throws IOException {
    return first.equals(second)
        || (LocalPaths.isLocal(first)
            && LocalPaths.isLocal(second)
            && isDirectory(first)
            && isDirectory(second)
            && resolveRealPath(first).equals(resolveRealPath(second)));
  }

  /**
   * Returns the file at {@code path} or the files under that directory; empty if neither exists.
   */
  public Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter)
      throws IOException {
    return withParentClient(path, client -> client.findFiles(path, filter));
  }

  /**
   * Calls {@link #findFiles} concurrently for each path. An exception names the path that failed.
   */
  public List<Optional<List<StoredFile>>> findFilesForEach(
      List<String> paths, DirectoryFilter filter) {
    return threads.map(
        Threads.MAX_CONCURRENT_REQUESTS,
        paths,
        path -> {
          try {
            return findFiles(path, filter);
          } catch (IOException | UncheckedIOException e) {
            FileReadException.of(path, e).reportOrThrow(filter);
            return Optional.of(List.of());
          }
        });
  }

  /** Lists files recursively, skipping the subdirectories that {@code filter} rejects. */
  public List<StoredFile> listFiles(String directory, DirectoryFilter filter) throws IOException {
    return withClient(directory, client -> client.listFiles(directory, filter));
  }

  /** Returns the names of the direct subdirectories of {@code directory}, including empty ones. */
  public List<String> listSubdirectoryNames(String directory) throws IOException {
    return withClient(directory, client -> client.listChildNames(directory, true));
  }

  /** Expands {@code pattern}. A result may not exist if the last path component has no wildcard. */
  public List<String> expandGlob(String pattern, DirectoryFilter filter) throws IOException {
    return withClient(pattern, client -> Glob.expand(pattern, client, filter));
  }

  /** Returns {@code path} with symbolic links resolved. */
  public String resolveRealPath(String path) throws IOException {
    return withParentClient(path, client -> client.resolveRealPath(path));
  }

  /** Leases the Hadoop file system of {@code path}. The caller must close the lease. */
  public FileSystemLease leaseFileSystem(String path) throws IOException {
    return clients.leaseFileSystem(path);
  }

  /**
   * Reads a range of a remote file into the start of {@code destination}, with at most one request.
   */
  void fetchRange(FileRange range, byte[] destination) throws IOException {
    clients.smallRanges.fetchRange(range, destination, this::requestRange);
  }

  private void requestRange(FileRange range, byte[] destination) throws IOException {
    metrics.add(Metric.READ_REQUESTS, 1);
    metrics.add(Metric.BYTES_READ, range.length());
    clients.fetchRange(range, destination);
  }

  /** Runs {@code operation} on a client for which a mounted archive is a directory. */
  private <T> T withClient(String path, HadoopAccess.Operation<FileSystemClient, T> operation)
      throws IOException {
    FileSystemClient archive = clients.archives.findClient(path);
    return archive == null ? withStorageClient(path, operation) : operation.apply(archive);
  }

  /** Runs {@code operation} on a client for which an archive at {@code path} is a file. */
  private <T> T withParentClient(String path, HadoopAccess.Operation<FileSystemClient, T> operation)
      throws IOException {
    FileSystemClient archive = clients.archives.findClient(PathUtils.getParent(path));
    return archive == null ? withStorageClient(path, operation) : operation.apply(archive);
  }

  private <T> T withStorageClient(
      String path, HadoopAccess.Operation<FileSystemClient, T> operation) throws IOException {
    throwIfCancelled();
    return clients.withClient(path, operation);
  }
}
