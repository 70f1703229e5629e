package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.streaming.DirectoryPoller;
import io.tensorckpt.streaming.StreamOffset;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.conf.Configuration;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Runs against a mock Hub and a mock file host on the loopback address. */
class HubTest {
  private static final String COMMIT = "0123456789".repeat(4);

  @TempDir Path directory;
  private final List<String> hubTokens = new CopyOnWriteArrayList<>();
  private final List<String> hostTokens = new CopyOnWriteArrayList<>();
  private final Queue<Integer> faults = new ConcurrentLinkedQueue<>();
  private final AtomicLong bytesSent = new AtomicLong();
  private HttpServer hub;
  private HttpServer host;
  private byte[] model;
  private volatile String publishedDigest = "";

  /** The number of commits in org/run. Commit n adds the step n. */
  private final AtomicInteger commitCount = new AtomicInteger(1);

  @BeforeEach
  void start() throws IOException {
    model =
        Files.readAllBytes(
            new SafetensorsBuilder()
                .withTensor("w", DType.FLOAT32, Shape.of(1000, 1000), 3, 4)
                .save(directory.resolve("model.safetensors")));
    hub = startServer(this::handleHubRequest);
    host = startServer(this::sendRange);
  }

  @AfterEach
  void stop() {
    hub.stop(0);
    host.stop(0);
  }

  private static HttpServer startServer(HttpHandler handler) throws IOException {
    HttpServer server =
        HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.createContext("/", handler);
    server.start();
    return server;
  }

  private static String getUrl(HttpServer server) {
    return "http://127.0.0.1:" + server.getAddress().getPort();
  }

  private static void sendResponse(HttpExchange exchange, int status, String body)
      throws IOException {
    exchange.sendResponseHeaders(status, 0);
    exchange.getResponseBody().write(body.getBytes(StandardCharsets.UTF_8));
    exchange.close();
  }

  private void handleHubRequest(HttpExchange exchange) throws IOException {
    hubTokens.add(String.valueOf(exchange.getRequestHeaders().getFirst("Authorization")));
    String request = exchange.getRequestURI().toString();
    if (request.equals("/api/models/org/m/revision/main")) {
      sendResponse(exchange, 200, "{\"sha\": \"" + COMMIT + "\"}");
    } else if (request.equals("/api/models/org/run/revision/main")) {
      sendResponse(exchange, 200, "{\"sha\": \"" + commitCount.toString().repeat(40) + "\"}");
    } else if (request.startsWith("/api/models/org/run/tree/")) {
      sendResponse(
          exchange,
          200,
          IntStream.rangeClosed(1, request.charAt("/api/models/org/run/tree/".length()) - '0')
              .mapToObj(step ->
                  "{\"type\": \"file\", \"oid\": \"b\", \"size\": %s, \"path\": \"step-%s/model.safetensors\"}"
                      .formatted(model.length, step))
              .toList()
              .toString());
    } else if (request.startsWith("/api/models/org/lfs/tree/")) {
      sendResponse(
          exchange,
          200,
          """
          [{"type": "file", "lfs": {"oid": "%s", "size": 1}, "oid": "%s", "size": %s, "path": "model.safetensors"}]
          """
              .formatted(publishedDigest, COMMIT, model.length));
    } else if (request.equals("/page2")) {
      sendResponse(
          exchange,
          200,
          "[{\"type\": \"file\", \"path\": \"model.safetensors\", \"size\": "
              + model.length
              + "}]");
    } else if (request.startsWith("/api/models/org/m/tree/" + COMMIT)) {
      exchange.getResponseHeaders().add("Link", "<" + getUrl(hub) + "/page2>; rel=\"next\"");
      sendResponse(exchange, 200, "[{\"type\": \"directory\", \"path\": \"empty\"}]");
    } else if (request.equals("/org/m/resolve/" + COMMIT + "/model.safetensors")
        || request.matches("/org/(run|lfs)/resolve/.*")) {
      exchange.getResponseHeaders().add("Location", getUrl(host) + "/blob");
      sendResponse(exchange, 302, "");
    } else {
      sendResponse(exchange, request.contains("gated") ? 401 : 404, "");
    }
  }

  private void sendRange(HttpExchange exchange) throws IOException {
    hostTokens.add(String.valueOf(exchange.getRequestHeaders().getFirst("Authorization")));
    int status = Objects.requireNonNullElse(faults.poll(), 206);
    String[] bounds =
        exchange.getRequestHeaders().getFirst("Range").substring("bytes=".length()).split("-", -1);
    int from = Integer.parseInt(bounds[0]);
    int length = Integer.parseInt(bounds[1]) + 1 - from;
    exchange
        .getResponseHeaders()
        .add("Content-Range", "bytes " + bounds[0] + "-" + bounds[1] + "/" + model.length);
    // Status 0 selects a truncated body.
    exchange.sendResponseHeaders(status == 0 ? 206 : status, 0);
    exchange.getResponseBody().write(model, from, status == 206 ? length : 1);
    bytesSent.addAndGet(length);
    exchange.close();
  }

  private Engine createEngine() {
    Configuration configuration = new Configuration(false);
    Map.of(
            "endpoint",
            getUrl(hub),
            "token",
            "secret",
            "offline",
            "false",
            "cache",
            directory.toString())
        .forEach((key, value) -> configuration.set("fs.hf." + key, value));
    return new Engine(
        new ThreadExecutor(new FileAccess(configuration), 2, ProgressListener.NONE),
        Defaults.WITHOUT_SPARK);
  }

  private List<ViewRow> readRows(String path, String view) {
    List<ViewRow> rows = new ArrayList<>();
    createEngine()
        .query(List.of(path), Map.of("view", view), column -> !column.equals("data"))
        .forEach(rows::add);
    return rows;
  }

  @Test
  void listingPinsCommitAndFetchesOnlyHeader() {
    assertThat(Rows.formatRows(readRows("hf://org/m", "tensors"), "name", "checkpoint"))
        .containsExactly("w hf://org/m@" + COMMIT + "/model.safetensors");
    assertThat(bytesSent.get()).isLessThan(1_000_000);
  }

  @Test
  void streamEmitsOnlyTheNewFilesOfEachCommit() {
    DirectoryPoller poller =
        createEngine()
            .createPoller(
                List.of("hf://org/run"), Map.of("view", "findings", "consecutive", "true"));
    StreamOffset offset = StreamOffset.START;
    for (int step = 1; step <= 3; step++) {
      commitCount.set(step);
      String root = "hf://org/run@" + commitCount.toString().repeat(40);
      DirectoryPoller.Batch batch = poller.poll(offset);
      assertThat(batch.checkpoints())
          .containsExactly(root + "/step-" + step + "/model.safetensors");
      assertThat(batch.warnings()).isEmpty();
      offset = batch.end();
      assertThat(offset.runSummaries()).allMatch(it -> it.checkpoint().startsWith(root));
      assertThat(poller.poll(offset).end()).isEqualTo(offset);
    }
  }

  @Test
  void auditVerifiesLfsDigestInOneDownload() {
    String path = "hf://org/lfs@" + COMMIT;
    publishedDigest = DigestUtils.sha256Hex(model);
    assertThat(readRows(path, "summary").get(0).getString("message"))
        .contains("Verified 1 file against the Hub's listing");
    // Planning also probes the zeros at the end of this model.
    assertThat(bytesSent.get()).isBetween((long) model.length, model.length * 102L / 100);
    publishedDigest = "0".repeat(64);
    assertThat(readRows(path, "findings"))
        .anyMatch(row -> row.getString("kind").equals("digest_mismatch"));
  }

  @Test
  void sendsTokenOnlyToHub() {
    readRows("hf://org/m", "stats");
    assertThat(hubTokens).containsOnly("Bearer secret");
    assertThat(hostTokens).containsOnly("null");
  }

  @Test
  void retriesTransientFailures() {
    faults.addAll(List.of(503, 0, 429));
    assertThat(Rows.formatRows(readRows("hf://org/m", "stats"), "l2_norm"))
        .singleElement()
        .asString()
        .matches("5\\.0.*|4\\.99999.*");
    assertThat(faults).isEmpty();
  }

  @Test
  void errorsSuggestRemedy() {
    assertThatThrownBy(() -> readRows("hf://org/gated", "tensors"))
        .hasMessageContaining("HF_TOKEN")
        .hasMessageNotContaining("secret");
    assertThatThrownBy(() -> readRows("hf://org/m/absent.bin", "tensors"))
        .hasMessageContaining("does not exist");
    assertThatThrownBy(() -> readRows("org/m", "tensors")).hasMessageContaining("hf://org/m");
  }
}
