package io.tensorckpt.cluster;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Forwards reads to an S3 server, and injects a fault into the first request for each range. */
final class FaultyProxy implements AutoCloseable {
  enum Fault {
    SLOW_DOWN,
    TRUNCATED_BODY,
    /** Unquotes the ETag in response headers, but not in listings. */
    UNQUOTED_ETAG
  }

  private static final String ERROR_BODY = "<Error><Code>SlowDown</Code></Error>";
  private static final String THROTTLING_RESPONSE =
      "HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
          .formatted(ERROR_BODY.length(), ERROR_BODY);

  private final ServerSocket listener = new ServerSocket(0, 100, InetAddress.getLoopbackAddress());
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Set<String> faultedRanges = ConcurrentHashMap.newKeySet();
  private final int serverPort;
  private final Fault fault;

  FaultyProxy(int serverPort, Fault fault) throws IOException {
    this.serverPort = serverPort;
    this.fault = fault;
    threads.execute(this::serveNext);
  }

  int getPort() {
    return listener.getLocalPort();
  }

  int getFaultCount() {
    return faultedRanges.size();
  }

  @Override
  public void close() throws IOException {
    listener.close();
    threads.shutdown();
  }

  private void serveNext() {
    try (Socket client = listener.accept()) {
      threads.execute(this::serveNext);
      serve(client);
    } catch (IOException e) {
      // The proxy was closed, or the client hung up.
    }
  }

  private void serve(Socket client) throws IOException {
    String request =
        String.join(
            "\r\n",
            new BufferedReader(new InputStreamReader(client.getInputStream(), ISO_8859_1))
                .lines()
                .takeWhile(line -> !line.isEmpty())
                .filter(line -> !line.startsWith("Connection:"))
                .toList());
    // Identify a range by its end offset, which a resumed request keeps.
    String range = request.replaceAll("(?s)GET (\\S+).*Range: bytes=\\d+-(\\d+).*", "$1 $2");
    boolean injectsFault = !range.equals(request) && faultedRanges.add(range);
    if (injectsFault && fault == Fault.SLOW_DOWN) {
      client.getOutputStream().write(THROTTLING_RESPONSE.getBytes(ISO_8859_1));
      return;
    }
    try (Socket server = new Socket(InetAddress.getLoopbackAddress(), serverPort)) {
      server
          .getOutputStream()
          .write((request + "\r\nConnection: close\r\n\r\n").getBytes(ISO_8859_1));
      byte[] response = server.getInputStream().readAllBytes();
      String text = new String(response, ISO_8859_1);
      if (fault == Fault.UNQUOTED_ETAG) {
        String unquoted = text.replaceFirst("(?i)\r\nETag: \"([^\"]*)\"", "\r\nETag: $1");
        client.getOutputStream().write(unquoted.getBytes(ISO_8859_1));
        return;
      }
      int body = text.indexOf("\r\n\r\n") + 4;
      client
          .getOutputStream()
          .write(response, 0, injectsFault ? (body + response.length) / 2 : response.length);
    }
  }
}
