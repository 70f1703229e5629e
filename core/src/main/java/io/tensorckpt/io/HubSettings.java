package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;

/** Resolves the Hub's settings from Hadoop options, or else as {@code huggingface_hub} does. */
final class HubSettings {
  private static final String ENDPOINT_KEY = "fs.hf.endpoint";
  private static final String TOKEN_KEY = "fs.hf.token";
  private static final String DOWNLOAD_TIMEOUT_KEY = "fs.hf.timeout";
  private static final Pattern VARIABLE = Pattern.compile("\\$(?:(\\w+)|\\{(\\w+)})");

  private final Configuration configuration;
  private final HttpEnvironment environment;

  /** Stores what tasks need in {@code configuration}, which is sent to executors. */
  HubSettings(Configuration configuration, HttpEnvironment environment) {
    this.configuration = configuration;
    this.environment = environment;
    configuration.setIfUnset(
        ENDPOINT_KEY, environment.findVariable("HF_ENDPOINT").orElse("https://huggingface.co"));
    configuration.setIfUnset(
        DOWNLOAD_TIMEOUT_KEY, getTimeoutSeconds("HF_HUB_DOWNLOAD_TIMEOUT", 10));
    if (configuration.getRaw(TOKEN_KEY) == null) {
      configuration.set(TOKEN_KEY, isEnabled("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : readToken());
    }
  }

  /** Returns the URL of {@code path}, which starts with a slash and is already escaped. */
  URI resolveUrl(String path) {
    return Urls.parse(null, configuration.getTrimmed(ENDPOINT_KEY).replaceFirst("/+$", "") + path)
        .orElseThrow(() ->
            InvalidDataException.invalidArgument(
                "%s or HF_ENDPOINT must be an http:// or https:// URL", ENDPOINT_KEY));
  }

  HttpTransport.Credentials getCredentials() {
    String token = configuration.getRaw(TOKEN_KEY).strip();
    if (!token.matches("[!-~]*")) {
      throw new IllegalArgumentException(
          "the token for the Hugging Face Hub must consist of printable ASCII characters");
    }
    return new HttpTransport.Credentials(
        Urls.getOrigin(resolveUrl("/")), token.isEmpty() ? "" : "Bearer " + token);
  }

  Duration getDownloadTimeout() {
    return HttpTransport.parseTimeout(
        DOWNLOAD_TIMEOUT_KEY, configuration.get(DOWNLOAD_TIMEOUT_KEY));
  }

  /** The default is longer than the library's, because it also covers a large recursive listing. */
  Duration getMetadataTimeout() {
    String name = "HF_HUB_ETAG_TIMEOUT";
    return HttpTransport.parseTimeout(name, getTimeoutSeconds(name, 30));
  }

  private String getTimeoutSeconds(String variable, int defaultSeconds) {
    String seconds =
        environment
            .findVariable(variable)
            .filter(value -> !value.equals("0"))
            .orElse(Integer.toString(defaultSeconds));
    return Long.toString(HttpTransport.parseTimeout(variable, seconds).toSeconds());
  }

  boolean isOffline() {
    return configuration.getBoolean(
        "fs.hf.offline", isEnabled("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
  }

  /** Returns the directory that holds the cache of each repository. */
  Path getCacheDirectory() {
    return Path.of(
        configuration.get(
            "fs.hf.cache",
            findPath("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE").orElse(getHomeDirectory() + "/hub")));
  }

  private String readToken() {
    Path tokenFile = Path.of(findPath("HF_TOKEN_PATH").orElse(getHomeDirectory() + "/token"));
    Optional<String> profile = environment.findVariable("HF_PROFILE");
    if (profile.isEmpty()) {
      return environment
          .findVariable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
          .orElseGet(() -> readIfPresent(tokenFile));
    }
    // A profile excludes the other sources. Its token is in a section of an INI file.
    return readIfPresent(tokenFile.resolveSibling("stored_tokens"))
        .lines()
        .dropWhile(line -> !line.strip().equals("[oauth-" + profile.get() + "]"))
        .skip(1)
        .takeWhile(line -> !line.startsWith("["))
        .map(line -> line.split("=", 2))
        .filter(field -> field.length == 2 && field[0].strip().equals("hf_token"))
        .map(field -> field[1].strip())
        .findFirst()
        .orElse("");
  }

  private static String readIfPresent(Path file) {
    try {
      return Files.isReadable(file) ? Files.readString(file) : "";
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private String getHomeDirectory() {
    return findPath("HF_HOME")
        .orElse(
            findPath("XDG_CACHE_HOME").orElse(LocalPaths.getHomeDirectory() + "/.cache")
                + "/huggingface");
  }

  private boolean isEnabled(String... variables) {
    return environment.findVariable(variables).orElse("").matches("(?i)1|on|yes|true");
  }

  /** Returns a variable's value, with {@code ~} and other variables expanded. */
  private Optional<String> findPath(String... variables) {
    return environment
        .findVariable(variables)
        .map(path ->
            path.replaceFirst("^~(?=/|$)", Matcher.quoteReplacement(LocalPaths.getHomeDirectory())))
        .map(path ->
            VARIABLE
                .matcher(path)
                .replaceAll(match -> {
                  String name = Objects.requireNonNullElse(match.group(1), match.group(2));
                  return Matcher.quoteReplacement(
                      environment.findVariable(name).orElse(match.group()));
                }));
  }
}
