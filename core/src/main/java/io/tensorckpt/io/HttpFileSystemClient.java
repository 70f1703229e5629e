package io.tensorckpt.io;

import io.tensorckpt.tensor.FailureKind;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpHeaders;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeParseException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;

/**
 * A client for {@code http(s)://} URLs. Each names one file, and no other file exists. A qualified
 * path omits the query and the user information, which may be credentials.
 */
final class HttpFileSystemClient implements FileTreeClient, RemoteClient {
  private static final String TIMEOUT_KEY = "fs.http.timeout";
  private static final Pattern TOTAL_LENGTH = Pattern.compile("bytes [-\\d*]+/(\\d{1,18})");

  /** Without ranges, each request transfers the file from its start. */
  private static final long MAX_BYTES_WITHOUT_RANGES = 256 << 20;

  /** Carries the whole URL to tasks. Its string form omits the URL. */
  private static final class UrlStatus extends FileStatus {
    private static final long serialVersionUID = 1;

    private final URI url;

    UrlStatus(URI url, long length) {
      super(length, false, 0, 0, 0, new org.apache.hadoop.fs.Path("/"));
      this.url = url;
    }

    @Override
    public boolean equals(Object other) {
      return other instanceof UrlStatus status && url.equals(status.url);
    }

    @Override
    public int hashCode() {
      return url.hashCode();
    }
  }

  private final HttpTransport transport;
  private final Duration timeout;
  private final Map<URI, String> pathsByUrl = new HashMap<>();
  private final NavigableMap<String, URI> urlsByPath = new ConcurrentSkipListMap<>();

  HttpFileSystemClient(Configuration configuration, HttpEnvironment environment) {
    transport =
        new HttpTransport(environment, "the URL needs credentials, or its signature has expired");
    timeout = HttpTransport.parseTimeout(TIMEOUT_KEY, configuration.get(TIMEOUT_KEY, "20"));
  }

  /**
   * Returns the path of {@code text}. URLs that differ only in their credentials may be different
   * files, so each later one gets a prefix such as {@code 2@} before its host.
   */
  @SuppressWarnings({"ReferenceEquality", "StringEquality"})
  synchronized String qualify(String text) {
    // Only identity tells a path that this method returned from a user's URL without a query.
    if (urlsByPath.floorKey(text) == text) {
      return text;
    }
    URI url =
        Urls.parse(null, text)
            .orElseThrow(() ->
                new FileReadException(
                    Urls.redactPath(text), "the URL is invalid", FailureKind.REFUSED));
    return pathsByUrl.computeIfAbsent(url, this::assignPath);
  }

  private String assignPath(URI url) {
    String rawPath = url.getRawPath().isEmpty() ? "/" : url.getRawPath();
    String path = Urls.getOrigin(url) + rawPath + (rawPath.endsWith("/") ? "index" : "");

    // The count of URLs is unique to this one, so no search is needed.
    if (urlsByPath.containsKey(path)) {
      path = path.replaceFirst("://", "://" + (urlsByPath.size() + 1) + "@");
    }
    urlsByPath.put(path, url);
    return path;
  }

  @Override
  public Optional<StoredFile> findFile(String path) throws IOException {
    URI url = urlsByPath.get(path);
    if (url == null) {
      return Optional.empty();
    }
    try {
      // A presigned URL is valid for GET only, so HEAD cannot be used.
      return Optional.of(
          transport.send(
              new HttpTransport.Request(url, "bytes=0-0", getCredentials(url), timeout),
              response -> toStoredFile(path, url, response)));
    } catch (FileNotFoundException e) {
      return Optional.empty();
    }
  }

  @Override
  public Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter)
      throws IOException {
    return findFile(path).map(List::of);
  }

  @Override
  public boolean isDirectory(String path) {
    return false;
  }

  /** Returns the files under {@code directory} whose URLs the query names. */
  @Override
  public NavigableMap<String, StoredFile> getFileTree(String directory) throws IOException {
    String prefix = PathUtils.resolve(directory, "");
    NavigableMap<String, StoredFile> files = new TreeMap<>();
    for (String path : urlsByPath.subMap(prefix, prefix + Character.MAX_VALUE).keySet()) {
      findFile(path).ifPresent(file -> files.put(path, file));
    }
    return files;
  }

  @Override
  public void fetchRange(FileRange range, byte[] destination) throws IOException {
    StoredFile file = range.file();
    URI url = ((UrlStatus) Objects.requireNonNull(file.status())).url;
    transport.fetchRange(
        url,
        range,
        destination,
        getCredentials(url),
        timeout,
        response -> {
          String version = parseVersion(response.headers());
          if (parseLength(response).orElse(file.length()) != file.length()
              || !(version.isEmpty()
                  || file.version().isEmpty()
                  || version.equals(file.version()))) {
            throw file.createChangedException();
          }
        });
  }

  private static HttpTransport.Credentials getCredentials(URI url) {
    return new HttpTransport.Credentials(Urls.getOrigin(url), Urls.getBasicCredentials(url));
  }

  private static StoredFile toStoredFile(String path, URI url, HttpResponse<?> response)
      throws IOException {
    long length =
        parseLength(response)
            .orElseThrow(() ->
                new HttpTransport.PermanentException(
                    "the server does not state the file's length"));
    if (response.statusCode() == HttpTransport.OK && length > MAX_BYTES_WITHOUT_RANGES) {
      throw new HttpTransport.PermanentException(
          "the server does not support range requests, which a file of over 256 MiB needs; download it first");
    }
    HttpHeaders headers = response.headers();
    return new StoredFile(
        path,
        length,
        parseModificationTime(headers),
        parseVersion(headers),
        new UrlStatus(url, length));
  }

  private static OptionalLong parseLength(HttpResponse<?> response) {
    if (response.statusCode() == HttpTransport.OK) {
      return response.headers().firstValueAsLong("Content-Length");
    }
    Matcher total = TOTAL_LENGTH.matcher(response.headers().firstValue("Content-Range").orElse(""));
    if (total.matches()) {
      return OptionalLong.of(Long.parseLong(total.group(1)));
    }
    boolean isEmpty = response.statusCode() == HttpTransport.RANGE_NOT_SATISFIABLE;
    return isEmpty ? OptionalLong.of(0) : OptionalLong.empty();
  }

  private static String parseVersion(HttpHeaders headers) {
    return headers.firstValue("ETag").or(() -> headers.firstValue("Last-Modified")).orElse("");
  }

  private static long parseModificationTime(HttpHeaders headers) {
    try {
      String date = headers.firstValue("Last-Modified").orElse("");
      return ZonedDateTime.parse(date, DateTimeFormatter.RFC_1123_DATE_TIME)
          .toInstant()
          .toEpochMilli();
    } catch (DateTimeParseException absent) {
      return 0;
    }
  }
}
