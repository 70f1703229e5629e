package io.tensorckpt.audit;

import io.tensorckpt.manifest.Manifest;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.apache.commons.lang3.StringUtils;

/** The files whose digests matched, and against what. Instances can be merged. */
public final class VerifiedFiles implements Serializable {
  private static final long serialVersionUID = 1;
  private static final String SENTENCE_PREFIX = "Verified ";

  private final Set<String> paths = new HashSet<>();
  private final Set<String> signedPaths = new HashSet<>();
  private final Set<String> sourceLabels = new TreeSet<>();
  private final Set<String> unverifiedNames = new TreeSet<>();
  private boolean hasKeylessSignature;

  /** Returns a summary's message without the text that {@link #describe} appended to it. */
  public static String removeDescription(String message) {
    return StringUtils.substringBefore(message, " " + SENTENCE_PREFIX);
  }

  /**
   * @param isSigned whether a signature by the trusted key covers the file
   */
  void add(String path, List<Manifest> manifests, boolean isSigned) {
    paths.add(path);
    if (isSigned) {
      signedPaths.add(path);
    }
    for (Manifest manifest : manifests) {
      sourceLabels.add(manifest.getLabel());
      hasKeylessSignature |= manifest.signature() != null && manifest.signature().isKeyless();
    }
  }

  void addUnverified(String name) {
    unverifiedNames.add(name);
  }

  VerifiedFiles merge(VerifiedFiles other) {
    paths.addAll(other.paths);
    signedPaths.addAll(other.signedPaths);
    sourceLabels.addAll(other.sourceLabels);
    unverifiedNames.addAll(other.unverifiedNames);
    hasKeylessSignature |= other.hasKeylessSignature;
    return this;
  }

  /** Returns the sentences for a report, or empty if no file was verified. */
  public Optional<String> describe() {
    if (paths.isEmpty()) {
      return Optional.empty();
    }
    String origin;
    if (!signedPaths.isEmpty()) {
      origin =
          "A signature by the public key covers "
              + (signedPaths.size() == paths.size()
                  ? "each"
                  : Formatting.formatCount(signedPaths.size()))
              + " of them.";
    } else {
      origin =
          "Digests without a trusted key show integrity, not origin."
              + (hasKeylessSignature ? " Keyless Sigstore signatures are not checked." : "");
    }
    return Optional.of(
        SENTENCE_PREFIX
            + Formatting.formatCount(paths.size(), "file")
            + " against "
            + NamePatterns.joinFirst(List.copyOf(sourceLabels), ", ")
            + ". "
            + origin
            + (unverifiedNames.isEmpty()
                ? ""
                : " Not verified: "
                    + NamePatterns.joinFirst(List.copyOf(unverifiedNames), ", ")
                    + "."));
  }
}
