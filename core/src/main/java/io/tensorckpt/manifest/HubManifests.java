package io.tensorckpt.manifest;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.HubFileStatus;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The digests in the Hub's listing, and in the metadata that its client stores with a download. */
final class HubManifests {
  static final String METADATA_DIRECTORY = ".cache/huggingface";

  private static final String METADATA_EXTENSION = ".metadata";
  private static final Pattern SNAPSHOT =
      Pattern.compile("(?s)(.*/(?:models|datasets|spaces)--[^/]+)/snapshots/(\\p{XDigit}{40})/.+");

  /** The client considers a file edited if it is newer than its metadata by more than this. */
  private static final long TIMESTAMP_TOLERANCE_MILLIS = 1000;

  private record DownloadRecord(FileDigest digest, long timestampMillis) {}

  private HubManifests() {}

  /** Returns a manifest for each of {@code files} that is on the Hub and has a digest. */
  static List<Manifest> findInListing(Collection<StoredFile> files) {
    List<Manifest> manifests = new ArrayList<>();
    for (StoredFile file : files) {
      if (!file.isLocal() && file.status() instanceof HubFileStatus status) {
        FileDigest.parseHubDigest(status.getContentDigest())
            .map(digest ->
                Manifest.of(
                    Manifest.Kind.HUB_LISTING, file.parentDirectory(), Map.of(file.path(), digest)))
            .ifPresent(manifests::add);
      }
    }
    return manifests;
  }

  /** Returns the cached listings of the snapshots that contain {@code files}. */
  static List<Manifest> findCachedTrees(Collection<StoredFile> files, FileAccess access) {
    Map<String, String> snapshotsByTree = new TreeMap<>();
    for (StoredFile file : files) {
      Matcher path = SNAPSHOT.matcher(file.path());
      if (path.matches()) {
        snapshotsByTree.put(
            path.group(1) + "/trees/" + path.group(2) + ".json",
            file.path().substring(0, path.end(2)));
      }
    }
    List<Manifest> manifests = new ArrayList<>();
    snapshotsByTree.forEach((tree, snapshot) -> {
      try {
        Map<String, FileDigest> digests = parseTree(JsonValue.load(tree, access), snapshot);
        manifests.add(Manifest.of(Manifest.Kind.HUB_CACHE, tree, digests));
      } catch (InvalidDataException | FileReadException e) {
        manifests.add(Manifest.ofFailure(Manifest.Kind.HUB_CACHE, tree, e));
      }
    });
    return manifests;
  }

  private static Map<String, FileDigest> parseTree(JsonValue tree, String snapshot) {
    Map<String, FileDigest> digests = new HashMap<>();
    // The blob ID of an LFS file is the digest of its pointer.
    tree.get("files")
        .fields()
        .forEach((name, file) ->
            FileDigest.parseHubDigest(file.get("lfs_sha256").or(file.get("blob_id")).text())
                .ifPresent(digest -> digests.put(PathUtils.resolve(snapshot, name), digest)));
    return digests;
  }

  /** Returns the directory in which a download to {@code localDirectory} records its files. */
  static String getDownloadDirectory(String localDirectory) {
    return PathUtils.resolve(localDirectory, METADATA_DIRECTORY + "/download");
  }

  /** Returns the recorded digests of {@code files}, and of the other files that are not hidden. */
  static Manifest readDownload(String localDirectory, List<StoredFile> files, FileAccess access) {
    String directory = getDownloadDirectory(localDirectory);
    Map<String, FileDigest> digests = new ConcurrentHashMap<>();
    Set<String> editedPaths = ConcurrentHashMap.newKeySet();
    try {
      Map<String, StoredFile> filesByPath = new HashMap<>();
      files.forEach(file -> filesByPath.put(file.path(), file));
      access
          .threads()
          .forEach(
              Threads.MAX_CONCURRENT_REQUESTS,
              access.listFiles(directory, name -> true).stream()
                  .filter(it -> it.name().endsWith(METADATA_EXTENSION))
                  .toList(),
              metadata -> {
                String name =
                    metadata
                        .path()
                        .substring(
                            directory.length(),
                            metadata.path().length() - METADATA_EXTENSION.length());
                String path = localDirectory + name;
                StoredFile file = filesByPath.get(path);
                DownloadRecord record =
                    file == null && name.contains("/.")
                        ? null
                        : parseRecord(ManifestFiles.readContent(metadata, access));
                if (record != null) {
                  digests.put(path, record.digest);
                  if (file != null && mayBeEdited(file, record)) {
                    editedPaths.add(path);
                  }
                }
              });
    } catch (IOException | InvalidDataException | FileReadException e) {
      return Manifest.ofFailure(Manifest.Kind.HUB_DOWNLOAD, directory, e);
    }
    return new Manifest(Manifest.Kind.HUB_DOWNLOAD, directory, digests, editedPaths, null, null);
  }

  /**
   * An upload gives every file a new time, which is then no evidence of an edit. Text is often
   * edited before the upload, but a mismatch in a large binary file is taken for damage.
   */
  private static boolean mayBeEdited(StoredFile file, DownloadRecord record) {
    return file.modificationTime() - TIMESTAMP_TOLERANCE_MILLIS > record.timestampMillis
        && (file.isLocal() || record.digest.algorithm() == FileDigest.Algorithm.GIT_BLOB_ID);
  }

  /** Parses the lines commit, digest and Unix time. Like the client, it ignores other content. */
  private static @Nullable DownloadRecord parseRecord(byte[] content) {
    List<String> lines =
        new String(content, StandardCharsets.UTF_8).lines().map(String::strip).toList();
    if (lines.size() < 3 || !lines.get(2).matches("\\d{1,12}(\\.\\d{0,20})?")) {
      return null;
    }
    long timestampMillis = (long) (1000 * Double.parseDouble(lines.get(2)));
    return FileDigest.parseHubDigest(lines.get(1))
        .map(digest -> new DownloadRecord(digest, timestampMillis))
        .orElse(null);
  }
}
