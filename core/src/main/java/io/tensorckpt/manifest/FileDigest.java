package io.tensorckpt.manifest;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Pattern;
import org.apache.commons.codec.digest.DigestUtils;

/**
 * The expected digest of one file.
 *
 * @param values in lower-case hexadecimal: one for the whole file, or one for each range
 * @param rangeEnds the exclusive end of each consecutive range, the last being the file's length;
 *     empty if the whole file has one digest
 */
public record FileDigest(Algorithm algorithm, List<String> values, List<Long> rangeEnds)
    implements Serializable {
  private static final Pattern SHA256_TEXT = Pattern.compile("\\p{XDigit}{64}");
  private static final Pattern SHA1_TEXT = Pattern.compile("\\p{XDigit}{40}");

  public enum Algorithm {
    SHA256,
    /** The SHA-1 of {@code blob LENGTH\0} and the content. */
    GIT_BLOB_ID;

    /** Returns a digest that is ready for the content of a file of {@code length} bytes. */
    public MessageDigest createDigest(long length) {
      if (this == SHA256) {
        return DigestUtils.getSha256Digest();
      }
      MessageDigest digest = DigestUtils.getSha1Digest();
      digest.update(("blob " + length + "\0").getBytes(StandardCharsets.US_ASCII));
      return digest;
    }

    @Override
    public String toString() {
      return this == SHA256 ? "SHA-256" : "Git blob ID";
    }
  }

  /** Throws an {@link InvalidDataException} unless {@code text} has 64 hexadecimal digits. */
  static FileDigest ofSha256(String text) {
    if (!SHA256_TEXT.matcher(text).matches()) {
      throw new InvalidDataException("'%.80s' is not a SHA-256 digest", text);
    }
    return ofWholeFile(Algorithm.SHA256, text);
  }

  /** Parses the Hub's notation, in which the number of digits identifies the algorithm. */
  static Optional<FileDigest> parseHubDigest(String text) {
    if (SHA1_TEXT.matcher(text).matches()) {
      return Optional.of(ofWholeFile(Algorithm.GIT_BLOB_ID, text));
    }
    return SHA256_TEXT.matcher(text).matches() ? Optional.of(ofSha256(text)) : Optional.empty();
  }

  private static FileDigest ofWholeFile(Algorithm algorithm, String text) {
    return new FileDigest(algorithm, List.of(text.toLowerCase(Locale.ROOT)), List.of());
  }
}
