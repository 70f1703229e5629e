package io.tensorckpt.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;

/** Loads checkpoints into memory, without Spark. */
public final class TestCheckpoints {
  public static final FileAccess ACCESS = new FileAccess(new Configuration());

  /** Made by the formats' real writers; see the scripts beside them. */
  public static final Path FIXTURES = Path.of("../fixtures").toAbsolutePath().normalize();

  private TestCheckpoints() {}

  public static DiscoveryResult discover(Path path) {
    return CheckpointDiscovery.discover(List.of(path.toString()), ACCESS);
  }

  /** Every tensor under the path, by name. Throws the first checkpoint's failure. */
  public static Map<String, Tensor> loadTensors(Path path) {
    Map<String, Tensor> tensors = new LinkedHashMap<>();
    for (Checkpoint checkpoint : discover(path).checkpoints()) {
      if (checkpoint.failure() != null) {
        throw checkpoint.failure();
      }
      for (TensorDescriptor descriptor : checkpoint.tensors()) {
        assertThat(tensors.put(descriptor.name(), loadTensor(descriptor))).isNull();
      }
    }
    return tensors;
  }

  public static Tensor loadTensor(TensorDescriptor descriptor) {
    try {
      return new Tensor(descriptor.dtype(), descriptor.shape(), readBytes(descriptor.data()));
    } catch (RuntimeException e) {
      throw FileReadException.of(descriptor.file().path(), e).withTensorName(descriptor.name());
    }
  }

  public static byte[] readBytes(ByteSource bytes) {
    try (ReadSession session = new ReadSession(ACCESS)) {
      return bytes.read(session, 0, Math.toIntExact(bytes.length())).array();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  public static double[] decodeValues(Tensor tensor) {
    double[] values = new double[(int) tensor.shape().numel()];
    new Decoder(tensor.dtype()).decode(tensor.buffer(), values, 0, values.length);
    return values;
  }

  /** Writes {@code content} to {@code file}, and returns it as a source. */
  public static ByteSource writeSource(Path file, byte[] content) throws IOException {
    Files.write(file, content);
    return ByteSource.of(ACCESS.findFile(ACCESS.qualify(file.toString())).orElseThrow());
  }
}
