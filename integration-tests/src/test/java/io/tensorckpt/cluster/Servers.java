package io.tensorckpt.cluster;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** The HDFS and S3 servers that all tests share. They start on first use and end with the JVM. */
public final class Servers {
  /** Whether the slowest tests run all of their cases, which CI has no time for. */
  public static final boolean IS_EXHAUSTIVE = Boolean.getBoolean(Exhaustive.PROPERTY);

  private static final Path HOME;
  static final S3Server S3_SERVER;
  static final MiniDFSCluster DFS;

  public static final StorageLocation DISK;
  public static final StorageLocation HDFS;
  public static final StorageLocation S3;

  static {
    try {
      HOME = Files.createTempDirectory(Path.of("target").toAbsolutePath(), "servers");
      S3_SERVER = new S3Server(HOME);
      Configuration configuration = new Configuration();
      DFS =
          new MiniDFSCluster.Builder(configuration, HOME.resolve("dfs").toFile())
              .numDataNodes(2)
              .build();
      DFS.waitActive();
      S3_SERVER.createBucket();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    DISK = new StorageLocation("file:" + HOME.resolve("disk"), Map.of());
    HDFS =
        new StorageLocation(
            "hdfs://127.0.0.1:" + DFS.getNameNodePort() + "/models",
            Map.of(
                "dfs.replication",
                "2",
                "dfs.blocksize",
                "1048576",
                // Closing a file sleeps 400 ms by default if the NameNode awaits a DataNode's
                // report.
                "dfs.client.block.write.locateFollowingBlock.initial.delay.ms",
                "2",
                "dfs.client.block.write.locateFollowingBlock.retries",
                "14"));
    S3 = new StorageLocation("s3a://" + S3Server.BUCKET + "/models", S3_SERVER.options());
  }

  private Servers() {}

  static List<StorageLocation> all() {
    return List.of(DISK, HDFS, S3);
  }

  static List<StorageLocation> remote() {
    return List.of(HDFS, S3);
  }

  /** Returns the stores for a slow test. */
  static List<StorageLocation> sampleRemote() {
    return IS_EXHAUSTIVE ? remote() : List.of(S3);
  }

  /** Returns {@code location} with its S3 endpoint set to {@code proxy}. */
  static StorageLocation routeThrough(FaultyProxy proxy, StorageLocation location) {
    return location.withOptions(
        Map.of(
            "fs.s3a.endpoint",
            "http://127.0.0.1:" + proxy.getPort(),
            "fs.s3a.retry.interval",
            "10ms",
            "fs.s3a.retry.throttle.interval",
            "10ms"));
  }
}
