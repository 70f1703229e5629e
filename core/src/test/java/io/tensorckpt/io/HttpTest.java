package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.hadoop.conf.Configuration;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Runs against a mock server on the loopback address. */
class HttpTest {
  @TempDir Path directory;
  private final Queue<String> faults = new ConcurrentLinkedQueue<>();
  private final List<HttpExchange> requests = new CopyOnWriteArrayList<>();
  private final Map<String, byte[]> contentsByQuery = new ConcurrentHashMap<>();
  private HttpServer server;
  private String origin;

  @BeforeEach
  void startServer() throws IOException {
    for (int value : List.of(1, 2)) {
      Path file = new SafetensorsBuilder().withTensor("w", value, 0).save(directory.resolve("m"));
      contentsByQuery.put("Signature=secret" + value, Files.readAllBytes(file));
    }
    server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.createContext("/", this::handleRequest);
    server.start();
    origin = "http://127.0.0.1:" + server.getAddress().getPort();
  }

  @AfterEach
  void stopServer() {
    server.stop(0);
  }

  private void handleRequest(HttpExchange exchange) throws IOException {
    requests.add(exchange);
    String fault = Objects.requireNonNullElse(faults.poll(), "");
    byte[] content = contentsByQuery.get(String.valueOf(exchange.getRequestURI().getQuery()));
    if (content == null || fault.startsWith("http")) {
      exchange.getResponseHeaders().add("Location", fault);
      exchange.sendResponseHeaders(content == null ? 403 : 302, -1);
      exchange.close();
      return;
    }
    String[] bounds = exchange.getRequestHeaders().getFirst("Range").split("[=-]", -1);
    boolean ignoresRange = fault.equals("ignoreRange");
    int start = ignoresRange ? 0 : Integer.parseInt(bounds[1]);
    int end = ignoresRange ? content.length : Integer.parseInt(bounds[2]) + 1;
    exchange.getResponseHeaders().add("ETag", fault.equals("replace") ? "2" : "1");
    exchange
        .getResponseHeaders()
        .add("Content-Range", "bytes " + start + "-" + (end - 1) + "/" + content.length);
    exchange.sendResponseHeaders(ignoresRange ? 200 : 206, end - start);
    exchange.getResponseBody().write(content, start, fault.equals("stall") ? 1 : end - start);
    exchange.getResponseBody().flush();
    if (!fault.equals("stall")) {
      exchange.close();
    }
  }

  private List<String> readRows(String path, List<String> columns, String... options) {
    Configuration configuration = new Configuration(false);
    configuration.set("fs.http.timeout", faults.contains("stall") ? "1" : "30");
    List<ViewRow> rows = new ArrayList<>();
    new Engine(
            new ThreadExecutor(new FileAccess(configuration), 2, ProgressListener.NONE),
            Defaults.WITHOUT_SPARK)
        .query(List.of(path), Rows.parseOptions(options), columns::contains)
        .forEach(rows::add);
    return Rows.formatRows(rows, columns.toArray(String[]::new));
  }

  private List<String> readStats(String url) {
    return readRows(url, List.of("checkpoint", "max"), "view=stats");
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "stall", "ignoreRange"})
  void readsPresignedUrlAndOmitsItsQuery(String fault) {
    faults.addAll(List.of("", fault));
    assertThat(readStats(origin + "/model.safetensors?Signature=secret2"))
        .containsExactly(origin + "/model.safetensors 2.0");
    assertThat(faults).isEmpty();
  }

  @Test
  void redactsTokenAsUserNameAndQueryWithApostrophes() {
    assertThat(Urls.redactPath("https://secret@host/m?a=secret")).isEqualTo("https://host/m");
    assertThat(Urls.redactPath("https://2@host/m")).isEqualTo("https://2@host/m");
    assertThat(Urls.redactText("option 'https://host/m?name=UTF-8''m&Signature=secret' is unknown"))
        .isEqualTo("option 'https://host/m' is unknown");
  }

  @Test
  void urlsThatDifferInTheirQueryAreDifferentFiles() {
    String url = origin + "/model.safetensors?Signature=secret";
    assertThat(readRows(url + 1, List.of("status"), "view=diff", "base=" + url + 2))
        .containsExactly("changed");
    assertThatThrownBy(() ->
            readRows(
                url + 1, List.of("status"), "view=diff", "base=" + origin + "/model.safetensors"))
        .hasMessageContaining("HTTP 403");
  }

  @Test
  void rejectsFileThatIsReplacedWhileRead() {
    faults.addAll(List.of("", "replace"));
    assertThatThrownBy(() -> readStats(origin + "/model.safetensors?Signature=secret1"))
        .hasMessageContaining("was changed");
  }

  @ParameterizedTest
  @CsvSource({
    "/m?Signature=secret1, http://127.0.0.1:1/%zz?Signature=secret3, invalid URL",
    "/m?Signature=secret1, httpx://127.0.0.1:1/m?Signature=secret3, invalid URL",
    "/m?Signature=secret3, '', signature has expired",
    "/%zz?Signature=secret1, '', the URL is invalid"
  })
  void stackTraceOmitsQuery(String path, String redirect, String expectedMessage) {
    faults.add(redirect);
    StringWriter trace = new StringWriter();
    catchThrowable(() -> readStats(origin + path)).printStackTrace(new PrintWriter(trace));
    assertThat(trace.toString()).contains(expectedMessage).doesNotContain("secret");
  }

  @Test
  void sendsRequestThroughProxyWithItsCredentials() throws IOException {
    Map<String, String> variables = Map.of("HTTP_PROXY", origin.replace("//", "//user:p%40ss@"));
    HttpFileSystemClient client =
        new HttpFileSystemClient(new Configuration(false), new HttpEnvironment(variables::get));
    // The proxy is the mock server, which also serves the target.
    String url = origin + "/m?Signature=secret1";
    assertThat(client.findFile(client.qualify(url))).isPresent();
    assertThat(requests.get(0).getRequestURI()).hasToString(url);
    assertThat(requests.get(0).getRequestHeaders().getFirst("Proxy-Authorization"))
        .isEqualTo("Basic dXNlcjpwQHNz");
  }

  @ParameterizedTest
  @CsvSource({
    "'', true",
    "*, false",
    "'a.test, .b.test', false",
    "b.test, false",
    "ub.b.test, true",
    "hub.b.test:443, false",
    "hub.b.test:80, true"
  })
  void noProxyExcludesHostsBySuffix(String noProxy, boolean expectsProxy) {
    Map<String, String> variables = Map.of("all_proxy", "127.0.0.1:3128", "NO_PROXY", noProxy);
    assertThat(new HttpEnvironment(variables::get).findProxy(URI.create("https://hub.b.test/m")))
        .isEqualTo(Optional.of(URI.create("http://127.0.0.1:3128")).filter(it -> expectsProxy));
  }
}
