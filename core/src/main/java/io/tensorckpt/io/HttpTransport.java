package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpHeaders;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.AccessDeniedException;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Sends GET requests for {@code http(s)://} and {@code hf://}, with redirects, timeouts and
 * retries. No exception holds a URL's query, not even in its cause. Thread-safe.
 */
final class HttpTransport {
  static final int OK = 200;
  static final int PARTIAL_CONTENT = 206;
  static final int RANGE_NOT_SATISFIABLE = 416;

  private static final int MAX_ATTEMPTS = 6;
  private static final int MAX_REDIRECTS = 20;
  private static final long MAX_WAIT_SECONDS = 300;

  /** A longer timeout could overflow the JDK's deadlines. */
  private static final long MAX_TIMEOUT_SECONDS = 86_400;

  private static final Pattern RESET_SECONDS = Pattern.compile("\\bt=(\\d{1,9})");

  /**
   * @param authorization the header's value, sent only to {@code origin}; "" for none
   */
  record Credentials(String origin, String authorization) {}

  /**
   * @param range the value of the Range header, or null
   * @param timeout the longest wait for the headers, and then for each part of the body
   */
  record Request(URI uri, @Nullable String range, Credentials credentials, Duration timeout) {}

  interface ResponseReader<T> {
    /** Reads a successful response. An {@link IOException} causes a retry. */
    T read(HttpResponse<InputStream> response) throws IOException;
  }

  /** A failure that a retry would repeat. */
  static final class PermanentException extends IOException {
    private static final long serialVersionUID = 1;

    PermanentException(String message) {
      super(message);
    }
  }

  private final HttpEnvironment environment;
  private final String accessDeniedHint;

  /** The final URL of each redirected file, which saves a request and the Hub's rate limit. */
  private final Map<URI, URI> redirects = new ConcurrentHashMap<>();

  HttpTransport(HttpEnvironment environment, String accessDeniedHint) {
    this.environment = environment;
    this.accessDeniedHint = accessDeniedHint;
  }

  /** Parses a timeout in seconds. {@code name} is that of the setting, for the error message. */
  static Duration parseTimeout(String name, String seconds) {
    if (!seconds.strip().matches("0*[1-9]\\d*")) {
      throw InvalidDataException.invalidArgument(
          "%s must be a positive number of seconds, but is '%s'", name, seconds);
    }
    return Duration.ofSeconds((long) Math.min(Double.parseDouble(seconds), MAX_TIMEOUT_SECONDS));
  }

  void clearRedirects() {
    redirects.clear();
  }

  /**
   * Reads {@code range} of the file at {@code uri} into the start of {@code destination}.
   *
   * @param validator throws if the response's headers show that the file has changed
   */
  void fetchRange(
      URI uri,
      FileRange range,
      byte[] destination,
      Credentials credentials,
      Duration timeout,
      Consumer<HttpResponse<?>> validator)
      throws IOException {
    String header = "bytes=" + range.offset() + "-" + (range.end() - 1);
    ResponseReader<byte[]> reader =
        response -> {
          validator.accept(response);
          if (!response.uri().equals(uri)) {
            redirects.put(uri, response.uri());
          }
          readRange(response, range, destination);
          return destination;
        };
    URI target = redirects.get(uri);
    if (target != null) {
      try {
        send(new Request(target, header, credentials, timeout), reader);
        return;
      } catch (AccessDeniedException | FileNotFoundException | PermanentException expired) {
        redirects.remove(uri);
      }
    }
    send(new Request(uri, header, credentials, timeout), reader);
  }

  /** Sends a request, and retries after a connection failure, stall, server error or rate limit. */
  <T> T send(Request request, ResponseReader<T> reader) throws IOException {
    for (int attempt = 1; ; attempt++) {
      long waitMillis = 125L << attempt;
      try {
        HttpResponse<InputStream> response = sendFollowingRedirects(request);
        try {
          int status = response.statusCode();
          if (status == OK
              || (request.range != null
                  && (status == PARTIAL_CONTENT || status == RANGE_NOT_SATISFIABLE))) {
            return reader.read(response);
          }
          waitMillis =
              Math.max(waitMillis, 1000 * parseRetryDelaySeconds(response.headers(), status));
          throw createStatusException(status);
        } finally {
          response.body().close();
        }
      } catch (FileNotFoundException
          | AccessDeniedException
          | InterruptedIOException
          | PermanentException e) {
        throw e;
      } catch (IOException e) {
        if (attempt == MAX_ATTEMPTS) {
          String problem = Objects.requireNonNullElse(e.getMessage(), "the connection failed");
          throw new IOException(
              "cannot read from " + request.uri.getHost() + ": " + problem.replaceAll("\\?.*", ""));
        }
      }
      try {
        Thread.sleep(waitMillis);
      } catch (InterruptedException e) {
        throw restoreInterrupt();
      }
    }
  }

  private IOException createStatusException(int status) {
    String message = "the server returned HTTP " + status;
    return switch (status) {
      case 401, 403 -> new AccessDeniedException(null, null, message + ": " + accessDeniedHint);
      case 404, 410 -> new FileNotFoundException(message);
      case 407 ->
          new PermanentException(
              "the proxy returned HTTP 407. Put USER:PASSWORD@ in its URL; for HTTPS, Java also needs"
                  + " -Djdk.http.auth.tunneling.disabledSchemes=");
      case 408, 429 -> new IOException(message);
      default -> status >= 500 ? new IOException(message) : new PermanentException(message);
    };
  }

  private HttpResponse<InputStream> sendFollowingRedirects(Request request) throws IOException {
    URI uri = request.uri;
    for (int redirectCount = 0; redirectCount <= MAX_REDIRECTS; redirectCount++) {
      HttpResponse<InputStream> response = sendOnce(uri, request);
      Optional<String> location = response.headers().firstValue("Location");
      if (response.statusCode() / 100 != 3 || location.isEmpty()) {
        return response;
      }
      response.body().close();
      uri =
          Urls.parse(uri, location.get())
              .orElseThrow(() -> new PermanentException("the server redirected to an invalid URL"));
    }
    throw new PermanentException("too many redirects: the limit is " + MAX_REDIRECTS);
  }

  private HttpResponse<InputStream> sendOnce(URI uri, Request request) throws IOException {
    HttpRequest.Builder builder =
        HttpRequest.newBuilder(uri)
            .timeout(request.timeout)
            .header("User-Agent", "tensorckpt")
            .header("Accept-Encoding", "identity");
    Credentials credentials = request.credentials;
    if (!credentials.authorization.isEmpty() && credentials.origin.equals(Urls.getOrigin(uri))) {
      builder.header("Authorization", credentials.authorization);
    }
    if (request.range != null) {
      builder.header("Range", request.range);
    }
    URI proxy = environment.findProxy(uri).orElse(null);
    if (proxy != null && proxy.getUserInfo() != null) {
      builder.header("Proxy-Authorization", Urls.getBasicCredentials(proxy));
    }
    HttpClient client = environment.getClient(proxy);
    try {
      return client.send(builder.build(), info -> new TimedBodyStream(request.timeout));
    } catch (InterruptedException e) {
      throw restoreInterrupt();
    } catch (IllegalArgumentException malformedResponse) {
      throw new IOException("the response has an invalid header");
    }
  }

  private static void readRange(
      HttpResponse<InputStream> response, FileRange range, byte[] destination) throws IOException {
    String expected =
        "bytes " + range.offset() + "-" + (range.end() - 1) + "/" + range.file().length();
    String actual = response.headers().firstValue("Content-Range").orElse("");
    InputStream body = response.body();
    if (response.statusCode() == OK) {
      // The server ignored the Range header, as some mirrors do.
      body.skipNBytes(range.offset());
    } else if (!actual.equals(expected)) {
      throw new IOException(
          "expected Content-Range '%s', got '%.100s'".formatted(expected, actual));
    }
    int length = Math.toIntExact(range.length());
    // Reading to the end of the body returns the connection to the pool.
    if (body.readNBytes(destination, 0, length) < length
        || (response.statusCode() != OK && body.read() >= 0)) {
      throw new IOException("the response body does not have the expected " + length + " bytes");
    }
  }

  /** Reads the delay from {@code Retry-After}, or from the Hub's {@code RateLimit} header. */
  private static long parseRetryDelaySeconds(HttpHeaders headers, int status) {
    Matcher reset =
        RESET_SECONDS.matcher(
            headers
                .firstValue("RateLimit")
                .filter(value -> status == 429)
                .orElse("t=" + headers.firstValue("Retry-After").orElse("")));
    return reset.find() ? Math.min(MAX_WAIT_SECONDS, Long.parseLong(reset.group(1))) : 0;
  }

  static InterruptedIOException restoreInterrupt() {
    Thread.currentThread().interrupt();
    return new InterruptedIOException("cancelled");
  }
}
