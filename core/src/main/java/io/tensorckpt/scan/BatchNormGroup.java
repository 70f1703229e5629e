package io.tensorckpt.scan;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;
import java.util.Objects;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The BatchNorm modules of one channel count that only one side stores, and the layers that they
 * may be folded into. {@link BatchNormSolver} assigns them to each other by value. Items share an
 * instance, whose identity is a cache key.
 */
final class BatchNormGroup implements Serializable {
  private static final long serialVersionUID = 1;

  /**
   * One side of an item.
   *
   * @param itemIndex among the items of the pair of checkpoints
   * @param isPaired whether the item also has the other side
   */
  record Operand(int itemIndex, TensorDescriptor tensor, boolean isPaired)
      implements Serializable {}

  /**
   * @param counters scalars such as {@code num_batches_tracked}, which do not affect inference
   */
  record Norm(
      Operand mean,
      Operand variance,
      @Nullable Operand scale,
      @Nullable Operand shift,
      List<Operand> counters)
      implements Serializable {
    Stream<Operand> streamOperands() {
      return Stream.concat(
          Stream.of(mean, variance, scale, shift).filter(Objects::nonNull), counters.stream());
    }
  }

  /**
   * @param foldedBiases the candidates for the bias of {@code foldedWeight}
   */
  record Layer(
      Operand weight, @Nullable Operand bias, Operand foldedWeight, List<Operand> foldedBiases)
      implements Serializable {}

  /** The groups that an item may be part of. A weight has one for each distinct dimension. */
  record Membership(List<BatchNormGroup> groups, int itemIndex) implements Serializable {}

  final int channelCount;

  /** Whether the loaded side stores the BatchNorm modules. */
  final boolean isBaseFolded;

  final List<Norm> norms;
  final List<Layer> layers;

  BatchNormGroup(int channelCount, boolean isBaseFolded, List<Norm> norms, List<Layer> layers) {
    this.channelCount = channelCount;
    this.isBaseFolded = isBaseFolded;
    this.norms = norms;
    this.layers = layers;
  }

  IntStream streamItemIndices() {
    Stream<Operand> weights =
        layers.stream().flatMap(it -> Stream.of(it.weight, it.bias, it.foldedWeight));
    Stream<Operand> foldedBiases = layers.stream().flatMap(it -> it.foldedBiases.stream());
    return Stream.of(norms.stream().flatMap(Norm::streamOperands), weights, foldedBiases)
        .flatMap(operands -> operands)
        .filter(Objects::nonNull)
        .mapToInt(Operand::itemIndex)
        .distinct();
  }
}
