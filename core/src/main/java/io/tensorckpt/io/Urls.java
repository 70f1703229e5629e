package io.tensorckpt.io;

import java.net.URI;
import java.net.URISyntaxException;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** String operations on HTTP URLs, whose query and user information may be credentials. */
public final class Urls {
  private static final Pattern SCHEME = Pattern.compile("(?i)https?://");
  private static final Pattern QUERY =
      Pattern.compile("(?i)(https?://[^\\s?]{0,8192}+)\\?(?:[^\\s\"]{0,8192}=)?[^\\s'\"]*");

  /** A user name may be a token. A number is the prefix that makes a qualified path unique. */
  private static final Pattern USER_INFO = Pattern.compile("(?i)(https?://)(?!\\d{1,9}@)[^\\s/]*@");

  private Urls() {}

  public static boolean isUrl(String path) {
    return SCHEME.matcher(path).lookingAt();
  }

  /** Returns a URL without its query and user information. Any other path is unchanged. */
  public static String redactPath(String path) {
    return isUrl(path) ? redactText(path.split("\\?", 2)[0]) : path;
  }

  public static List<String> redactPaths(List<String> paths) {
    return paths.stream().map(Urls::redactPath).toList();
  }

  /** Returns {@code text} without the query and user information of each URL in it. */
  public static String redactText(String text) {
    return USER_INFO.matcher(QUERY.matcher(text).replaceAll("$1")).replaceAll("$1");
  }

  /**
   * Parses {@code reference}, relative to {@code base} if that is given. Characters that browsers
   * tolerate are escaped. Returns empty unless the result is an HTTP URL with a host.
   */
  static Optional<URI> parse(@Nullable URI base, String reference) {
    StringBuilder escaped = new StringBuilder();
    for (byte code : reference.strip().getBytes(StandardCharsets.UTF_8)) {
      boolean isAllowed = code > ' ' && code < 0x7F && "\"<>\\^`{|}".indexOf(code) < 0;
      escaped.append(isAllowed ? Character.toString(code) : "%%%02X".formatted(code));
    }
    try {
      URI uri = new URI(escaped.toString());
      return Optional.of(base == null ? uri : base.resolve(uri))
          .filter(it -> isUrl(it.toString()) && it.getHost() != null && it.getPort() <= 0xFFFF);
    } catch (URISyntaxException messageHasQuery) {
      return Optional.empty();
    }
  }

  /** Returns the scheme, host and explicit port. */
  static String getOrigin(URI uri) {
    String origin =
        uri.getScheme() + "://" + uri.getHost() + (uri.getPort() < 0 ? "" : ":" + uri.getPort());
    return origin.toLowerCase(Locale.ROOT);
  }

  /**
   * Returns the Basic credentials for the user information in {@code uri}, or "" if it has none.
   */
  static String getBasicCredentials(URI uri) {
    String userInfo = uri.getUserInfo();
    return userInfo == null
        ? ""
        : "Basic " + Base64.getEncoder().encodeToString(userInfo.getBytes(StandardCharsets.UTF_8));
  }
}
