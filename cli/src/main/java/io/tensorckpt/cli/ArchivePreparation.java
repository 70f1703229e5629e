package io.tensorckpt.cli;

import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.aggregate.Tolerance;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.apache.hadoop.conf.Configuration;

/** The step that the launcher runs before it builds a class archive. */
public final class ArchivePreparation {
  private ArchivePreparation() {}

  /**
   * Runs the sum loops, whose classes a first job on a small model would not have loaded, and
   * copies this JDK's Vector API.
   *
   * @param arguments the path of the jar to write
   */
  public static void main(String[] arguments) throws IOException {
    runSumLoops();
    copyVectorApi(Path.of(arguments[0]));
  }

  private static void runSumLoops() throws IOException {
    try (ReadSession session = new ReadSession(new FileAccess(Configuration::new, false))) {
      for (DType dtype : List.of(DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)) {
        InlineSource data =
            new InlineSource(new byte[(int) dtype.byteCount(SimdProvider.BATCH_SIZE)]);
        TensorDescriptor zeros =
            new TensorDescriptor(
                "zeros",
                dtype,
                Shape.of(SimdProvider.BATCH_SIZE),
                data,
                new StoredFile("zeros", data.length(), 0, "", null));
        new StatsAggregator(zeros, StatsRequest.MOMENTS).aggregateAll(session);
        new DiffAggregator(zeros, zeros, new Tolerance(0, 0)).aggregateAll(session);
      }
    }
  }

  private static void copyVectorApi(Path jar) throws IOException {
    Path module = Path.of(URI.create("jrt:/jdk.incubator.vector"));
    try (Stream<Path> files = Files.walk(module.resolve("jdk"));
        ZipOutputStream out = new ZipOutputStream(Files.newOutputStream(jar))) {
      for (Path file : files.filter(Files::isRegularFile).toList()) {
        out.putNextEntry(new ZipEntry(module.relativize(file).toString()));
        Files.copy(file, out);
      }
    }
  }
}
