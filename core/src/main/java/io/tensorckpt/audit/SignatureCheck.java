package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.Manifest;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.manifest.ModelSignature;
import io.tensorckpt.manifest.TrustedKey;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;

/** Checks that a signature by the trusted key covers every file of each checkpoint. */
final class SignatureCheck {
  private final VerificationScope scope;
  private final FileAccess access;
  private final List<Manifest> trustedManifests = new ArrayList<>();
  private final Map<String, Manifest> rejectedByDirectory = new HashMap<>();
  private final Map<String, List<ModelSignature>> trustedByRoot = new HashMap<>();
  private final Set<String> signedPaths = new HashSet<>();

  SignatureCheck(
      TrustedKey key, List<Manifest> manifests, VerificationScope scope, FileAccess access) {
    this.scope = scope;
    this.access = access;
    for (Manifest manifest : manifests) {
      ModelSignature signature = manifest.signature();
      if (signature != null && signature.isSignedBy(key)) {
        trustedManifests.add(manifest);
        trustedByRoot
            .computeIfAbsent(signature.getRoot(), root -> new ArrayList<>())
            .add(signature);
        signedPaths.addAll(manifest.digests().keySet());
      } else if (manifest.kind() == Manifest.Kind.SIGNATURE) {
        rejectedByDirectory.putIfAbsent(PathUtils.getParent(manifest.path()), manifest);
      }
    }
  }

  List<Manifest> getTrustedManifests() {
    return trustedManifests;
  }

  boolean isSigned(String path) {
    return signedPaths.contains(path);
  }

  List<Finding> check() {
    List<Finding> findings = new ArrayList<>();
    Set<String> unsignedCheckpoints = new HashSet<>();
    Set<String> uncoveredPaths = new TreeSet<>();
    for (Checkpoint checkpoint : scope.getCheckpoints()) {
      if (listTrustedSignatures(checkpoint.files().get(0).path()).findAny().isEmpty()) {
        unsignedCheckpoints.add(checkpoint.path());
        findings.add(createFinding(checkpoint.path(), describeRejection(checkpoint)));
      }
    }
    for (StoredFile file : scope.getFiles()) {
      // The signer may exempt a sidecar, but the weights must be covered.
      if (!unsignedCheckpoints.containsAll(scope.findCheckpoints(file.path()))
          && (scope.isCheckpointFile(file.path())
              ? !isSigned(file)
              : !isCovered(file) && !scope.isArchive(file.path()))) {
        uncoveredPaths.add(file.path());
      }
    }
    for (Manifest manifest : trustedManifests) {
      ModelSignature signature = Objects.requireNonNull(manifest.signature());
      if (!signature.isSingleFile()
          && manifest.digests().keySet().stream().anyMatch(scope::containsFile)) {
        listFiles(signature.getRoot()).stream()
            .filter(file -> !isCovered(file))
            .forEach(file -> uncoveredPaths.add(file.path()));
      }
    }
    Map<String, List<String>> namesByCheckpoint = new TreeMap<>();
    for (String path : uncoveredPaths) {
      List<String> checkpoints = scope.findCheckpoints(path);
      for (String checkpoint : checkpoints.isEmpty() ? List.of(path) : checkpoints) {
        namesByCheckpoint
            .computeIfAbsent(checkpoint, key -> new ArrayList<>())
            .add(scope.getDisplayName(path));
      }
    }
    namesByCheckpoint.forEach((checkpoint, names) ->
        findings.add(
            createFinding(
                checkpoint,
                "The signature does not cover " + NamePatterns.joinFirst(names, ", "))));
    return findings;
  }

  /** The signature of an archive covers its members. */
  private boolean isSigned(StoredFile file) {
    return isSigned(file.path()) || file.listContainers().anyMatch(it -> isSigned(it.path()));
  }

  private boolean isCovered(StoredFile file) {
    return isSigned(file)
        || listTrustedSignatures(file.path()).anyMatch(signature -> signature.isExempt(file));
  }

  private Stream<ModelSignature> listTrustedSignatures(String path) {
    return PathUtils.listAncestors(path)
        .flatMap(directory -> trustedByRoot.getOrDefault(directory, List.of()).stream());
  }

  /** Includes hidden files, which discovery skips. */
  private List<StoredFile> listFiles(String root) {
    try {
      return access.listFiles(root, name -> !name.equals(".git"));
    } catch (IOException e) {
      throw FileReadException.of(root, e);
    }
  }

  private String describeRejection(Checkpoint checkpoint) {
    Manifest rejected =
        ManifestFinder.listSearchDirectories(checkpoint.directory())
            .map(rejectedByDirectory::get)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(null);
    if (rejected == null) {
      return "publicKey is set, but the model has no OpenSSF signature (model.sig)";
    } else if (rejected.failure() != null) {
      return "The signature cannot be verified: " + rejected.failure().getMessage();
    }
    return scope.getDisplayName(rejected.path())
        + (Objects.requireNonNull(rejected.signature()).isKeyless()
            ? " is a keyless Sigstore signature, which is unsupported"
            : " was signed with another key than publicKey, or was modified afterwards");
  }

  private static Finding createFinding(String checkpoint, String detail) {
    return new Finding(checkpoint, null, null, FindingKind.INVALID_SIGNATURE, detail);
  }
}
