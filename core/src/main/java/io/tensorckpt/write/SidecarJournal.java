package io.tensorckpt.write;

import com.fasterxml.jackson.core.JsonGenerator;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * The changes to sidecars that must follow the commit of a job's weights. The journal is stored in
 * the job's staging directory, so that the next write can apply it if the job is killed in between.
 *
 * @param published the names of the staged sidecars, relative to the output directory
 * @param removed the names of the old model's sidecars that the new model does not have
 */
public record SidecarJournal(CommitMarker marker, List<String> published, List<String> removed) {
  static final String FILE_NAME = "sidecars.json";
  private static final int VERSION = 1;

  /**
   * Publishes the sidecars of every interrupted write to {@code outputPath} that had committed its
   * weights. Call this before reading the input, which may be the same directory.
   *
   * @param outputPath a directory, whose subdirectories are included, or a safetensors file
   */
  public static void recover(String outputPath, FileAccess access) throws IOException {
    String path = access.qualify(outputPath);
    OutputFileSystem fileSystem = OutputFileSystem.of(path, access);
    if (access.isDirectory(path)) {
      recover(path, true, access, fileSystem);
    } else if (path.endsWith(CheckpointFileNames.EXTENSION)) {
      recover(PathUtils.getParent(path), false, access, fileSystem);
    }
  }

  static void recover(
      String path, boolean isRecursive, FileAccess access, OutputFileSystem fileSystem)
      throws IOException {
    for (OutputDirectory job : findJobs(path, isRecursive, access, fileSystem)) {
      Optional<SidecarJournal> journal = loadIfCommitted(job);
      if (journal.isPresent()) {
        journal.get().apply(job);
      }
    }
  }

  /**
   * Fails if the weights in the directory {@code path} still lie beside their predecessor's
   * sidecars.
   */
  static void requireApplied(String path, FileAccess access) throws IOException {
    for (OutputDirectory job : findJobs(path, false, access, OutputFileSystem.of(path, access))) {
      if (loadIfCommitted(job).isPresent()) {
        throw new FileReadException(
            path,
            "a write to this directory was interrupted after the weights and before the config and"
                + " tokenizer; run that write again");
      }
    }
  }

  static String getStagedPath(OutputDirectory job, String name) {
    return job.resolveStaged("sidecars/" + name);
  }

  /** Stores the journal durably, with the staged sidecars that it names. */
  void store(OutputDirectory job) throws IOException {
    byte[] content =
        Json.write(json -> {
          json.writeNumberField("version", VERSION);
          writeStrings(json, "entryNames", marker.entryNames());
          json.writeNumberField("prefixLength", marker.prefixLength());
          json.writeStringField("digest", marker.digest());
          json.writeStringField("previousVersion", marker.previousVersion());
          writeStrings(json, "published", published);
          writeStrings(json, "removed", removed);
        });
    String temporaryPath =
        job.writeFile(
            job.resolveStaged(FILE_NAME + ".tmp"),
            content,
            new OutputFileSystem.CreateOptions(true, null));
    job.fileSystem().publishFile(temporaryPath, job.resolveStaged(FILE_NAME));
    List<String> paths = new ArrayList<>(List.of(job.resolveStaged(FILE_NAME)));
    published.forEach(name -> paths.add(getStagedPath(job, name)));
    job.syncParents(paths);
  }

  /** Applies and deletes the journal. Another process may be applying it too, or have done so. */
  void apply(OutputDirectory job) throws IOException {
    String journalPath = job.resolveStaged(FILE_NAME);
    OutputFileSystem fileSystem = job.fileSystem();
    job.forEach(
        published,
        name ->
            changeUnlessDone(
                job,
                name,
                () -> fileSystem.publishFile(getStagedPath(job, name), job.resolvePath(name))));
    job.forEach(
        removed,
        name ->
            changeUnlessDone(
                job, name, () -> fileSystem.deleteFenced(job.resolvePath(name), journalPath)));
    job.syncParents(
        Stream.concat(published.stream(), removed.stream()).map(job::resolvePath).toList());
    fileSystem.delete(journalPath);
  }

  private static void changeUnlessDone(OutputDirectory job, String name, Threads.IoRunnable change)
      throws IOException {
    try {
      if (job.containsPath(job.resolvePath(name))) {
        change.run();
      }
    } catch (NoSuchFileException | FileNotFoundException done) {
      // An earlier attempt made this change, or a later write has superseded the journal.
    }
  }

  /** Returns the jobs that have a journal. */
  private static List<OutputDirectory> findJobs(
      String path, boolean isRecursive, FileAccess access, OutputFileSystem fileSystem)
      throws IOException {
    Pattern journalPath =
        Pattern.compile(
            "(?s)(.*)/"
                + Pattern.quote(OutputDirectory.STAGING_ROOT)
                + "/[^/]+/[^/]+/"
                + Pattern.quote(FILE_NAME));
    List<StoredFile> files =
        access
            .findFiles(
                isRecursive ? path : PathUtils.resolve(path, OutputDirectory.STAGING_ROOT),
                name -> !name.startsWith(".") || name.equals(OutputDirectory.STAGING_ROOT))
            .orElse(List.of());
    List<OutputDirectory> jobs = new ArrayList<>();
    for (StoredFile file : files) {
      Matcher matcher = journalPath.matcher(file.path());
      if (matcher.matches()) {
        jobs.add(new OutputDirectory(matcher.group(1), file.parentDirectory(), access, fileSystem));
      }
    }
    return jobs;
  }

  private static Optional<SidecarJournal> loadIfCommitted(OutputDirectory job) throws IOException {
    String path = job.resolveStaged(FILE_NAME);
    try {
      JsonValue json = JsonValue.load(path, job.access());
      if (json.isMissing()) {
        return Optional.empty();
      }
      long version = json.get("version").integer(0);
      if (version != VERSION) {
        throw new FileReadException(
            path, "the journal has version " + version + ", expected " + VERSION);
      }
      CommitMarker marker =
          new CommitMarker(
              readNames(json.get("entryNames"), path),
              json.get("prefixLength").integer(-1),
              json.get("digest").text(),
              json.get("previousVersion").text());
      SidecarJournal journal =
          new SidecarJournal(
              marker, readNames(json.get("published"), path), readNames(json.get("removed"), path));
      return marker.isCommitted(job) ? Optional.of(journal) : Optional.empty();
    } catch (FileReadException e) {
      // A running job may delete its journal during the read.
      if (job.access().findFile(path).isEmpty()) {
        return Optional.empty();
      }
      throw e;
    }
  }

  private static List<String> readNames(JsonValue array, String journalPath) {
    List<String> names = array.items().stream().map(JsonValue::text).toList();
    for (String name : names) {
      if (Stream.of(name.split("[/\\\\]", -1))
          .anyMatch(part -> part.isEmpty() || part.equals(".."))) {
        throw new FileReadException(
            journalPath, "'" + name + "' is not a path inside the output directory");
      }
    }
    return names;
  }

  private static void writeStrings(JsonGenerator json, String key, List<String> values)
      throws IOException {
    json.writeFieldName(key);
    json.writeArray(values.toArray(String[]::new), 0, values.size());
  }
}
