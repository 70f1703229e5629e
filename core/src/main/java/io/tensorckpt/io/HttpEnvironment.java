package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.URI;
import java.net.http.HttpClient;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.stream.Stream;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.jspecify.annotations.Nullable;

/**
 * The proxy and certificate settings of this machine, from the variables that curl and Python read.
 *
 * @param variables returns the value of an environment variable, or null
 */
record HttpEnvironment(Function<String, @Nullable String> variables) {
  static final HttpEnvironment SYSTEM = new HttpEnvironment(System::getenv);

  private record ClientKey(@Nullable InetSocketAddress proxy, @Nullable String certificateFile) {}

  private static final Map<ClientKey, HttpClient> CLIENTS = new ConcurrentHashMap<>();

  /** Returns the first of the variables that is set and not empty. */
  Optional<String> findVariable(String... names) {
    return Stream.of(names).map(variables).filter(it -> it != null && !it.isEmpty()).findFirst();
  }

  /** Returns the proxy for {@code target}. If there is none, the JVM's proxy settings apply. */
  Optional<URI> findProxy(URI target) {
    String name = target.getScheme().toLowerCase(Locale.ROOT) + "_proxy";
    return findVariable(name, name.toUpperCase(Locale.ROOT), "all_proxy", "ALL_PROXY")
        .filter(proxy -> !isExcludedFromProxy(target))
        .map(proxy ->
            Urls.parse(null, proxy.contains("://") ? proxy : "http://" + proxy)
                .filter(uri -> uri.getScheme().equalsIgnoreCase("http"))
                .orElseThrow(() ->
                    InvalidDataException.invalidArgument(
                        "%s or all_proxy must have the form http://[USER:PASSWORD@]HOST[:PORT]",
                        name)));
  }

  private boolean isExcludedFromProxy(URI target) {
    String host = "." + normalizeHost(target.getHost());
    int defaultPort = target.getScheme().equalsIgnoreCase("https") ? 443 : 80;
    String hostAndPort = host + ":" + (target.getPort() < 0 ? defaultPort : target.getPort());
    return Stream.of(findVariable("no_proxy", "NO_PROXY").orElse("").split(","))
        .map(String::strip)
        .anyMatch(entry -> {
          String suffix = "." + normalizeHost(entry).replaceFirst("^(\\w+://)?\\*?\\.?", "");
          return entry.equals("*") || host.endsWith(suffix) || hostAndPort.endsWith(suffix);
        });
  }

  private static String normalizeHost(String host) {
    return host.toLowerCase(Locale.ROOT).replaceAll("[\\[\\]]", "");
  }

  /** Returns the shared client that connects through {@code proxy}. */
  HttpClient getClient(@Nullable URI proxy) {
    InetSocketAddress address =
        proxy == null
            ? null
            : InetSocketAddress.createUnresolved(
                proxy.getHost(), proxy.getPort() < 0 ? 80 : proxy.getPort());
    return CLIENTS.computeIfAbsent(
        new ClientKey(address, findVariable("SSL_CERT_FILE").orElse(null)),
        HttpEnvironment::createClient);
  }

  private static HttpClient createClient(ClientKey key) {
    // HTTP/2 would multiplex all range requests over one connection.
    HttpClient.Builder builder =
        HttpClient.newBuilder()
            .version(HttpClient.Version.HTTP_1_1)
            .proxy(key.proxy == null ? ProxySelector.getDefault() : ProxySelector.of(key.proxy))
            .connectTimeout(Duration.ofSeconds(20));
    if (key.certificateFile != null) {
      builder.sslContext(createSslContext(key.certificateFile));
    }
    return builder.build();
  }

  private static SSLContext createSslContext(String certificateFile) {
    try (InputStream in = Files.newInputStream(Path.of(certificateFile))) {
      KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
      trusted.load(null, null);
      for (Certificate certificate :
          CertificateFactory.getInstance("X.509").generateCertificates(in)) {
        trusted.setCertificateEntry("certificate" + trusted.size(), certificate);
      }
      TrustManagerFactory factory =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      factory.init(trusted);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, factory.getTrustManagers(), null);
      return context;
    } catch (IOException | GeneralSecurityException e) {
      throw InvalidDataException.invalidArgument(
          "cannot load SSL_CERT_FILE=%s: %s", certificateFile, e);
    }
  }
}
