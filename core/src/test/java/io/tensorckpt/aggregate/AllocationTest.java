package io.tensorckpt.aggregate;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.codec.Encoder;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A vector that the JIT boxes is allocated, and its loop then runs ten times slower. */
class AllocationTest {
  private static final int ELEMENT_COUNT = 1 << 21;

  /** Boxing allocates over a byte per element. A pass needs at most a few objects per batch. */
  private static final long MAX_ALLOCATED_BYTES = ELEMENT_COUNT / 8;

  private static final int MAX_PASSES = 3000;

  @ParameterizedTest
  @ValueSource(strings = {"bfloat16", "float16", "float32"})
  void compiledVectorLoopsDoNotAllocate(String label) throws IOException {
    DType dtype = DType.parse(label);
    TensorDescriptor tensor = generateTensor(dtype, 1);
    StatsRequest sketched = new StatsRequest(false, new double[0], 0, null, 256, false);
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (Aggregator<?> aggregator :
          List.of(
              new StatsAggregator(tensor, sketched),
              new DiffAggregator(tensor, generateTensor(dtype, 2), new Tolerance(0, 0)))) {
        long allocated = Long.MAX_VALUE;
        for (int pass = 0; pass < MAX_PASSES && allocated > MAX_ALLOCATED_BYTES; pass++) {
          long before = getAllocatedBytes();
          aggregator.aggregateAll(session);
          allocated = getAllocatedBytes() - before;
        }
        assertThat(allocated)
            .as(aggregator.getClass().getSimpleName())
            .isLessThanOrEqualTo(MAX_ALLOCATED_BYTES);
      }
    }
  }

  private static long getAllocatedBytes() {
    return ((com.sun.management.ThreadMXBean)
            java.lang.management.ManagementFactory.getThreadMXBean())
        .getCurrentThreadAllocatedBytes();
  }

  private static TensorDescriptor generateTensor(DType dtype, int seed) {
    ByteBuffer bytes =
        ByteBuffer.allocate((int) dtype.byteCount(ELEMENT_COUNT)).order(ByteOrder.LITTLE_ENDIAN);
    new Encoder(dtype)
        .encode(SafetensorsBuilder.generateGaussian(seed, ELEMENT_COUNT), 0, ELEMENT_COUNT, bytes);
    return SafetensorsBuilder.createDescriptor("w", dtype, Shape.of(ELEMENT_COUNT))
        .withData(dtype, Shape.of(ELEMENT_COUNT), new InlineSource(bytes.array()));
  }
}
