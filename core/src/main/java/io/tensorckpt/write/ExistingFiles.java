package io.tensorckpt.write;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.io.StoredFile;
import java.io.IOException;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/** What a output directory held when a write began. Names are relative to the directory. */
final class ExistingFiles {
  private final Map<String, StoredFile> files = new TreeMap<>();

  /** The parsed index and pending-write records, by file name. */
  private final Map<String, FileMetadata> contents = new HashMap<>();

  /**
   * @param index the name of an index whose shards the write needs to know
   */
  ExistingFiles(OutputDirectory directory, String index, boolean isRecursive) throws IOException {
    directory
        .listFiles(isRecursive)
        .forEach(file -> files.put(directory.relativizePath(file), file));
    List<StoredFile> indexFiles =
        files.entrySet().stream()
            .filter(file -> file.getKey().equals(index) || file.getKey().endsWith(".pending"))
            .map(Map.Entry::getValue)
            .toList();
    for (FileScanResult parsed :
        new FormatDetector(Limits.DEFAULT, false).scan(indexFiles, directory.access())) {
      contents.put(directory.relativizePath(parsed.file()), parsed.metadata());
    }
  }

  Map<String, StoredFile> getFilesByName() {
    return files;
  }

  boolean containsFile(String name) {
    return files.containsKey(name);
  }

  /** Returns the existing shards that {@code index} names. */
  List<StoredFile> listShards(String index) {
    return contents.containsKey(index) ? contents.get(index).referencedFiles() : List.of();
  }

  /**
   * Returns the files that the pending-write {@code record} marks as uncommitted, itself included.
   */
  List<String> listUncommittedFiles(String record) {
    Set<String> names = new LinkedHashSet<>();
    for (UncommittedFile leftover :
        contents.getOrDefault(record, new FileMetadata()).uncommittedFiles()) {
      String name = record.substring(0, record.lastIndexOf('/') + 1) + leftover.name();
      StoredFile file = files.get(name);
      if (file != null && leftover.matches(file)) {
        names.add(name);
      }
    }
    return List.copyOf(names);
  }

  /** Returns every name except those of uncommitted files. */
  Set<String> listCommittedNames() {
    Set<String> names = new TreeSet<>(files.keySet());
    contents.keySet().forEach(record -> listUncommittedFiles(record).forEach(names::remove));
    return names;
  }
}
