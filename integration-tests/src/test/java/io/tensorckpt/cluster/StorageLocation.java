package io.tensorckpt.cluster;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileSystemLease;
import io.tensorckpt.io.HadoopAccess;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.StringJoiner;
import java.util.TreeMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/** A file or directory on any file system, with the options that are needed to access it. */
public record StorageLocation(String path, Map<String, String> options) {
  public StorageLocation child(String name) {
    return new StorageLocation(path + "/" + name, options);
  }

  Dataset<Row> load(SparkSession spark, Map<String, String> extraOptions) {
    return spark.read().format("tensorckpt").options(options).options(extraOptions).load(path);
  }

  StorageLocation withOptions(Map<String, String> extraOptions) {
    Map<String, String> all = new HashMap<>(options);
    all.putAll(extraOptions);
    return new StorageLocation(path, all);
  }

  FileAccess createAccess() {
    Configuration configuration = new Configuration();
    options.forEach(configuration::set);
    configuration.set(HadoopAccess.IDENTITY_KEY, new TreeMap<>(options).toString());
    return new FileAccess(configuration);
  }

  StorageLocation write(byte[] content) throws IOException {
    if (path.startsWith("file:")) {
      java.nio.file.Path local = java.nio.file.Path.of(URI.create(path));
      Files.createDirectories(local.getParent());
      Files.write(local, content);
      return this;
    }
    try (FileSystemLease client = createAccess().leaseFileSystem(path);
        OutputStream out = client.fileSystem().create(new Path(path))) {
      out.write(content);
    }
    return this;
  }

  /** Writes a safetensors file of random int8 tensors. Its length does not depend on the seed. */
  StorageLocation writeModel(int tensorCount, int bytesPerTensor, long seed) throws IOException {
    StringJoiner entries = new StringJoiner(",", "{", "}");
    for (int i = 0; i < tensorCount; i++) {
      entries.add(
          "\"w%d\":{\"dtype\":\"I8\",\"shape\":[%d],\"data_offsets\":[%d,%d]}"
              .formatted(i, bytesPerTensor, i * bytesPerTensor, (i + 1) * bytesPerTensor));
    }
    byte[] header = entries.toString().getBytes(StandardCharsets.UTF_8);
    byte[] content = new byte[Long.BYTES + header.length + tensorCount * bytesPerTensor];
    new Random(seed).nextBytes(content);
    ByteBuffer.wrap(content).order(ByteOrder.LITTLE_ENDIAN).putLong(header.length).put(header);
    return write(content);
  }

  void delete() throws IOException {
    try (FileSystemLease client = createAccess().leaseFileSystem(path)) {
      client.fileSystem().delete(new Path(path), true);
    }
  }

  @Override
  public String toString() {
    return path;
  }
}
