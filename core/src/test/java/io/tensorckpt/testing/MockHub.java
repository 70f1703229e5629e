package io.tensorckpt.testing;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.option.Defaults;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.conf.Configuration;

/**
 * Serves one repository on the loopback address, and counts the bytes of its files that it sends.
 */
public final class MockHub implements AutoCloseable {
  private static final String COMMIT = "0123456789".repeat(4);
  public static final String PATH = "hf://org/model@" + COMMIT;

  private final Map<String, byte[]> contentsByName;
  private final String listing;
  private final HttpServer server;
  private final AtomicLong bytesSent = new AtomicLong();

  /** Lists the digests that the contents have now, even if the caller modifies them later. */
  public MockHub(Map<String, byte[]> contentsByName) throws IOException {
    this.contentsByName = contentsByName;
    listing =
        contentsByName.entrySet().stream()
            .map(file ->
                "{\"type\": \"file\", \"lfs\": {\"oid\": \"%s\"}, \"oid\": \"%s\", \"size\": %s, \"path\": \"%s\"}"
                    .formatted(
                        DigestUtils.sha256Hex(file.getValue()),
                        COMMIT,
                        file.getValue().length,
                        file.getKey()))
            .toList()
            .toString();
    server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.createContext(
        "/api/", exchange -> sendResponse(exchange, 200, listing.getBytes(StandardCharsets.UTF_8)));
    server.createContext("/org/", this::sendRange);
    server.start();
  }

  private void sendRange(HttpExchange exchange) throws IOException {
    byte[] content =
        contentsByName.get(exchange.getRequestURI().getPath().split(COMMIT + "/", 2)[1]);
    String[] bounds = exchange.getRequestHeaders().getFirst("Range").split("[=-]", -1);
    byte[] body =
        Arrays.copyOfRange(content, Integer.parseInt(bounds[1]), Integer.parseInt(bounds[2]) + 1);
    bytesSent.addAndGet(body.length);
    exchange
        .getResponseHeaders()
        .add("Content-Range", "bytes " + bounds[1] + "-" + bounds[2] + "/" + content.length);
    sendResponse(exchange, 206, body);
  }

  private static void sendResponse(HttpExchange exchange, int status, byte[] body)
      throws IOException {
    try (exchange) {
      // On a reused connection, a small body would wait for a delayed acknowledgment.
      exchange.getResponseHeaders().add("Connection", "close");
      exchange.sendResponseHeaders(status, body.length);
      exchange.getResponseBody().write(body);
    }
  }

  public Engine createEngine(Path cacheDirectory) {
    Configuration configuration = new Configuration(false);
    configuration.set("fs.hf.endpoint", "http://127.0.0.1:" + server.getAddress().getPort());
    configuration.set("fs.hf.token", "secret");
    configuration.set("fs.hf.offline", "false");
    configuration.set("fs.hf.cache", cacheDirectory.toString());
    return new Engine(
        new ThreadExecutor(new FileAccess(configuration), 2, ProgressListener.NONE),
        Defaults.WITHOUT_SPARK);
  }

  /** Returns the bytes sent, as a multiple of the files' total length. */
  public double getDownloadRatio() {
    return (double) bytesSent.get()
        / contentsByName.values().stream().mapToDouble(content -> content.length).sum();
  }

  @Override
  public void close() {
    server.stop(0);
  }
}
