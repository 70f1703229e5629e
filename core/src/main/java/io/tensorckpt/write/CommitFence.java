package io.tensorckpt.write;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Lets exactly one of several overlapping jobs commit, without a lock that a killed job could hold.
 *
 * <p>A job announces an epoch above all that it sees, and then lists the staging directories again.
 * Of any two jobs, at least one therefore sees the other. It fails if the other has the higher
 * epoch, and otherwise revokes the other by deleting the staged files that each commit step needs.
 * No job revokes a higher epoch, so two jobs never revoke each other.
 */
final class CommitFence {
  private static final String EPOCH_PREFIX = "epoch-";
  private static final Pattern EPOCH_FILE = Pattern.compile(EPOCH_PREFIX + "(\\d{1,18})");

  /** A job that has begun to commit. */
  private record Contender(long epoch, String stagingDirectory) {
    static final Comparator<Contender> PRECEDENCE =
        Comparator.comparingLong(Contender::epoch).thenComparing(Contender::stagingDirectory);
  }

  private final OutputDirectory directory;
  private final FileLayout layout;
  private final List<StoredFile> initialFiles;
  private final String jobsDirectory;
  private List<String> supersededJobs = List.of();

  /**
   * @param initialFiles what the output directory held when the job began
   */
  CommitFence(OutputDirectory directory, FileLayout layout, List<StoredFile> initialFiles) {
    this.directory = directory;
    this.layout = layout;
    this.initialFiles = initialFiles;
    this.jobsDirectory = PathUtils.getParent(directory.stagingDirectory());
  }

  /**
   * Acquires the right to commit, which only a job with a higher epoch can revoke.
   *
   * @param files the staged files with tensors
   * @param commitFiles the paths of the other staged files that the commit publishes
   * @throws ConcurrentWriteException if another job has committed or takes precedence
   */
  void acquire(List<WrittenFile> files, List<String> commitFiles) throws IOException {
    List<StoredFile> staged = listRecursively(jobsDirectory);
    // A job that can no longer commit must not announce an epoch that would stop another job.
    requireUnchanged();
    Optional<String> missing = findMissing(files, commitFiles, staged);
    if (missing.isPresent()) {
      throw new IOException(
          missing.get()
              + " is missing or truncated: it was deleted, or the executors do not share this"
              + " file system");
    }
    long epoch = 1 + findContenders(staged).stream().mapToLong(Contender::epoch).max().orElse(0);
    Contender self = new Contender(epoch, directory.stagingDirectory());
    List<String> requiredFiles = new ArrayList<>(commitFiles);
    requiredFiles.add(
        directory.writeFile(
            directory.resolveStaged(EPOCH_PREFIX + epoch),
            new byte[0],
            OutputFileSystem.CreateOptions.PLAIN));
    requiredFiles.add(
        directory.writeCommitFile(
            OutputDirectory.FENCING_TOKEN, new byte[0], OutputFileSystem.CreateOptions.PLAIN));

    staged = listWithEpochs();
    List<Contender> contenders = findContenders(staged);
    if (contenders.stream().anyMatch(other -> Contender.PRECEDENCE.compare(other, self) > 0)
        || findMissing(files, requiredFiles, staged).isPresent()) {
      throw new ConcurrentWriteException(directory.path(), null);
    }
    requireUnchanged();
    supersededJobs =
        staged.stream()
            .map(this::getJobDirectory)
            .filter(job -> !job.equals(directory.stagingDirectory()))
            .distinct()
            .toList();
    if (!contenders.isEmpty()) {
      revoke(contenders.stream().map(Contender::stagingDirectory).distinct().toList(), staged);
    }
  }

  /** Returns whether loaders now select another file than they did when the job began. */
  boolean hasConcurrentCommit() throws IOException {
    return !findEntry(initialFiles).equals(findEntry(directory.listFiles(false)));
  }

  /** After the commit, deletes the staging directories of the jobs that began before it. */
  void deleteSupersededJobs() throws IOException {
    directory.forEach(supersededJobs, directory.fileSystem()::delete);
  }

  private void revoke(List<String> jobs, List<StoredFile> staged) throws IOException {
    OutputFileSystem fileSystem = directory.fileSystem();
    // The sidecars stay: a job that commits just before it is revoked still has to publish them.
    List<String> paths =
        new ArrayList<>(
            jobs.stream().map(job -> job + "/" + OutputDirectory.COMMIT_DIRECTORY).toList());
    staged.stream()
        .filter(file -> jobs.contains(file.parentDirectory()))
        .filter(file ->
            !file.name().equals(SidecarJournal.FILE_NAME)
                && !EPOCH_FILE.matcher(file.name()).matches())
        .forEach(file -> paths.add(file.path()));
    directory.forEach(paths, fileSystem::delete);
    fileSystem.awaitPublishers();

    boolean hasLost = hasConcurrentCommit();
    // A revoked job may have moved files into the output directory, and cannot remove them.
    layout.refreshListing();
    if (hasLost) {
      layout.removeUncommittedFiles();
      throw new ConcurrentWriteException(directory.path(), null);
    }
    SidecarJournal.recover(directory.path(), false, directory.access(), fileSystem);
    directory.forEach(jobs, fileSystem::delete);
  }

  /**
   * A listing is not atomic, so it may hold a job's fencing token but not the epoch written before
   * it. That job would count as 0 and be revoked, although it may take precedence.
   */
  private List<StoredFile> listWithEpochs() throws IOException {
    Set<String> knownJobs = new HashSet<>();
    while (true) {
      List<StoredFile> staged = listRecursively(jobsDirectory);
      List<Contender> contenders = findContenders(staged);
      Set<String> jobsWithoutEpoch =
          contenders.stream()
              .map(Contender::stagingDirectory)
              .collect(Collectors.toCollection(HashSet::new));
      contenders.stream()
          .filter(it -> it.epoch() > 0)
          .forEach(it -> jobsWithoutEpoch.remove(it.stagingDirectory()));
      if (!knownJobs.addAll(jobsWithoutEpoch)) {
        return staged;
      }
    }
  }

  /** Returns the other jobs that have an epoch. One that has only a fencing token counts as 0. */
  private List<Contender> findContenders(List<StoredFile> staged) {
    List<Contender> contenders = new ArrayList<>();
    for (StoredFile file : staged) {
      String job = getJobDirectory(file);
      Matcher epoch = EPOCH_FILE.matcher(file.name());
      if (job.equals(directory.stagingDirectory())) {
        continue;
      }
      if (file.parentDirectory().equals(job) && epoch.matches()) {
        contenders.add(new Contender(Long.parseLong(epoch.group(1)), job));
      } else if (file.path()
          .equals(
              job + "/" + OutputDirectory.COMMIT_DIRECTORY + "/" + OutputDirectory.FENCING_TOKEN)) {
        contenders.add(new Contender(0, job));
      }
    }
    return contenders;
  }

  private String getJobDirectory(StoredFile stagedFile) {
    int end = stagedFile.path().indexOf('/', jobsDirectory.length() + 1);
    return end < 0 ? stagedFile.path() : stagedFile.path().substring(0, end);
  }

  private List<StoredFile> listRecursively(String path) throws IOException {
    return directory.access().findFiles(path, name -> true).orElse(List.of());
  }

  private static Optional<String> findMissing(
      List<WrittenFile> files, List<String> otherPaths, List<StoredFile> staged) {
    Map<String, Long> lengths = new HashMap<>();
    staged.forEach(file -> lengths.put(file.path(), file.length()));
    return Stream.concat(
            files.stream()
                .filter(file -> lengths.getOrDefault(file.path(), -1L) != file.plan().getLength())
                .map(WrittenFile::path),
            otherPaths.stream().filter(path -> !lengths.containsKey(path)))
        .findFirst();
  }

  private void requireUnchanged() throws IOException {
    if (!selectOwned(initialFiles).equals(selectOwned(directory.listFiles(false)))) {
      throw new ConcurrentWriteException(directory.path(), null);
    }
  }

  private Set<StoredFile> selectOwned(List<StoredFile> files) {
    return files.stream()
        .filter(file ->
            file.path().equals(directory.resolvePath(file.name())) && layout.ownsFile(file.name()))
        .collect(Collectors.toSet());
  }

  private Optional<StoredFile> findEntry(List<StoredFile> files) {
    return layout.getEntryNames().stream()
        .flatMap(
            name -> files.stream().filter(file -> file.path().equals(directory.resolvePath(name))))
        .findFirst();
  }
}
