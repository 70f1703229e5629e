package io.tensorckpt.cluster;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;

/** Every format's fixtures, copied once to every file system. */
final class Fixtures {
  private static final Path SOURCE = Path.of("../fixtures");
  private static final List<String> DIRECTORIES =
      List.of("burn", "dcp", "gguf", "numpy", "onnx", "paddle", "pytorch");

  static {
    for (String directory : DIRECTORIES) {
      try (Stream<Path> walk = Files.walk(SOURCE.resolve(directory))) {
        for (Path file : walk.filter(Files::isRegularFile).toList()) {
          for (StorageLocation location : Servers.all()) {
            getDirectory(location)
                .child(SOURCE.relativize(file).toString())
                .write(Files.readAllBytes(file));
          }
        }
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }

  private Fixtures() {}

  static StorageLocation getDirectory(StorageLocation location) {
    return location.child("fixtures");
  }

  /** Returns the rows as JSON, without the path prefix that differs between file systems. */
  static List<String> readRows(
      SparkSession spark, StorageLocation location, Map<String, String> options) {
    return getDirectory(location).load(spark, options).toJSON().collectAsList().stream()
        .map(row -> row.replace(location.path(), ""))
        .toList();
  }
}
