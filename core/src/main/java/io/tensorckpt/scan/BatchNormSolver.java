package io.tensorckpt.scan;

import io.tensorckpt.aggregate.DoubleBatches;
import io.tensorckpt.aggregate.ElementRelation;
import io.tensorckpt.aggregate.FloatGrid;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.scan.BatchNormGroup.Layer;
import io.tensorckpt.scan.BatchNormGroup.Norm;
import io.tensorckpt.scan.BatchNormGroup.Operand;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.ComputedFloats;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Verifies which BatchNorm of a group is folded into which layer. With {@code s = scale /
 * sqrt(variance + epsilon)}, the folded weight is {@code weight * s} and the folded bias is {@code
 * (bias - mean) * s + shift}. Each tensor takes part in at most one fold.
 */
final class BatchNormSolver implements ReadSession.CachedState {
  /** Weight files do not store epsilon, so these common values are tried. */
  private static final double[] EPSILONS = {1e-5, 1e-3, 1e-4, 1e-6, 2e-5, 1.001e-5, 1.1e-5, 0};

  private static final int PREFIX_LENGTH = 64;

  /** The relative error of folding in float32. */
  private static final double ARITHMETIC_TOLERANCE = 0x1p-20;

  /** A folded bias that matches within rounding, with the sum of its absolute errors. */
  private record BiasFit(Operand foldedBias, float[] expected, double[] scales, double error) {}

  private final BatchNormGroup group;
  private final ReadSession session;
  private final Map<TensorKey, double[]> prefixes = new HashMap<>();

  private final Map<Integer, List<TensorDescriptor>> inputsByItem = new HashMap<>();

  private record TensorKey(int itemIndex, boolean isFolded) {}

  private BatchNormSolver(BatchNormGroup group, ReadSession session) {
    this.group = group;
    this.session = session;
    group.norms.forEach(this::assignNorm);
    prefixes.clear();
  }

  /**
   * Returns the item's loaded and base tensors after folding, an empty list if the item has only
   * one side, or null if it is not part of a verified fold. A task solves each group once.
   */
  static @Nullable List<TensorDescriptor> findFoldedInputs(
      BatchNormGroup.Membership membership, ReadSession session) {
    ReadSession cache = session.forInput(BatchNormSolver.class);
    try {
      for (BatchNormGroup group : membership.groups()) {
        BatchNormSolver solver =
            cache.getOrOpen(group, () -> new BatchNormSolver(group, cache.forInput(Norm.class)));
        List<TensorDescriptor> inputs = solver.inputsByItem.get(membership.itemIndex());
        if (inputs != null) {
          return inputs;
        }
      }
      return null;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void assignNorm(Norm norm) {
    double[] gammas = readVector(norm.scale(), 1);
    double[] variances = readVector(norm.variance(), 1);
    List<double[]> scaleCandidates = new ArrayList<>();
    for (double epsilon : EPSILONS) {
      double[] scales = new double[group.channelCount];
      Arrays.setAll(scales, i -> gammas[i] / Math.sqrt(variances[i] + epsilon));
      scaleCandidates.add(scales);
    }
    for (Layer layer : group.layers) {
      if (isUnused(layer.weight()) && isUnused(layer.foldedWeight())) {
        Shape shape = layer.weight().tensor().shape();
        for (int axis = 0; axis < shape.rank(); axis++) {
          if (shape.dim(axis) == group.channelCount
              && tryFold(norm, layer, axis, scaleCandidates)) {
            return;
          }
        }
      }
    }
  }

  private boolean tryFold(Norm norm, Layer layer, int axis, List<double[]> scaleCandidates) {
    List<BiasFit> fits =
        scaleCandidates.stream()
            .filter(scales -> matchesWeightPrefix(layer, axis, scales))
            .flatMap(scales ->
                layer.foldedBiases().stream()
                    .filter(this::isUnused)
                    .map(foldedBias -> fitBias(norm, layer, foldedBias, scales)))
            .filter(Objects::nonNull)
            .sorted(Comparator.comparingDouble(BiasFit::error))
            .limit(EPSILONS.length)
            .toList();
    TensorDescriptor weight = layer.weight().tensor();
    TensorDescriptor foldedWeight = layer.foldedWeight().tensor();
    for (BiasFit fit : fits) {
      ByteSource expected = new ChannelScaledSource(weight, axis, fit.scales);
      if (createRelation(foldedWeight)
          .verify(
              foldedWeight, weight.withData(DType.FLOAT32, weight.shape(), expected), session)) {
        Stream.concat(norm.streamOperands(), Stream.of(layer.weight(), layer.bias()))
            .filter(operand -> operand != null && !operand.isPaired())
            .forEach(operand -> recordInputs(operand, List.of()));
        recordFolded(layer.foldedWeight(), expected);
        recordFolded(fit.foldedBias, ComputedFloats.createConstants(fit.expected));
        return true;
      }
    }
    return false;
  }

  private boolean matchesWeightPrefix(Layer layer, int axis, double[] scales) {
    double[] weights = readPrefix(layer.weight(), false);
    double[] foldedWeights = readPrefix(layer.foldedWeight(), true);
    long stride = layer.weight().tensor().shape().stride(axis);
    ElementRelation relation = createRelation(layer.foldedWeight().tensor());
    for (int i = 0; i < weights.length; i++) {
      if (!relation.add(
          foldedWeights[i], weights[i] * scales[(int) (i / stride % scales.length)])) {
        return false;
      }
    }
    return true;
  }

  private @Nullable BiasFit fitBias(Norm norm, Layer layer, Operand foldedBias, double[] scales) {
    double[] actual = readPrefix(foldedBias, true);
    double[] biases = readVector(layer.bias(), 0);
    double[] means = readVector(norm.mean(), 0);
    double[] shifts = readVector(norm.shift(), 0);
    FloatGrid grid = FloatGrid.of(foldedBias.tensor().dtype());
    float[] expected = new float[actual.length];
    double errorSum = 0;
    for (int i = 0; i < actual.length; i++) {
      expected[i] = (float) ((biases[i] - means[i]) * scales[i] + shifts[i]);
      // The terms may cancel, so the rounding error is relative to their magnitudes.
      double magnitude =
          (Math.abs(biases[i]) + Math.abs(means[i])) * Math.abs(scales[i]) + Math.abs(shifts[i]);
      double error = Math.abs(actual[i] - expected[i]);
      if (!isWithinRounding(error, magnitude, grid)) {
        return null;
      }
      errorSum += error;
    }
    return new BiasFit(foldedBias, expected, scales, errorSum);
  }

  private static ElementRelation createRelation(TensorDescriptor folded) {
    FloatGrid grid = FloatGrid.of(folded.dtype());
    return (actual, expected) ->
        isWithinRounding(Math.abs(actual - expected), Math.abs(expected), grid);
  }

  private static boolean isWithinRounding(double error, double magnitude, FloatGrid grid) {
    return Double.isFinite(error)
        && error <= ARITHMETIC_TOLERANCE * magnitude + 2 * grid.getUlp(magnitude);
  }

  private void recordFolded(Operand folded, ByteSource expectedFloats) {
    TensorDescriptor actual = folded.tensor();
    TensorDescriptor expected = actual.withData(DType.FLOAT32, actual.shape(), expectedFloats);
    List<TensorDescriptor> inputs =
        group.isBaseFolded ? List.of(expected, actual) : List.of(actual, expected);
    recordInputs(folded, folded.isPaired() ? inputs : List.of());
  }

  private void recordInputs(Operand operand, List<TensorDescriptor> inputs) {
    inputsByItem.put(operand.itemIndex(), inputs);
  }

  private boolean isUnused(Operand operand) {
    return !inputsByItem.containsKey(operand.itemIndex());
  }

  /** Reads a vector of the side that is not folded, or fills one with {@code defaultValue}. */
  private double[] readVector(@Nullable Operand operand, double defaultValue) {
    if (operand != null) {
      return readPrefix(operand, false);
    }
    double[] values = new double[group.channelCount];
    Arrays.fill(values, defaultValue);
    return values;
  }

  /** Returns a whole vector, or the first values of a weight. */
  private double[] readPrefix(Operand operand, boolean isFolded) {
    int count = operand.tensor().shape().rank() == 1 ? group.channelCount : PREFIX_LENGTH;
    return prefixes.computeIfAbsent(
        new TensorKey(operand.itemIndex(), isFolded),
        key -> DoubleBatches.readPrefix(operand.tensor(), count, session));
  }
}
