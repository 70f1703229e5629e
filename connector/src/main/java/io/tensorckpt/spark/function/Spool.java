package io.tensorckpt.spark.function;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.apache.spark.sql.api.java.UDF2;

/**
 * Puts a cell in a new file of a local directory and returns the file's name. The Python package
 * takes arrays this way when Spark runs beside it, since Spark pickles bytes as text, which is
 * slow.
 */
public final class Spool implements UDF2<byte[], String, String> {
  private static final long serialVersionUID = 1;

  /** The 8 KB of {@code Files.write} would make this twice as slow. */
  private static final int WRITE_BYTES = 128 << 10;

  @Override
  public String call(byte[] cell, String directory) throws IOException {
    Path file = Files.createTempFile(Path.of(directory), null, null);
    try (OutputStream out = Files.newOutputStream(file, StandardOpenOption.WRITE)) {
      for (int offset = 0; offset < cell.length; offset += WRITE_BYTES) {
        out.write(cell, offset, Math.min(WRITE_BYTES, cell.length - offset));
      }
    }
    return file.getFileName().toString();
  }
}
