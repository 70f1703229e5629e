package io.tensorckpt.manifest;

import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.commons.lang3.ArrayUtils;

/** An OpenSSF model signature: a Sigstore bundle with a signed list of digests. */
public final class ModelSignature {
  static final String EXTENSION = ".sig";
  static final String DEFAULT_NAME = "model" + EXTENSION;

  private static final String PAYLOAD_TYPE = "application/vnd.in-toto+json";
  private static final String PREDICATE_TYPE = "https://model_signing/signature/v1.0";
  private static final String OLD_PREDICATE_TYPE = "https://model_signing/Digests/v0.1";
  private static final Pattern SHARD_NAME = Pattern.compile("(?s)(.+):(\\d{1,18}):(\\d{1,18})");

  /** Git's files, which the signer omits by default, and the metadata of a Hub download. */
  private static final List<String> ALWAYS_IGNORED =
      List.of(".git", ".gitattributes", ".github", ".gitignore", HubManifests.METADATA_DIRECTORY);

  private final byte[] payload;
  private final List<byte[]> signatures = new ArrayList<>();
  private final boolean isKeyless;
  private final Map<String, FileDigest> digests = new LinkedHashMap<>();
  private final Set<String> ignoredPaths = new HashSet<>();
  private final String root;
  private final boolean isSingleFile;
  private final boolean isSharded;

  private ModelSignature(String path, JsonValue bundle, Predicate<String> fileExists)
      throws IOException {
    JsonValue envelope = bundle.get("dsseEnvelope");
    if (!envelope.get("payloadType").text().equals(PAYLOAD_TYPE)) {
      throw InvalidDataException.unsupported("it has no DSSE envelope with an in-toto statement");
    }
    payload = decodeBase64(envelope.get("payload"));
    envelope.get("signatures").items().forEach(it -> signatures.add(decodeBase64(it.get("sig"))));
    isKeyless = bundle.get("verificationMaterial").get("tlogEntries").isSet();

    JsonValue statement = ManifestFiles.parseJson(payload, "the signed statement");
    JsonValue serialization = statement.get("predicate").get("serialization");
    isSharded = serialization.get("method").text().equals("shards");
    Map<String, FileDigest> digestsByName = parseDigests(statement, isSharded);
    String modelName =
        statement.get("subject").items().stream()
            .findFirst()
            .orElse(JsonValue.MISSING)
            .get("name")
            .text();
    isSingleFile = digestsByName.keySet().equals(Set.of("."));
    String directory = PathUtils.getParent(path);
    root = isSingleFile ? directory : findRoot(directory, modelName, digestsByName, fileExists);
    digestsByName.forEach((name, digest) ->
        digests.put(ManifestFiles.requireName(root, isSingleFile ? modelName : name), digest));
    ignoredPaths.add(path);
    Stream.concat(
            ALWAYS_IGNORED.stream(),
            serialization.get("ignore_paths").items().stream().map(JsonValue::text))
        .forEach(name -> ManifestFiles.resolveName(root, name).ifPresent(ignoredPaths::add));
  }

  /** Returns empty if {@code content} is another kind of signature, such as GnuPG's. */
  static Optional<Manifest> parse(String path, byte[] content, Predicate<String> fileExists)
      throws IOException {
    String head = new String(content, 0, Math.min(64, content.length), StandardCharsets.ISO_8859_1);
    if (!head.isEmpty() && !head.matches("(?s)" + Json.OBJECT_START_REGEX + ".*")) {
      return Optional.empty();
    }
    ModelSignature signature =
        new ModelSignature(path, ManifestFiles.parseJson(content, "the signature"), fileExists);
    return Optional.of(
        new Manifest(Manifest.Kind.SIGNATURE, path, signature.digests, Set.of(), signature, null));
  }

  /** Returns the signed directory, or the directory of the signed file. */
  public String getRoot() {
    return root;
  }

  /** Returns whether one file was signed, and not a directory. */
  public boolean isSingleFile() {
    return isSingleFile;
  }

  /** Returns whether the signer's identity rests on Sigstore's transparency log. */
  public boolean isKeyless() {
    return isKeyless;
  }

  /** Returns whether {@code file} may exist without a digest. An empty file has no shards. */
  public boolean isExempt(StoredFile file) {
    return (isSharded && file.length() == 0)
        || ignoredPaths.contains(file.path())
        || PathUtils.listAncestors(file.path()).anyMatch(ignoredPaths::contains);
  }

  /** Returns whether the statement was signed with the private counterpart of {@code key}. */
  public boolean isSignedBy(TrustedKey key) {
    // DSSE's pre-authentication encoding.
    byte[] prefix =
        ("DSSEv1 " + PAYLOAD_TYPE.length() + " " + PAYLOAD_TYPE + " " + payload.length + " ")
            .getBytes(StandardCharsets.US_ASCII);
    byte[] message = ArrayUtils.addAll(prefix, payload);
    return !signatures.isEmpty() && key.verifySignature(message, signatures.get(0));
  }

  /** The signer writes to its working directory by default, which is often the model's parent. */
  private static String findRoot(
      String directory,
      String modelName,
      Map<String, FileDigest> digestsByName,
      Predicate<String> fileExists) {
    return ManifestFiles.resolveName(directory, modelName)
        .filter(subdirectory ->
            digestsByName.keySet().stream()
                .limit(3)
                .anyMatch(name ->
                    !fileExists.test(ManifestFiles.requireName(directory, name))
                        && fileExists.test(ManifestFiles.requireName(subdirectory, name))))
        .orElse(directory);
  }

  private static Map<String, FileDigest> parseDigests(JsonValue statement, boolean isSharded) {
    String predicateType = statement.get("predicateType").text();
    boolean isOld = predicateType.equals(OLD_PREDICATE_TYPE);
    if (!isOld && !predicateType.equals(PREDICATE_TYPE)) {
      throw InvalidDataException.unsupported(
          "the predicate type '%.100s' is unsupported", predicateType);
    }
    List<JsonValue> subjects = statement.get("subject").items();
    List<JsonValue> resources = statement.get("predicate").get("resources").items();
    Map<String, FileDigest> digests = new LinkedHashMap<>();
    MessageDigest rootDigest = DigestUtils.getSha256Digest();
    for (JsonValue resource : isOld ? subjects : resources) {
      String algorithm = resource.get("algorithm").text();
      if (!isOld && !algorithm.matches("sha256(-sharded-.*)?")) {
        throw InvalidDataException.unsupported("the algorithm '%.40s' is unsupported", algorithm);
      }
      JsonValue value = isOld ? resource.get("digest").get("sha256") : resource.get("digest");
      FileDigest digest = FileDigest.ofSha256(value.text());
      rootDigest.update(HexFormat.of().parseHex(value.text()));
      String name = resource.get("name").text();
      if (isSharded) {
        addShard(digests, name, digest);
      } else if (digests.put(name, digest) != null) {
        throw new InvalidDataException("it lists '%.200s' twice", name);
      }
    }
    String expectedRoot =
        subjects.size() == 1 ? subjects.get(0).get("digest").get("sha256").text() : "";
    if (!isOld && !HexFormat.of().formatHex(rootDigest.digest()).equals(expectedRoot)) {
      throw new InvalidDataException(
          "the digest of its subject differs from that of its resources");
    }
    return digests;
  }

  /** The shards of a file must be listed in order, and leave no byte out. */
  private static void addShard(Map<String, FileDigest> digests, String name, FileDigest shard) {
    Matcher parts = SHARD_NAME.matcher(name);
    if (!parts.matches()) {
      throw new InvalidDataException("the shard name '%.200s' is not PATH:START:END", name);
    }
    FileDigest file =
        digests.computeIfAbsent(
            parts.group(1),
            key -> new FileDigest(shard.algorithm(), new ArrayList<>(), new ArrayList<>()));
    List<Long> ends = file.rangeEnds();
    long start = Long.parseLong(parts.group(2));
    long end = Long.parseLong(parts.group(3));
    if (start != (ends.isEmpty() ? 0 : ends.get(ends.size() - 1)) || end <= start) {
      throw new InvalidDataException("the shard '%.200s' does not follow the previous one", name);
    }
    ends.add(end);
    file.values().addAll(shard.values());
  }

  private static byte[] decodeBase64(JsonValue text) {
    try {
      return Base64.getDecoder().decode(text.text());
    } catch (IllegalArgumentException e) {
      throw new InvalidDataException("a field of its envelope is not valid Base64");
    }
  }
}
