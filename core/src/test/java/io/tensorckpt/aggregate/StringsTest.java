package io.tensorckpt.aggregate;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import org.apache.commons.codec.digest.DigestUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class StringsTest {
  @TempDir Path directory;

  @Test
  void comparesStringsElementwiseAndHashesStoredBytes() throws IOException {
    Path file = SafetensorsBuilder.ofNames("w").save(directory.resolve("model.safetensors"));
    TensorDescriptor numbers = TestCheckpoints.discover(file).checkpoints().get(0).tensors().get(0);
    byte[] bytes = {1, 0, 0, 0, 'a', 1, 0, 0, 0, 'b'};
    byte[] longer = {1, 0, 0, 0, 'a', 2, 0, 0, 0, 'b', 'c'};
    TensorDescriptor first = numbers.withData(DType.STRING, Shape.of(2), new InlineSource(bytes));
    TensorDescriptor second = first.withData(DType.STRING, Shape.of(2), new InlineSource(longer));
    Tolerance exact = new Tolerance(0, 0);
    StatsRequest hash = new StatsRequest(true, new double[0], 0, null, 0, false);

    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      assertThat(new DiffAggregator(first, second, exact).aggregateAll(session).changedCount())
          .isEqualTo(1);
      assertThat(new DiffAggregator(first, numbers, exact).aggregateAll(session).changedCount())
          .isPositive();
      assertThat(new StatsAggregator(first, hash).aggregateAll(session).sha256())
          .isEqualTo(DigestUtils.sha256Hex(bytes));
    }
  }
}
