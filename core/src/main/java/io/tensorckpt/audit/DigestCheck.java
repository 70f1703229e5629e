package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.ArchiveOpener;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FormatReaders;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.FileDigest;
import io.tensorckpt.manifest.Manifest;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.manifest.TrustedKey;
import io.tensorckpt.scan.DigestScan;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.SelectedFiles;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Verifies the digests and signatures of an audit's files. The constructor finds the manifests, a
 * {@link DigestScan} runs {@link #getRequests}, and {@link #finish} interprets its results.
 */
final class DigestCheck {
  private final FileAccess access;
  private final VerificationScope scope;
  private final @Nullable SignatureCheck signatures;
  private final Map<String, List<Manifest>> manifestsByFile = new HashMap<>();
  private final List<DigestScan.Request> requests = new ArrayList<>();
  private final List<Finding> findings = new ArrayList<>();

  /**
   * @param key null to verify digests alone
   */
  DigestCheck(SelectedFiles selected, @Nullable TrustedKey key, FileAccess access) {
    this.access = access;
    scope = new VerificationScope(selected, access, key != null);
    List<Manifest> manifests = new ArrayList<>(scope.findManifests());
    signatures = key == null ? null : new SignatureCheck(key, manifests, scope, access);
    if (signatures != null) {
      manifests.removeIf(manifest -> manifest.kind() == Manifest.Kind.SIGNATURE);
      manifests.addAll(signatures.getTrustedManifests());
      findings.addAll(signatures.check());
    }
    for (Manifest manifest : manifests) {
      reportFailure(manifest);
      for (String path : manifest.digests().keySet()) {
        manifestsByFile.computeIfAbsent(path, absent -> new ArrayList<>()).add(manifest);
      }
    }
    addUndiscoveredFiles(manifests);
    scope.getFiles().stream()
        .filter(file -> manifestsByFile.containsKey(file.path()) && !scope.isUnusedHubFile(file))
        .forEach(this::addRequest);
  }

  List<DigestScan.Request> getRequests() {
    return requests;
  }

  /** Reports the findings, and returns what was verified, by checkpoint. */
  Map<String, VerifiedFiles> finish(
      Map<String, DigestScan.Result> results, Consumer<Finding> output) {
    Map<String, VerifiedFiles> verifiedByCheckpoint = new HashMap<>();
    Map<String, String> firstCheckpointByAncestor = new HashMap<>();
    for (Checkpoint checkpoint :
        requests.isEmpty() ? List.<Checkpoint>of() : scope.getCheckpoints()) {
      PathUtils.listAncestors(checkpoint.files().get(0).path())
          .forEach(
              directory -> firstCheckpointByAncestor.putIfAbsent(directory, checkpoint.path()));
    }
    Set<String> requestedPaths = new HashSet<>();
    requests.forEach(request -> requestedPaths.add(request.file().path()));
    for (StoredFile file : requests.isEmpty() ? List.<StoredFile>of() : scope.getFiles()) {
      String path = file.path();
      boolean isRequested = requestedPaths.contains(path);
      boolean isUnverified =
          !isRequested
              && needsDigest(file)
              && file.listContainers().noneMatch(it -> requestedPaths.contains(it.path()));
      if (!isUnverified && !(isRequested && checkResult(path, results.get(path)))) {
        continue;
      }
      List<String> checkpoints = scope.findCheckpoints(path);
      // A pipeline's index and tokenizer are counted with its first model.
      Stream<String> nearest =
          PathUtils.listAncestors(path)
              .map(firstCheckpointByAncestor::get)
              .filter(Objects::nonNull);
      for (String checkpoint : checkpoints.isEmpty() ? nearest.limit(1).toList() : checkpoints) {
        VerifiedFiles verified =
            verifiedByCheckpoint.computeIfAbsent(checkpoint, key -> new VerifiedFiles());
        if (isRequested) {
          verified.add(path, getManifests(path), isSigned(path));
        } else {
          verified.addUnverified(scope.getDisplayName(path));
        }
      }
    }
    findings.forEach(output);
    return verifiedByCheckpoint;
  }

  /** A manifest cannot list itself, and one inside an archive cannot list the archive. */
  private boolean needsDigest(StoredFile file) {
    return scope.isCheckpointFile(file.path())
        || !(file.length() == 0
            || scope.isArchive(file.path())
            || ManifestFinder.isManifestName(file.name()));
  }

  private void reportFailure(Manifest manifest) {
    FileReadException failure = manifest.failure();
    String path = manifest.path();
    // A manifest above the query's directories may describe something else.
    if (failure == null || (!scope.containsFile(path) && scope.findCheckpoints(path).isEmpty())) {
      return;
    }
    boolean isDamaged =
        failure.isCorrupt()
            && ManifestFinder.listDirectoryManifests(PathUtils.getParent(path))
                .anyMatch(path::equals);
    addFindings(
        path,
        isDamaged ? FindingKind.DAMAGED_SIDECAR : FindingKind.UNVERIFIED_FILE,
        "Digests were not verified: " + failure.getMessage());
  }

  /** Looks up the listed files that discovery did not return: the hidden and the missing ones. */
  private void addUndiscoveredFiles(List<Manifest> manifests) {
    Set<String> paths = new TreeSet<>();
    for (Manifest manifest : manifests) {
      // The cache's tree also lists the files that were never downloaded.
      if (manifest.kind() != Manifest.Kind.HUB_CACHE) {
        Set<String> listedPaths = manifest.digests().keySet();
        // With a key, the signed directory must be complete, even if the query reads a part of it.
        boolean isRequired =
            signatures != null
                && manifest.signature() != null
                && listedPaths.stream().anyMatch(scope::isCheckpointFile);
        listedPaths.stream()
            .filter(path ->
                !scope.containsFile(path)
                    && (isRequired
                        || scope.isInListedDirectory(path)
                        || scope.isUnlistedSidecar(path)))
            .forEach(paths::add);
      }
    }
    for (StoredFile file : access.findExistingFiles(List.copyOf(paths))) {
      paths.remove(file.path());
      // A visible file that discovery did not return was excluded by a filter.
      if (scope.isInListedDirectory(file.path()) && scope.isHidden(file.path())) {
        scope.addFile(file);
      }
    }
    paths.forEach(this::reportMissingFile);
  }

  private void addRequest(StoredFile file) {
    String path = file.path();
    // A listing includes broken links.
    if (file.isLocal()
        && file.member() == null
        && access.findExistingFiles(List.of(path)).isEmpty()) {
      reportMissingFile(path);
    } else {
      List<FileDigest> digests =
          getManifests(path).stream().map(it -> it.digests().get(path)).distinct().toList();
      requests.add(new DigestScan.Request(file, digests));
    }
  }

  /**
   * One list often serves several downloads, such as the quantizations of a model and its archive.
   * A file that is deleted from a Hub download counts as an edit.
   */
  private void reportMissingFile(String path) {
    boolean isOptionalInList =
        FormatReaders.isModelFileName(PathUtils.getFileName(path))
            || ArchiveOpener.hasArchiveExtension(path)
            || scope.isHidden(path);
    boolean isOptional =
        getManifests(path).stream()
            .map(Manifest::kind)
            .allMatch(kind ->
                kind == Manifest.Kind.HUB_DOWNLOAD
                    || (kind == Manifest.Kind.CHECKSUM_LIST && isOptionalInList));
    addFindings(
        path,
        isOptional ? FindingKind.UNVERIFIED_FILE : FindingKind.DIGEST_MISMATCH,
        scope.getDisplayName(path)
            + " is missing, but is listed in "
            + getManifests(path).get(0).getLabel());
  }

  /** Returns whether every digest of the file matched, and otherwise adds findings. */
  private boolean checkResult(String path, DigestScan.@Nullable Result result) {
    String name = scope.getDisplayName(path);
    Failure failure = result == null ? null : result.failure();
    if (result == null || failure != null) {
      addFindings(
          path,
          isSigned(path) ? FindingKind.INVALID_SIGNATURE : FindingKind.NOT_AUDITED,
          "The digest of "
              + name
              + " was not computed"
              + (failure == null ? "" : ": " + failure.message()));
      return false;
    }
    getManifests(path).stream()
        .filter(manifest -> result.mismatches().containsKey(manifest.digests().get(path)))
        .min(Comparator.comparing(manifest -> manifest.editedPaths().contains(path)))
        .ifPresent(manifest -> {
          boolean isEdited = manifest.editedPaths().contains(path);
          addFindings(
              path,
              isEdited ? FindingKind.EDITED_FILE : FindingKind.DIGEST_MISMATCH,
              Formatting.format(
                  "%s %sdoes not match %s: %s",
                  name,
                  isEdited ? "was written after its download, and " : "",
                  manifest.getLabel(),
                  Objects.requireNonNull(result.mismatches().get(manifest.digests().get(path)))));
        });
    return result.mismatches().isEmpty();
  }

  private boolean isSigned(String path) {
    return signatures != null && signatures.isSigned(path);
  }

  private List<Manifest> getManifests(String path) {
    return manifestsByFile.getOrDefault(path, List.of());
  }

  private void addFindings(String path, FindingKind kind, String detail) {
    findings.addAll(scope.createFindings(path, kind, detail));
  }
}
