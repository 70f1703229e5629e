package io.tensorckpt.diff;

import io.tensorckpt.aggregate.FloatArrayMath;
import io.tensorckpt.aggregate.LshIndex;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.Threads;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.FloatBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Pairs tensors by a small sample of their values. No tensor is read whole. */
final class ValuePairing {
  private static final int SAMPLE_SIDE = 32;
  private static final double MIN_CORRELATION = 0.5;

  /** In standard errors of the correlation of unrelated samples. */
  private static final double SIGNIFICANCE = 5.5;

  /** The largest ratio of the nearest candidate's distance to the second nearest's. */
  private static final double MAX_DISTANCE_RATIO = 0.8;

  /**
   * @param values a corner of a matrix, which is the same corner of its transpose
   */
  private record Sample(String key, TensorDescriptor tensor, float[] values, boolean isTransposed) {
    Shape shape() {
      return isTransposed ? Shape.of(tensor.shape().dim(1), tensor.shape().dim(0)) : tensor.shape();
    }

    Sample transposed() {
      int rows = (int) Math.min(SAMPLE_SIDE, tensor.shape().dim(0));
      int columns = values.length / rows;
      float[] transposedValues = new float[values.length];
      for (int i = 0; i < values.length; i++) {
        transposedValues[i % columns * rows + i / columns] = values[i];
      }
      return new Sample(key, tensor, transposedValues, true);
    }
  }

  private final MatchState state;

  private ValuePairing(MatchState state) {
    this.state = state;
  }

  static void pairByValues(MatchState state, FileAccess access) {
    Map<Shape, List<Sample>> loaded =
        groupByShape(readSamples(state.loaded, state.base, access).stream());
    Map<Shape, List<Sample>> base =
        groupByShape(
            readSamples(state.base, state.loaded, access).stream()
                .flatMap(it ->
                    it.tensor.shape().rank() == 2
                        ? Stream.of(it, it.transposed())
                        : Stream.of(it)));
    ValuePairing pairing = new ValuePairing(state);
    Predicate<Shape> isMatrix = shape -> shape.rank() >= 2 && shape.numel() >= SAMPLE_SIDE;
    int before = state.matches.size();
    for (boolean matrices : List.of(true, false)) {
      loaded.forEach((shape, samples) -> {
        if (isMatrix.test(shape) == matrices) {
          pairing.pairGroup(samples, base.getOrDefault(shape, List.of()), !matrices);
        }
      });
      // Norms and biases are similar in any two models, so they pair only after some matrix has.
      if (state.matches.size() == before && loaded.keySet().stream().anyMatch(isMatrix)) {
        return;
      }
    }
  }

  private static Map<Shape, List<Sample>> groupByShape(Stream<Sample> samples) {
    return samples.collect(
        Collectors.groupingBy(Sample::shape, LinkedHashMap::new, Collectors.toList()));
  }

  private static List<Sample> readSamples(
      Map<String, TensorDescriptor> side, Map<String, TensorDescriptor> other, FileAccess access) {
    Set<Long> sizes =
        other.values().stream().map(TensorDescriptor::numel).collect(Collectors.toSet());
    List<Map.Entry<String, TensorDescriptor>> candidates =
        side.entrySet().stream()
            .filter(it -> isReal(it.getValue()) && sizes.contains(it.getValue().numel()))
            .toList();
    int threads =
        candidates.stream().allMatch(it -> it.getValue().data().isLocal())
            ? Threads.CORE_COUNT
            : Threads.MAX_CONCURRENT_REQUESTS;
    List<List<Map.Entry<String, TensorDescriptor>>> batches =
        Batches.partitionBySize(candidates, it -> 1, (candidates.size() + threads - 1) / threads);
    return access.threads().map(threads, batches, batch -> readBatch(batch, access)).stream()
        .flatMap(List::stream)
        .toList();
  }

  private static List<Sample> readBatch(
      List<Map.Entry<String, TensorDescriptor>> batch, FileAccess access) {
    try (ReadSession session = new ReadSession(access)) {
      return batch.stream()
          .map(it ->
              new Sample(it.getKey(), it.getValue(), readCorner(it.getValue(), session), false))
          .toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static boolean isReal(TensorDescriptor tensor) {
    return tensor.numel() > 0
        && tensor.undecoded() == null
        && tensor.dtype() != DType.STRING
        && tensor.dtype().kind() != DType.Kind.COMPLEX;
  }

  private static float[] readCorner(TensorDescriptor tensor, ReadSession session) {
    Shape shape = tensor.shape();
    boolean hasRows = shape.rank() == 2 || (shape.rank() > 2 && shape.stride(0) > 1);
    long stride = hasRows ? shape.stride(0) : shape.numel();
    int rows = hasRows ? (int) Math.min(SAMPLE_SIDE, shape.dim(0)) : 1;
    int columns = (int) Math.min(hasRows ? SAMPLE_SIDE : SAMPLE_SIDE * SAMPLE_SIDE, stride);
    float[] corner = new float[rows * columns];
    try {
      Values values = Values.of(tensor, session);
      for (int row = 0; row < rows; row++) {
        values.prefetch(row * stride, columns);
      }
      for (int row = 0; row < rows; row++) {
        values.read(row * stride, corner, row * columns, columns);
      }
    } catch (FileReadException | InvalidDataException | UncheckedIOException e) {
      // The tensor stays unmatched, so the diff cannot pass.
      Arrays.fill(corner, Float.NaN);
    }
    return corner;
  }

  private void pairGroup(List<Sample> loaded, List<Sample> base, boolean allowsConstants) {
    // Equal samples pair in their order, since it cannot matter which goes with which.
    Map<FloatBuffer, Deque<Sample>> equal = new HashMap<>();
    base.forEach(sample ->
        equal
            .computeIfAbsent(FloatBuffer.wrap(sample.values), key -> new ArrayDeque<>())
            .add(sample));
    Set<FloatBuffer> duplicates = findDuplicates(loaded);
    duplicates.addAll(findDuplicates(base));
    for (Sample sample : loaded) {
      FloatBuffer values = FloatBuffer.wrap(sample.values);
      Deque<Sample> equalSamples = equal.getOrDefault(values, new ArrayDeque<>());
      boolean isInformative =
          FloatArrayMath.norm(subtractMean(sample.values)) > 0
              || (allowsConstants && Float.isFinite(sample.values[0]));
      while (isInformative && !equalSamples.isEmpty() && isUnmatched(sample, state.loaded)) {
        tryPair(sample, equalSamples.remove(), duplicates.contains(values));
      }
    }
    pairNearest(
        loaded.stream().filter(it -> isUnmatched(it, state.loaded)).toList(),
        base.stream().filter(it -> isUnmatched(it, state.base)).toList());
  }

  private static Set<FloatBuffer> findDuplicates(List<Sample> samples) {
    Set<FloatBuffer> seen = new HashSet<>();
    return samples.stream()
        .map(sample -> FloatBuffer.wrap(sample.values))
        .filter(values -> !seen.add(values))
        .collect(Collectors.toCollection(HashSet::new));
  }

  private void pairNearest(List<Sample> loaded, List<Sample> base) {
    List<float[]> centeredValues = base.stream().map(it -> subtractMean(it.values)).toList();
    LshIndex index = new LshIndex(centeredValues);
    record Proposal(Sample loaded, Sample base, double distance) {}
    List<Proposal> proposals = new ArrayList<>();
    for (Sample sample : loaded) {
      float[] centered = subtractMean(sample.values);
      int nearest = -1;
      double minDistance = Double.POSITIVE_INFINITY;
      double secondDistance = minDistance;
      for (int candidate : index.findCandidates(centered)) {
        double distance = FloatArrayMath.distance(sample.values, base.get(candidate).values);
        if (distance < minDistance) {
          secondDistance = minDistance;
          minDistance = distance;
          nearest = candidate;
        } else if (distance < secondDistance) {
          secondDistance = distance;
        }
      }
      if (nearest >= 0
          && minDistance < MAX_DISTANCE_RATIO * secondDistance
          && areRelated(centered, centeredValues.get(nearest))) {
        proposals.add(new Proposal(sample, base.get(nearest), minDistance));
      }
    }
    proposals.stream()
        .sorted(Comparator.comparingDouble(Proposal::distance))
        .forEach(it -> tryPair(it.loaded, it.base, false));
  }

  private static boolean areRelated(float[] first, float[] other) {
    double chanceCorrelation = Math.tanh(SIGNIFICANCE / Math.sqrt(Math.max(0, first.length - 3)));
    return FloatArrayMath.cosine(first, other) > Math.max(MIN_CORRELATION, chanceCorrelation);
  }

  private static boolean isUnmatched(Sample sample, Map<String, TensorDescriptor> side) {
    return side.containsKey(sample.key);
  }

  private void tryPair(Sample loaded, Sample base, boolean isAmbiguous) {
    if (isUnmatched(base, state.base)) {
      state.base.put(base.key, base.isTransposed ? base.tensor.transpose() : base.tensor);
      state.pairKeys(
          loaded.key,
          base.key,
          Match.BY_VALUE
              + (base.isTransposed ? Match.TRANSPOSED_SUFFIX : "")
              + (isAmbiguous ? Match.AMBIGUOUS_SUFFIX : ""));
    }
  }

  private static float[] subtractMean(float[] values) {
    double sum = 0;
    for (float value : values) {
      sum += value;
    }
    float[] centeredValues = new float[values.length];
    for (int i = 0; i < values.length; i++) {
      centeredValues[i] = (float) (values[i] - sum / values.length);
    }
    return centeredValues;
  }
}
