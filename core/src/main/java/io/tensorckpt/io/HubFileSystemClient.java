package io.tensorckpt.io;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.jspecify.annotations.Nullable;

/**
 * A client for {@code hf://} paths. A qualified path is pinned to a commit, so its files are
 * immutable.
 */
final class HubFileSystemClient implements FileTreeClient, RemoteClient {
  static final String SCHEME = "hf://";

  private static final Pattern COMMIT = Pattern.compile("[0-9a-f]{40}");
  private static final Pattern NEXT_PAGE = Pattern.compile("<([^>]+)>;\\s*rel=\"next\"");
  private static final int MAX_PAGES = 10_000;
  private static final int MAX_PAGE_BYTES = 64 << 20;
  private static final JsonFactory JSON = new JsonFactory();

  private record Page(List<Map<String, String>> objects, @Nullable URI next) {}

  private final HubSettings settings;
  private final HttpTransport transport;
  private final Map<String, String> commits = new HashMap<>();
  private final Map<String, NavigableMap<String, StoredFile>> trees = new HashMap<>();

  HubFileSystemClient(Configuration configuration, HttpEnvironment environment) {
    settings = new HubSettings(configuration, environment);
    transport =
        new HttpTransport(
            environment,
            "the repository does not exist, or is private or gated. Set HF_TOKEN, or run 'hf auth login'");
  }

  synchronized String qualify(String path) throws IOException {
    HubLocation location = HubLocation.parse(path);
    String commit =
        COMMIT.matcher(location.revision()).matches()
            ? location.revision()
            : commits.get(location.getRoot());
    if (commit == null) {
      commit = resolveCommit(location);
      if (!COMMIT.matcher(commit).matches()) {
        throw new IOException(
            "the Hub returned no commit hash for revision " + location.revision());
      }
      commits.put(location.getRoot(), commit);
    }
    String root =
        settings.isOffline()
            ? "file:" + getSnapshotDirectory(location.withRevision(commit)).toAbsolutePath()
            : location.withRevision(commit).getRoot();
    return location.path().isEmpty() ? root : root + "/" + location.path();
  }

  /**
   * Resolves the revision of {@code path} again, as one would a symbolic link. From then on, {@link
   * #qualify} returns that commit.
   */
  @Override
  public synchronized String resolveRealPath(String path) throws IOException {
    HubLocation location = HubLocation.parse(path);
    String previousCommit = commits.remove(location.getRoot());
    String qualified = qualify(path);
    if (previousCommit != null && !previousCommit.equals(commits.get(location.getRoot()))) {
      trees.remove(location.withRevision(previousCommit).getRoot());
      transport.clearRedirects();
    }
    return qualified;
  }

  private String resolveCommit(HubLocation location) throws IOException {
    if (settings.isOffline()) {
      Path reference = getCacheDirectory(location).resolve("refs").resolve(location.revision());
      if (!Files.isRegularFile(reference)) {
        throw new FileNotFoundException("offline mode is on, and the cache has no " + reference);
      }
      return Files.readString(reference).strip();
    }
    List<Map<String, String>> found =
        fetchPage(settings.resolveUrl(location.getApiPath("revision"))).objects;
    return found.isEmpty() ? "" : found.get(0).getOrDefault("sha", "");
  }

  private Path getCacheDirectory(HubLocation location) {
    return settings.getCacheDirectory().resolve(location.getCacheName());
  }

  private Path getSnapshotDirectory(HubLocation location) {
    return getCacheDirectory(location).resolve("snapshots").resolve(location.revision());
  }

  private Page fetchPage(URI url) throws IOException {
    try {
      return transport.send(
          new HttpTransport.Request(
              url, null, settings.getCredentials(), settings.getMetadataTimeout()),
          HubFileSystemClient::readPage);
    } catch (FileNotFoundException e) {
      throw new FileNotFoundException("the Hub has no such repository or revision");
    }
  }

  private static Page readPage(HttpResponse<InputStream> response) throws IOException {
    Matcher link = NEXT_PAGE.matcher(String.join(",", response.headers().allValues("Link")));
    URI next =
        link.find()
            ? Urls.parse(response.uri(), link.group(1))
                .orElseThrow(() ->
                    new HttpTransport.PermanentException(
                        "the Hub's link to the next page is invalid"))
            : null;
    return new Page(parseObjects(response.body().readNBytes(MAX_PAGE_BYTES)), next);
  }

  @Override
  public synchronized NavigableMap<String, StoredFile> getFileTree(String path) throws IOException {
    HubLocation location = HubLocation.parse(path);
    NavigableMap<String, StoredFile> tree = trees.get(location.getRoot());
    if (tree != null) {
      return tree;
    }
    tree = new TreeMap<>();
    URI url = settings.resolveUrl(location.getApiPath("tree") + "?recursive=true&expand=false");
    for (int pages = 0; url != null; pages++) {
      if (pages == MAX_PAGES) {
        throw new IOException("the Hub's listing exceeds " + MAX_PAGES + " pages");
      }
      Page page = fetchPage(url);
      for (Map<String, String> entry : page.objects) {
        String name = entry.getOrDefault("path", "");
        if ("file".equals(entry.get("type"))
            && !("/" + name + "/").contains("/../")
            && !name.startsWith("/")) {
          String fullPath = location.getRoot() + "/" + name;
          long size = Long.parseLong(entry.getOrDefault("size", "0"));
          // The oid of an LFS file is the digest of its pointer, not of its content.
          String digest = entry.getOrDefault(entry.containsKey("lfs") ? "lfs.oid" : "oid", "");
          FileStatus status = new HubFileStatus(fullPath, size, digest);
          String blobHash = entry.getOrDefault("oid", location.revision());
          tree.put(fullPath, new StoredFile(fullPath, size, 0, blobHash, status));
        }
      }
      url = page.next;
    }
    trees.put(location.getRoot(), tree);
    return tree;
  }

  /**
   * Parses the scalar fields of a JSON object, or of each object in a JSON array. The fields of the
   * nested object {@code lfs} get the prefix {@code lfs.}.
   */
  private static List<Map<String, String>> parseObjects(byte[] json) throws IOException {
    List<Map<String, String>> objects = new ArrayList<>();
    try (JsonParser parser = JSON.createParser(json)) {
      for (JsonToken token = parser.nextToken(); token != null; token = parser.nextToken()) {
        if (token == JsonToken.START_OBJECT) {
          objects.add(new HashMap<>());
        } else if (token == JsonToken.FIELD_NAME) {
          String name = parser.currentName();
          boolean isInLfs = "lfs".equals(parser.getParsingContext().getParent().getCurrentName());
          JsonToken value = parser.nextToken();
          if (value != JsonToken.VALUE_NULL) {
            objects.get(objects.size() - 1).put(isInLfs ? "lfs." + name : name, parser.getText());
          }
          if (value != JsonToken.START_OBJECT || !name.equals("lfs")) {
            parser.skipChildren();
          }
        }
      }
    }
    return objects;
  }

  @Override
  public void fetchRange(FileRange range, byte[] destination) throws IOException {
    HubLocation location = HubLocation.parse(range.file().path());
    Path cached = getSnapshotDirectory(location).resolve(location.path());
    if (Files.isRegularFile(cached) && Files.size(cached) == range.file().length()) {
      try (InputStream in = Files.newInputStream(cached)) {
        in.skipNBytes(range.offset());
        if (in.readNBytes(destination, 0, Math.toIntExact(range.length())) < range.length()) {
          throw range.file().createChangedException();
        }
        return;
      }
    }
    transport.fetchRange(
        settings.resolveUrl(location.getDownloadPath()),
        range,
        destination,
        settings.getCredentials(),
        settings.getDownloadTimeout(),
        response -> {});
  }

  @Override
  public boolean isDirectory(String path) throws IOException {
    return !HubLocation.isValid(path) || FileTreeClient.super.isDirectory(path);
  }
}
