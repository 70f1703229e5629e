package io.tensorckpt.cluster;

import io.tensorckpt.io.FileSystemLease;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.fs.s3a.S3AFileSystem;

/** S3Proxy in a JVM of its own, holding its objects in memory and checking every signature. */
final class S3Server {
  static final String BUCKET = "bucket";
  static final String SECRET = "not-to-be-printed";
  private static final String USER = "reader";

  final int port;
  private final Process process;
  private final Path log;

  S3Server(Path home) throws IOException {
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      port = free.getLocalPort();
    }
    String settings =
        """
        s3proxy.endpoint=http://127.0.0.1:%d
        s3proxy.authorization=aws-v2-or-v4
        s3proxy.identity=%s
        s3proxy.credential=%s
        s3proxy.ignore-unknown-headers=true
        jclouds.provider=transient
        jclouds.identity=unused
        jclouds.credential=unused
        """
            .formatted(port, USER, SECRET);
    log = home.resolve("s3proxy.log");
    process =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx768m",
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-jar",
                "target/s3proxy.jar",
                "--properties",
                Files.writeString(home.resolve("s3proxy.properties"), settings).toString())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile())
            .start();
    Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
  }

  Map<String, String> options() {
    return Map.of(
        "fs.s3a.endpoint",
        "http://127.0.0.1:" + port,
        "fs.s3a.endpoint.region",
        "us-east-1",
        "fs.s3a.path.style.access",
        "true",
        "fs.s3a.aws.credentials.provider",
        "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "fs.s3a.access.key",
        USER,
        "fs.s3a.secret.key",
        SECRET,
        "tensorckpt.commit.grace",
        "10ms");
  }

  void createBucket() throws IOException {
    while (!isListening()) {
      if (!process.isAlive()) {
        throw new IOException("S3Proxy did not start: " + Files.readString(log));
      }
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(100));
    }
    String root = "s3a://" + BUCKET;
    try (FileSystemLease client =
        new StorageLocation(root, options()).createAccess().leaseFileSystem(root)) {
      S3AFileSystem files = (S3AFileSystem) client.fileSystem();
      files.getS3AInternals().getAmazonS3Client("setup").createBucket(it -> it.bucket(BUCKET));
    }
  }

  private boolean isListening() throws IOException {
    try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
      return socket.isConnected();
    } catch (ConnectException e) {
      return false;
    }
  }
}
