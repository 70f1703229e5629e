package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.Threads;
import io.tensorckpt.manifest.TrustedKey;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.ArchivePrescan;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DigestScan;
import io.tensorckpt.scan.RunScan;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.SelectedFiles;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorStats;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The checks of whole files: digests, signatures and pickles. An instance runs one scan. */
final class FileAudit {
  private final SelectedFiles selected;
  private final @Nullable DigestCheck digests;
  private final Map<String, DigestScan.Result> results = new HashMap<>();
  private Map<String, VerifiedFiles> verifiedByCheckpoint = Map.of();

  /**
   * @param key from {@link #loadKey}
   */
  FileAudit(CheckpointFinder finder, @Nullable Future<TrustedKey> key) {
    ReadOptions options = finder.getOptions();
    FileAccess access = finder.getAccess();
    selected = SelectedFiles.of(finder);
    digests =
        options.get(Option.VERIFY)
            ? new DigestCheck(selected, key == null ? null : awaitKey(key), access)
            : null;
    if (digests != null) {
      digests
          .getRequests()
          .forEach(it -> ArchivePrescan.findResult(finder, it).ifPresent(this::addResult));
    }
  }

  /** Starts to load {@code publicKey} beside the discovery. Returns null if it is not set. */
  static @Nullable Future<TrustedKey> loadKey(ReadOptions options, FileAccess access) {
    String path = options.find(Option.PUBLIC_KEY).orElse(null);
    if (path == null) {
      return null;
    }
    ExecutorService pool = access.threads().createPool(1);
    try {
      return pool.submit(() -> TrustedKey.load(path, access).warmUp());
    } finally {
      pool.shutdown();
    }
  }

  private static TrustedKey awaitKey(Future<TrustedKey> key) {
    try {
      return Threads.await(key);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Rejects a {@code publicKey} that would have no effect. */
  static void validateOptions(ReadOptions options) {
    if (options.find(Option.PUBLIC_KEY).isEmpty()) {
      return;
    } else if (!options.get(Option.VERIFY)) {
      throw new IllegalArgumentException(
          "the options publicKey and verify=false contradict each other");
    } else if (options.base() != null && !options.get(Option.CONSECUTIVE)) {
      throw new IllegalArgumentException(
          "option publicKey does not apply to a comparison with base; audit each side");
    }
  }

  /** Like {@link ScanPlan#forEach}, and computes the digests in the same read. */
  <T> void forEach(ScanPlan<?, T> plan, Consumer<T> action) {
    DigestScan.forEach(plan, getRequests(), action, this::addResult);
  }

  /** Like {@link ScanPlan#reduce}, and computes the digests in the same read. */
  <T, S> void reduce(ScanPlan<?, T> plan, ScanPlan.Reducer<T, S> reducer, Consumer<S> action) {
    DigestScan.reduce(plan, getRequests(), reducer, action, this::addResult);
  }

  /** Computes the digests of a run's remote files, in the same read as the states of both plans. */
  void readRemoteRun(ScanPlan<?, TensorDiff> diffPlan, ScanPlan<?, TensorStats> statsPlan) {
    List<DigestScan.Request> requests = getRequests();
    if (requests.stream().anyMatch(it -> !it.file().isLocal())) {
      RunScan.run(diffPlan, statsPlan, requests, this::addResult);
    }
  }

  /** Call it once, after the scan. */
  void reportFindings(Consumer<Finding> findings) {
    PickleCheck.check(selected, findings);
    if (digests != null) {
      verifiedByCheckpoint = digests.finish(results, findings);
    }
  }

  /** Returns {@code audit} with what was verified, which each summary's message then states. */
  AuditResult addVerifiedFiles(AuditResult audit) {
    Map<String, VerifiedFiles> verifiedBySubject = new HashMap<>();
    audit.summaries().forEach(it -> verifiedBySubject.put(it.checkpoint(), new VerifiedFiles()));
    VerifiedFiles total = new VerifiedFiles();
    verifiedByCheckpoint.forEach((checkpoint, verified) -> {
      total.merge(verified);
      // The subject of a run's summary is its directory.
      Stream.concat(Stream.of(checkpoint), PathUtils.listAncestors(checkpoint))
          .map(verifiedBySubject::get)
          .filter(Objects::nonNull)
          .findFirst()
          .ifPresent(subject -> subject.merge(verified));
    });
    List<Summary> summaries =
        audit.summaries().stream()
            .map(summary ->
                Objects.requireNonNull(verifiedBySubject.get(summary.checkpoint()))
                    .describe()
                    .map(summary::appendMessage)
                    .orElse(summary))
            .toList();
    return new AuditResult(
        audit.outcome(),
        summaries,
        audit.findings(),
        audit.skippedFiles(),
        audit.histories(),
        total);
  }

  /** Returns the requests that have no result yet. */
  private List<DigestScan.Request> getRequests() {
    Map<String, DigestScan.Request> requestsByPath = new LinkedHashMap<>();
    if (digests != null) {
      digests.getRequests().forEach(request -> requestsByPath.put(request.file().path(), request));
    }
    // If several tasks read a stored zip member, its CRC would need another download.
    selected.checkpoints().stream()
        .flatMap(checkpoint -> checkpoint.files().stream())
        .filter(file ->
            !file.isLocal()
                && file.member() != null
                && file.member().crc() != 0
                && !file.member().isCompressed())
        .forEach(file ->
            requestsByPath.putIfAbsent(file.path(), new DigestScan.Request(file, List.of())));
    requestsByPath.keySet().removeAll(results.keySet());
    return List.copyOf(requestsByPath.values());
  }

  private void addResult(DigestScan.Result result) {
    results.put(result.path(), result);
  }
}
