package io.tensorckpt.testing;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.HadoopAccess;
import java.io.IOException;
import java.net.URI;
import java.nio.file.AccessDeniedException;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;

/** Exposes the local disk under the scheme {@code other:}, which the connector treats as remote. */
public final class CustomSchemeFileSystem extends RawLocalFileSystem {
  public static final String IMPLEMENTATION_KEY = "fs.other.impl";

  /** Opening a file fails if its name contains this setting's value. */
  public static final String UNREACHABLE_NAME_KEY = "fs.other.outOfReach";

  public static final AtomicInteger CREATED_COUNT = new AtomicInteger();
  public static final AtomicInteger OPEN_COUNT = new AtomicInteger();
  public static final AtomicInteger REQUEST_COUNT = new AtomicInteger();

  private volatile boolean closed;

  public static FileAccess createAccess(String identity) {
    Configuration configuration = new Configuration(false);
    configuration.set(IMPLEMENTATION_KEY, CustomSchemeFileSystem.class.getName());
    configuration.set(HadoopAccess.IDENTITY_KEY, identity);
    return new FileAccess(configuration);
  }

  @Override
  public void initialize(URI uri, Configuration configuration) throws IOException {
    super.initialize(uri, configuration);
    CREATED_COUNT.incrementAndGet();
    OPEN_COUNT.incrementAndGet();
  }

  @Override
  public URI getUri() {
    return URI.create("other:///");
  }

  @Override
  public String getScheme() {
    throw new UnsupportedOperationException("optional, in Hadoop");
  }

  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    FileStatus local = super.getFileStatus(path);
    return new FileStatus(
        local.getLen(), local.isDirectory(), 1, 1 << 20, local.getModificationTime(), path);
  }

  /**
   * Refuses a directory named {@code denied} with the exception that ABFS and S3A throw for 403.
   */
  @Override
  public FileStatus[] listStatus(Path path) throws IOException {
    if (path.getName().equals("denied")) {
      throw new AccessDeniedException("Operation failed: 403");
    }
    return super.listStatus(path);
  }

  @Override
  public FSDataInputStream open(Path path, int bufferSize) throws IOException {
    if (closed || path.getName().contains(getConf().get(UNREACHABLE_NAME_KEY, "/"))) {
      throw new IOException(closed ? "closed" : "connection refused");
    }
    REQUEST_COUNT.incrementAndGet();
    return super.open(path, bufferSize);
  }

  @Override
  public void close() throws IOException {
    closed = true;
    OPEN_COUNT.decrementAndGet();
    super.close();
  }
}
