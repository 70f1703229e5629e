package io.tensorckpt.manifest;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.commons.io.ByteOrderMark;
import org.apache.commons.io.input.BOMInputStream;
import org.apache.commons.lang3.StringUtils;

/** Parses the output of {@code sha256sum}, and Megatron's {@code integrity.json}. */
final class ChecksumList {
  static final String DEFAULT_NAME = "SHA256SUMS";
  static final String MEGATRON_NAME = "integrity.json";
  static final String EXTENSION = ".sha256";

  private static final Pattern FILE_NAME =
      Pattern.compile("(?is)(sha256sums?|.+\\.sha256(sums?)?)(\\.txt)?");
  private static final Pattern GNU_LINE =
      Pattern.compile("(?s)(?<digest>\\p{XDigit}{64})(?:[ \\t][ *]?(?<name>.+))?");
  private static final Pattern BSD_LINE =
      Pattern.compile("(?s)SHA2?-?256 ?\\((?<name>.+)\\) ?= (?<digest>\\p{XDigit}{64})");
  private static final Pattern ESCAPE_SEQUENCE = Pattern.compile("\\\\[\\\\nr]");

  private record Entry(String name, FileDigest digest) {}

  private ChecksumList() {}

  static boolean isFileName(String name) {
    return name.equals(MEGATRON_NAME) || FILE_NAME.matcher(name).matches();
  }

  /** Returns empty if {@code content} is another program's {@code integrity.json}. */
  static Optional<Manifest> parse(String path, byte[] content, Predicate<String> fileExists)
      throws IOException {
    return PathUtils.getFileName(path).equals(MEGATRON_NAME)
        ? parseMegatron(path, ManifestFiles.parseJson(content, "the manifest"))
        : Optional.of(parseLines(path, decodeText(content), fileExists));
  }

  private static Optional<Manifest> parseMegatron(String path, JsonValue document) {
    String algorithm = document.get("algorithm").text();
    Map<String, JsonValue> files = document.get("files").fields();
    if (algorithm.isEmpty() || files.values().stream().allMatch(it -> it.text().isEmpty())) {
      return Optional.empty();
    } else if (!algorithm.matches("(?i)sha-?256")) {
      throw InvalidDataException.unsupported("the algorithm '%.40s' is unsupported", algorithm);
    }
    Map<String, FileDigest> digests = new LinkedHashMap<>();
    files.forEach((name, digest) ->
        digests.put(
            ManifestFiles.requireName(PathUtils.getParent(path), name),
            FileDigest.ofSha256(digest.text())));
    return Optional.of(Manifest.of(Manifest.Kind.CHECKSUM_LIST, path, digests));
  }

  /** Windows PowerShell redirects output as UTF-16, with a byte-order mark. */
  private static String decodeText(byte[] content) throws IOException {
    try (BOMInputStream in =
        BOMInputStream.builder()
            .setByteArray(content)
            .setByteOrderMarks(ByteOrderMark.UTF_8, ByteOrderMark.UTF_16LE, ByteOrderMark.UTF_16BE)
            .get()) {
      Charset charset =
          in.hasBOM() ? Charset.forName(in.getBOMCharsetName()) : StandardCharsets.UTF_8;
      return new String(in.readAllBytes(), charset);
    }
  }

  private static Manifest parseLines(String path, String text, Predicate<String> fileExists) {
    List<Entry> entries = new ArrayList<>();
    List<String> problems = new ArrayList<>();
    List<String> lines = text.lines().map(String::strip).toList();
    boolean isClearSigned = text.startsWith("-----BEGIN PGP SIGNED MESSAGE-----");
    for (int index = 0; index < lines.size(); index++) {
      String line = lines.get(index);
      Optional<Entry> entry = parseLine(line, path);
      entry.ifPresent(entries::add);
      if (entry.isEmpty() && !line.isEmpty() && !line.startsWith("#") && !isClearSigned) {
        problems.add("line " + (index + 1) + " is not a SHA-256 digest and a file name");
      }
    }
    if (entries.isEmpty()) {
      throw new InvalidDataException("it is empty, truncated or not the output of sha256sum");
    }
    String directory = PathUtils.getParent(path);
    String prefix = findDirectoryPrefix(entries, directory);
    // A subdirectory may have the same name as its parent.
    int prefixLength =
        prefix.isEmpty()
                || ManifestFiles.resolveName(directory, entries.get(0).name)
                    .filter(fileExists)
                    .isPresent()
            ? 0
            : prefix.length();
    Map<String, FileDigest> digests = new LinkedHashMap<>();
    for (Entry entry : entries) {
      Optional<String> file =
          ManifestFiles.resolveName(directory, entry.name.substring(prefixLength));
      if (file.isEmpty()) {
        problems.add(Formatting.format("'%.200s' is not below the list's directory", entry.name));
      } else if (!file.get().equals(path) // The command "sha256sum * > FILE" may list FILE itself.
          && !digests.computeIfAbsent(file.get(), key -> entry.digest).equals(entry.digest)) {
        throw new InvalidDataException("it lists '%.200s' with two digests", entry.name);
      }
    }
    FileReadException failure =
        problems.isEmpty()
            ? null
            : new FileReadException(
                path,
                problems.get(0)
                    + (problems.size() > 1 ? ", and " + (problems.size() - 1) + " more" : ""),
                FailureKind.UNSUPPORTED);
    return new Manifest(Manifest.Kind.CHECKSUM_LIST, path, digests, Set.of(), null, failure);
  }

  private static Optional<Entry> parseLine(String line, String listPath) {
    // A leading backslash marks a name that contains escape sequences.
    boolean isEscaped = line.startsWith("\\");
    Matcher fields = GNU_LINE.matcher(line.substring(isEscaped ? 1 : 0));
    if (!fields.matches() && !fields.usePattern(BSD_LINE).matches()) {
      return Optional.empty();
    }
    String name = fields.group("name");
    if (name == null || name.equals("-")) {
      // Without a name, the digest in FILE.sha256 is that of FILE.
      if (!listPath.endsWith(EXTENSION)) {
        return Optional.empty();
      }
      name = PathUtils.getStem(listPath);
    } else if (isEscaped) {
      name =
          ESCAPE_SEQUENCE
              .matcher(name)
              .replaceAll(match -> Matcher.quoteReplacement(match.group().translateEscapes()));
    } else {
      name = name.replace('\\', '/');
    }
    return Optional.of(new Entry(name, FileDigest.ofSha256(fields.group("digest"))));
  }

  /**
   * Returns the prefix of all names that denotes {@code directory} itself, as the command {@code
   * sha256sum model/* > model/SHA256SUMS} leaves it, or else "".
   */
  private static String findDirectoryPrefix(List<Entry> entries, String directory) {
    String common =
        StringUtils.getCommonPrefix(entries.stream().map(Entry::name).toArray(String[]::new));
    String prefix = common.substring(0, common.lastIndexOf('/') + 1);
    return prefix.startsWith("/")
            || ("/" + prefix).endsWith("/" + PathUtils.getFileName(directory) + "/")
        ? prefix
        : "";
  }
}
