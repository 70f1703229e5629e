package io.tensorckpt.io;

import java.io.FileNotFoundException;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * A parsed {@code hf://[TYPE/]ORG/NAME[@REVISION][/PATH]}.
 *
 * @param type the plural that the API uses, such as {@code models}
 * @param path relative to the repository; "" for its root
 */
record HubLocation(String type, String repository, String revision, String path) {
  private static final String MODELS = "models";
  private static final Pattern PATTERN =
      Pattern.compile(
          "(?s)hf://(?:(models|datasets|spaces|kernels)/)?+(?!buckets/)(\\w[\\w.-]*/\\w[\\w.-]*)"
              + "(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/+(.*?))?/*");

  static boolean isValid(String path) {
    return PATTERN.matcher(path).matches();
  }

  static HubLocation parse(String path) throws FileNotFoundException {
    Matcher parts = PATTERN.matcher(path);
    if (!parts.matches()) {
      throw new FileNotFoundException(
          "a path on the Hub is hf://[datasets/|spaces/]ORG/NAME[@REVISION][/PATH]");
    }
    // URLDecoder would turn a plus sign into a space.
    String revision = Objects.requireNonNullElse(parts.group(3), "main").replace("+", "%2B");
    return new HubLocation(
        Objects.requireNonNullElse(parts.group(1), MODELS),
        parts.group(2),
        URLDecoder.decode(revision, StandardCharsets.UTF_8),
        Objects.requireNonNullElse(parts.group(4), ""));
  }

  static String encodePathSegment(String segment) {
    return URLEncoder.encode(segment, StandardCharsets.UTF_8).replace("+", "%20");
  }

  HubLocation withRevision(String other) {
    return new HubLocation(type, repository, other, path);
  }

  /** Returns the qualified path of the repository's root. */
  String getRoot() {
    return HubFileSystemClient.SCHEME + getPrefixedRepository() + "@" + revision;
  }

  /** Returns the URL path of the API's {@code operation} on this revision. */
  String getApiPath(String operation) {
    return String.join("/", "/api", type, repository, operation, encodePathSegment(revision));
  }

  String getDownloadPath() {
    return Stream.of(path.split("/", -1))
        .map(HubLocation::encodePathSegment)
        .collect(
            Collectors.joining(
                "/", "/" + getPrefixedRepository() + "/resolve/" + revision + "/", ""));
  }

  /** Returns the name of the repository's directory in the cache. */
  String getCacheName() {
    return type + "--" + repository.replace("/", "--");
  }

  private String getPrefixedRepository() {
    return type.equals(MODELS) ? repository : type + "/" + repository;
  }
}
