package io.tensorckpt.streaming;

import io.tensorckpt.audit.AuditResult;
import io.tensorckpt.audit.Auditor;
import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.HubPaths;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.MicroBatchFiles;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Polls a directory that a trainer writes. Each poll lists it, and opens only the new files. */
public final class DirectoryPoller {
  private static final int MAX_ATTEMPTS = 3;
  private static final String DELETED = "the checkpoint was deleted before it was read";

  /**
   * The result of one poll.
   *
   * @param checkpoints the paths of the new, complete checkpoints
   * @param pendingPaths those of the checkpoints and steps that wait for a later poll
   * @param backlog the complete checkpoints that are beyond the limits of this batch
   * @param warnings what this poll skipped, unless the previous one gave the same warning
   */
  public record Batch(
      StreamOffset end,
      List<String> checkpoints,
      List<String> pendingPaths,
      Backlog backlog,
      List<String> warnings) {}

  private final ReadOptions options;
  private final boolean audits;
  private final Executor executor;
  private Set<String> previousWarnings = Set.of();
  private Backlog backlog = Backlog.EMPTY;

  /**
   * @param audits whether each poll audits its checkpoints, and stores the results in the offset
   */
  public DirectoryPoller(ReadOptions options, boolean audits, Executor executor) {
    this.options = audits ? options.forAudit() : options;
    this.audits = audits;
    this.executor = executor;
  }

  /** Returns the files of the batch from {@code start} to {@code end}. */
  public static MicroBatchFiles getBatchFiles(StreamOffset start, StreamOffset end) {
    return getBatchFiles(start, end.seen(), end.batchCheckpoints());
  }

  private static MicroBatchFiles getBatchFiles(
      StreamOffset start, Set<String> seenAtEnd, Map<String, String> expectedCheckpoints) {
    Predicate<StoredFile> isOld = FileIds.matchIds(start.seen());
    Predicate<StoredFile> isVisible =
        FileIds.matchIds(seenAtEnd).and(isOld.negate()).or(FileIds.matchIds(start.context()));
    Set<String> listedPaths = ConcurrentHashMap.newKeySet();
    return new MicroBatchFiles(
        file -> {
          listedPaths.add(file.getOutermostFile().path());
          return isVisible.test(file);
        },
        isOld,
        () ->
            ListingDelta.findDeleted(expectedCheckpoints, listedPaths).keySet().stream()
                .sorted(NaturalOrder::compare)
                .map(path ->
                    new FileReadException(
                        path, DELETED + ". To continue the stream, set onError to row or drop"))
                .toList(),
        start.runSummaries().stream()
            .map(it -> Objects.toString(it.checkpoint(), ""))
            .collect(Collectors.toSet()));
  }

  /**
   * Returns the checkpoints that were completed since {@code start}. If nothing was completed,
   * started or deleted, the batch ends at {@code start}.
   */
  public Batch poll(StreamOffset start) {
    StreamOffset current = resolveHubRevisions(start);
    Map<String, String> expectedCheckpoints = new HashMap<>(current.pendingCheckpoints());
    for (int attempt = 1; ; attempt++) {
      List<String> warnings = new ArrayList<>();
      ListingDelta delta =
          ListingDelta.compute(
              current, expectedCheckpoints, backlog, options, executor, warnings::add);
      AuditResult audit =
          audits && delta.hasNewFiles()
              ? new Auditor(
                      new CheckpointFinder(
                          executor, options, getBatchFiles(current, delta.seen(), Map.of())))
                  .audit(current.histories())
              : null;
      if (attempt < MAX_ATTEMPTS
          && audit != null
          && !audit.summaries().stream().allMatch(Summary::passed)
          && hasChanged(delta.ready())) {
        // The trainer deleted or rewrote a step during the read, so read errors are not its own.
        expectedCheckpoints.putAll(ListingDelta.indexModels(delta.newCheckpoints()));
        continue;
      }
      backlog = delta.backlog();
      StreamOffset end;
      if (!delta.hasNewFiles()
          && delta.deletedCheckpoints().isEmpty()
          && delta.pendingCheckpoints().equals(current.pendingCheckpoints())) {
        end = start;
      } else {
        end = audits ? createAuditOffset(current, delta, audit) : createOffset(delta, warnings);
      }
      if (end.equals(start) && !backlog.isEmpty()) {
        // No file of this batch is readable any more. An unchanged offset would end AvailableNow.
        continue;
      }
      List<String> newWarnings =
          warnings.stream().filter(it -> !previousWarnings.contains(it)).toList();
      previousWarnings = new HashSet<>(warnings);
      return new Batch(
          end,
          delta.newCheckpoints().stream().map(Checkpoint::path).toList(),
          delta.pendingPaths(),
          backlog,
          newWarnings);
    }
  }

  /** Resolves each Hub branch again, and returns {@code offset} with its paths at that commit. */
  private StreamOffset resolveHubRevisions(StreamOffset offset) {
    StreamOffset resolved = offset;
    for (String path : options.loaded().paths().stream().filter(HubPaths::isHubPath).toList()) {
      try {
        String pinnedPath = executor.access().resolveRealPath(path);
        resolved = StreamOffset.parse(HubPaths.replaceCommits(resolved.toJson(), pinnedPath));
      } catch (IOException e) {
        throw FileReadException.of(path, e);
      }
    }
    return resolved;
  }

  private StreamOffset createOffset(ListingDelta delta, List<String> warnings) {
    Map<String, String> batchCheckpoints = ListingDelta.indexEntryFiles(delta.newCheckpoints());
    if (options.onError() == OnError.ROW) {
      batchCheckpoints.putAll(delta.deletedCheckpoints());
    } else {
      delta.deletedCheckpoints().keySet().forEach(path -> warnings.add(path + ": " + DELETED));
    }
    return new StreamOffset(
        delta.seen(),
        delta.context(),
        batchCheckpoints,
        delta.pendingCheckpoints(),
        RunHistories.EMPTY,
        List.of(),
        List.of(),
        List.of());
  }

  /**
   * @param audit null if there are no new files
   */
  private StreamOffset createAuditOffset(
      StreamOffset start, ListingDelta delta, @Nullable AuditResult audit) {
    Gate gate = Gate.of(options.values());
    List<Finding> deletions =
        delta.deletedCheckpoints().keySet().stream()
            .sorted(NaturalOrder::compare)
            .map(path -> new Finding(path, null, null, FindingKind.DELETED_CHECKPOINT, DELETED))
            .toList();
    List<Summary> deletionSummaries = StreamSummaries.summarizeFindings(deletions, gate);
    List<Summary> auditSummaries = audit == null ? List.of() : audit.summaries();
    List<Summary> summaries = concat(auditSummaries, deletionSummaries);
    List<Summary> runSummaries = List.of();
    if (options.get(Option.CONSECUTIVE)) {
      StreamSummaries runs = new StreamSummaries(start.runSummaries(), gate);
      auditSummaries.forEach(runs::addRun);
      deletionSummaries.forEach(runs::addCheckpoint);
      summaries = runs.getUpdatedSummaries();
      runSummaries = runs.getAllSummaries();
    }
    Set<String> contextPaths =
        delta.ready().checkpoints().stream()
            .filter(it -> it.files().stream().allMatch(FileIds.matchIds(delta.context())))
            .map(Checkpoint::path)
            .collect(Collectors.toSet());
    // Sidecars alone do not start a run, so an empty `seen` means that nothing was judged.
    boolean hasStarted = !start.seen().isEmpty() || !auditSummaries.isEmpty();
    return new StreamOffset(
        hasStarted ? delta.seen() : Set.of(),
        hasStarted ? delta.context() : Set.of(),
        Map.of(),
        delta.pendingCheckpoints(),
        audit == null ? start.histories() : audit.histories().retain(contextPaths::contains),
        concat(deletions, audit == null ? List.of() : audit.findings()),
        summaries,
        runSummaries);
  }

  private static <T> List<T> concat(List<T> first, List<T> second) {
    return Stream.concat(first.stream(), second.stream()).toList();
  }

  private boolean hasChanged(DiscoveryResult listed) {
    List<StoredFile> files =
        listed.checkpoints().stream()
            .flatMap(it -> it.files().stream())
            .map(StoredFile::getOutermostFile)
            .toList();
    List<StoredFile> currentFiles =
        executor.access().findExistingFiles(files.stream().map(StoredFile::path).toList());
    return currentFiles.stream().mapToLong(StoredFile::length).sum()
        != files.stream().mapToLong(StoredFile::length).sum();
  }
}
