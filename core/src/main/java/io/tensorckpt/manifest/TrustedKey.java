package io.tensorckpt.manifest;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.Signature;
import java.security.interfaces.ECPublicKey;
import java.security.spec.X509EncodedKeySpec;
import java.util.Base64;
import java.util.Optional;
import org.apache.commons.lang3.StringUtils;

/** The elliptic-curve public key that the option {@code publicKey} names. */
public final class TrustedKey {
  private static final String PEM_HEADER = "-----BEGIN PUBLIC KEY-----";
  private static final String PEM_FOOTER = "-----END PUBLIC KEY-----";

  private final ECPublicKey key;

  private TrustedKey(ECPublicKey key) {
    this.key = key;
  }

  /**
   * Reads a PEM file.
   *
   * @throws InvalidDataException if it is missing, or holds no such key
   */
  public static TrustedKey load(String path, FileAccess access) {
    try {
      StoredFile file =
          access
              .findFile(access.qualify(path))
              .orElseThrow(() ->
                  InvalidDataException.invalidArgument(
                      "option publicKey: the file %s does not exist", path));
      String text = new String(ManifestFiles.readContent(file, access), StandardCharsets.UTF_8);
      return parsePem(text)
          .orElseThrow(() ->
              InvalidDataException.invalidArgument(
                  "option publicKey: %s must hold a P-256, P-384 or P-521 public key in PEM"
                      + " format, which starts with %s",
                  path, PEM_HEADER));
    } catch (IOException e) {
      throw FileReadException.of(path, e);
    }
  }

  /**
   * Initializes the JDK's tables for this key's curve, which takes tenths of a second in a new JVM.
   * It verifies a placeholder, since nothing else triggers that.
   */
  public TrustedKey warmUp() {
    byte[] derOfTwoOnes = {0x30, 6, 2, 1, 1, 2, 1, 1};
    verifySignature(new byte[0], derOfTwoOnes);
    return this;
  }

  private static Optional<TrustedKey> parsePem(String text) {
    String body = StringUtils.substringBetween(text, PEM_HEADER, PEM_FOOTER);
    if (body == null) {
      return Optional.empty();
    }
    try {
      X509EncodedKeySpec encoded = new X509EncodedKeySpec(Base64.getMimeDecoder().decode(body));
      return Optional.of(
          new TrustedKey((ECPublicKey) KeyFactory.getInstance("EC").generatePublic(encoded)));
    } catch (GeneralSecurityException | IllegalArgumentException e) {
      return Optional.empty();
    }
  }

  /** Returns whether {@code signature} is a DER-encoded ECDSA signature of {@code message}. */
  boolean verifySignature(byte[] message, byte[] signature) {
    int digestBits = Math.min(512, key.getParams().getCurve().getField().getFieldSize());
    try {
      Signature verifier = Signature.getInstance("SHA" + digestBits + "withECDSA");
      verifier.initVerify(key);
      verifier.update(message);
      return verifier.verify(signature);
    } catch (GeneralSecurityException e) {
      return false;
    }
  }
}
