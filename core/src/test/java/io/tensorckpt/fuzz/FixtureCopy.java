package io.tensorckpt.fuzz;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;

/**
 * A mutable copy of a fixture.
 *
 * @param name the path relative to the fixtures directory
 * @param directory contains only the file's checkpoint
 */
record FixtureCopy(String name, Path file, byte[] originalContent, Path directory) {
  private static final String MANIFEST_PREFIX = "manifests/";

  /** Copies one format's fixtures into {@code tempDirectory}. */
  static List<FixtureCopy> copyFormat(String format, Path tempDirectory) throws IOException {
    List<FixtureCopy> copies = new ArrayList<>();
    for (List<Path> group : listFileGroups(format)) {
      Path directory = Files.createDirectory(tempDirectory.resolve(format + copies.size()));
      for (Path fixture : group) {
        // An Ollama manifest refers to files above its own directory.
        Path root =
            format.equals("ollama")
                ? TestCheckpoints.FIXTURES.resolve(format)
                : group.get(0).getParent();
        Path file = directory.resolve(root.relativize(fixture));
        Files.createDirectories(file.getParent());
        Files.copy(fixture, file);
        String name = TestCheckpoints.FIXTURES.relativize(fixture).toString();
        copies.add(new FixtureCopy(name, file, Files.readAllBytes(file), directory));
      }
    }
    return copies;
  }

  /** The files of each checkpoint, and for a model its configs and its adapter too. */
  private static List<List<Path>> listFileGroups(String format) throws IOException {
    Set<List<Path>> groups = new LinkedHashSet<>();
    for (Checkpoint checkpoint :
        TestCheckpoints.discover(TestCheckpoints.FIXTURES.resolve(format)).checkpoints()) {
      List<Path> checkpointFiles =
          checkpoint.files().stream()
              .map(file -> Path.of(file.getOutermostFile().path().substring("file:".length())))
              .toList();
      try (Stream<Path> files =
          format.equals("models")
              ? Files.list(checkpointFiles.get(0).getParent()).sorted()
              : checkpointFiles.stream()) {
        groups.add(files.toList());
      }
    }
    return List.copyOf(groups);
  }

  static FixtureCopy copyTrainerLog(Path tempDirectory) throws IOException {
    Path file =
        Files.copy(
            Path.of("src/test/resources/runs", TrainerLog.FILE),
            tempDirectory.resolve(TrainerLog.FILE));
    return new FixtureCopy(TrainerLog.FILE, file, Files.readAllBytes(file), tempDirectory);
  }

  /** Copies each kind of manifest into a directory of its own. */
  static List<FixtureCopy> copyManifests(Path tempDirectory) throws IOException {
    List<FixtureCopy> copies = new ArrayList<>();
    for (String name :
        List.of("SHA256SUMS", "files.sig", "shards.sig", "single.sig", "config.json.metadata")) {
      Path directory = tempDirectory.resolve("manifest" + copies.size());
      Path file =
          directory.resolve(
              name.endsWith(".metadata") ? ".cache/huggingface/download/" + name : name);
      Files.createDirectories(file.getParent());
      Files.copy(TestCheckpoints.FIXTURES.resolve(MANIFEST_PREFIX + name), file);
      Files.createFile(directory.resolve("config.json"));
      copies.add(
          new FixtureCopy(MANIFEST_PREFIX + name, file, Files.readAllBytes(file), directory));
    }
    return copies;
  }

  /** Copies each named fixture with the rest of its directory. */
  static List<FixtureCopy> copyWithSiblings(Path tempDirectory, String... names)
      throws IOException {
    List<FixtureCopy> copies = new ArrayList<>();
    for (String name : names) {
      Path fixture = TestCheckpoints.FIXTURES.resolve(name);
      Path directory = tempDirectory.resolve("sidecar" + copies.size());
      FileUtils.copyDirectory(fixture.getParent().toFile(), directory.toFile());
      Path file = directory.resolve(fixture.getFileName());
      copies.add(new FixtureCopy(name, file, Files.readAllBytes(file), directory));
    }
    return copies;
  }

  static List<FixtureCopy> copyAll(Path tempDirectory) throws IOException {
    List<FixtureCopy> copies = new ArrayList<>();
    for (String format : Target.listFormats()) {
      copies.addAll(copyFormat(format, tempDirectory));
    }
    return copies;
  }

  LoadResult load(boolean includeMetadata) {
    if (name.startsWith("analysis/")) {
      return LoadResult.parseTokenizer(file);
    }
    if (includeMetadata && name.matches("archives/.*gz")) {
      // An audit parses the members while it lists them.
      LoadResult.audit(directory);
    }
    return name.startsWith(MANIFEST_PREFIX)
        ? LoadResult.parseManifests(directory)
        : LoadResult.of(directory.toString(), includeMetadata);
  }

  /** Temporarily replaces the file's content with {@code content}, and loads the directory. */
  LoadResult loadWithContent(byte[] content, boolean includeMetadata) throws IOException {
    if (name.equals(TrainerLog.FILE)) {
      return LoadResult.parseTrainerLog(content);
    }
    try (RandomAccessFile out = new RandomAccessFile(file.toFile(), "rw")) {
      // Some file systems flush a file that is emptied and written again.
      out.write(content);
      out.setLength(content.length);
      try {
        return load(includeMetadata);
      } finally {
        out.seek(0);
        out.write(originalContent);
        out.setLength(originalContent.length);
      }
    }
  }
}
