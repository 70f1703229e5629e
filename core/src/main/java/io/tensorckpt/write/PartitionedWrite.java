package io.tensorckpt.write;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Writes a checkpoint in each {@code column=value} directory under one root. */
public final class PartitionedWrite {
  /** Hive's directory name for a null or empty value. */
  private static final String NULL_VALUE = "__HIVE_DEFAULT_PARTITION__";

  private static final Pattern ESCAPED = Pattern.compile("[\\p{Cntrl}\"#%'*/:=?\\\\{\\[\\]^]");

  /** Staged rows of this age are those of a killed job. Younger ones may have a running job. */
  private static final Duration STAGING_TIMEOUT = Duration.ofDays(1);

  private final WriteOptions options;
  private final List<String> columns;
  private final OutputDirectory root;

  public PartitionedWrite(
      WriteOptions options, List<String> columns, FileAccess access, OutputFileSystem fileSystem)
      throws IOException {
    this.options = options;
    this.columns = columns;
    root = OutputDirectory.forJob(access.qualify(options.path()), ".rows", access, fileSystem);
  }

  public String getRootPath() {
    return root.path();
  }

  public boolean outputExists() throws IOException {
    return !new ExistingFiles(root, "", true).listCommittedNames().isEmpty();
  }

  /** Returns a stager for the rows of all partitions, which are known only after the query. */
  public RowStager createStager() {
    return new RowStager(root.stagingDirectory(), null, Map.of());
  }

  /**
   * Returns the options of one partition's checkpoint.
   *
   * @param values one for each column, empty for null
   */
  public WriteOptions getOptions(List<String> values) {
    StringBuilder path = new StringBuilder(PathUtils.resolve(root.path(), ""));
    String copyFrom = options.copyFrom();
    for (int i = 0; i < columns.size(); i++) {
      String value = values.get(i).isEmpty() ? NULL_VALUE : escapeName(values.get(i));
      path.append(escapeName(columns.get(i))).append('=').append(value).append('/');
      copyFrom = copyFrom == null ? null : copyFrom.replace("{" + columns.get(i) + "}", value);
    }
    return new WriteOptions(
        path.toString(),
        options.format(),
        options.maxShardBytes(),
        options.fileName(),
        copyFrom,
        options.copyLinks());
  }

  /** Returns the last names of {@code directory}, as many as there are partition columns. */
  public String getPartitionPath(String directory) {
    List<String> names = List.of(directory.split("/", -1));
    return String.join(
        "/", names.subList(Math.max(0, names.size() - columns.size()), names.size()));
  }

  private static String escapeName(String name) {
    return ESCAPED
        .matcher(name)
        .replaceAll(match -> "%%%02X".formatted((int) match.group().charAt(0)));
  }

  /** Stages every checkpoint before it commits any, since one may be the input of another. */
  public void runJobs(Map<WriteJob, List<TensorDescriptor>> tensorsByJob, Executor executor)
      throws IOException {
    List<WriteJob> jobs = List.copyOf(tensorsByJob.keySet());
    try {
      int threadCount = Math.min(Threads.MAX_CONCURRENT_REQUESTS, executor.parallelism());
      root.access()
          .threads()
          .forEach(
              threadCount,
              jobs,
              job ->
                  job.stageFiles(
                      Map.of(), stager -> Objects.requireNonNull(tensorsByJob.get(job)), executor));
      root.access().threads().forEach(threadCount, jobs, WriteJob::commit);
    } catch (Exception e) {
      jobs.forEach(job -> job.abort(e));
      throw e;
    }
  }

  /** Deletes the rows that this write has staged, and those of killed writes. */
  public void deleteStagedRows() throws IOException {
    long cutoff = System.currentTimeMillis() - STAGING_TIMEOUT.toMillis();
    Map<String, Long> modificationTimeByJob =
        root.access().findFiles(PathUtils.getParent(root.stagingDirectory()), name -> true).stream()
            .flatMap(List::stream)
            .collect(
                Collectors.toMap(
                    StoredFile::parentDirectory, StoredFile::modificationTime, Math::max));
    modificationTimeByJob.values().removeIf(time -> time > cutoff);
    root.forEach(List.copyOf(modificationTimeByJob.keySet()), root.fileSystem()::delete);
    root.deleteStagingDirectory();
  }
}
