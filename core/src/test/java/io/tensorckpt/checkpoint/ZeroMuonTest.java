package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ZeroMuonTest {
  /** The gradients of the three layers' outputs, for the fixture's weights and a summed loss. */
  private static final double[][] OUTPUT_GRADIENTS = {{57, 72, 87}, {3, 5, 7}, {1, 1}};

  private static final double[][] LAYER_INPUTS = {
    {0, 1, 2, 3, 4}, {30, 81, 132}, {345, 1075, 1805}
  };

  @ParameterizedTest
  @ValueSource(strings = {"muon2", "muon3", "muon-bf16"})
  void mergesTheStateThatEachGroupKeeps(String fixture) {
    Map<String, Tensor> tensors =
        TestCheckpoints.loadTensors(TestCheckpoints.FIXTURES.resolve("ranks/" + fixture));
    assertThat(tensors).doesNotContainKeys("0.weight.exp_avg", "0.bias.momentum_buffer");
    for (int layer = 0; layer < 3; layer++) {
      double[] gradient = OUTPUT_GRADIENTS[layer];
      double[] input = LAYER_INPUTS[layer];
      assertThat(TestCheckpoints.decodeValues(tensors.get(layer + ".weight")))
          .isEqualTo(IntStream.range(0, gradient.length * input.length).asDoubleStream().toArray());
      double[] momentum =
          TestCheckpoints.decodeValues(tensors.get(layer + ".weight.momentum_buffer"));
      assertThat(momentum).hasSize(gradient.length * input.length);
      for (int i = 0; i < momentum.length; i++) {
        double expected = 0.5 * gradient[i / input.length] * input[i % input.length];
        assertThat(momentum[i]).isCloseTo(expected, within(0.01 * expected));
      }
      double[] average = TestCheckpoints.decodeValues(tensors.get(layer + ".bias.exp_avg"));
      for (int i = 0; i < gradient.length; i++) {
        assertThat(average[i]).isCloseTo(0.1 * gradient[i], within(0.001 * gradient[i]));
      }
    }
  }
}
