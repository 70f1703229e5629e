package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * The checks that compare the values of several tensors of one checkpoint. The states of several
 * tasks can be merged.
 */
final class ModelChecks implements Serializable {
  private static final long serialVersionUID = 1;

  private record State(
      ZeroMatrixCheck zeroMatrices,
      ZeroLayerCheck zeroLayers,
      ZeroParameterCheck zeroParameters,
      ZeroShardCheck zeroShards,
      SiblingScaleCheck scales,
      DuplicateExpertCheck duplicateExperts,
      TiedHeadCheck tiedHead)
      implements Serializable {}

  private final Map<String, State> statesByCheckpoint = new HashMap<>();

  void add(TensorStats stats) {
    TensorMetadata tensor = stats.tensor();

    TensorStats.Distribution values = stats.getDistribution();
    if (tensor == null
        || stats.getNonFiniteCount() > 0
        || values == null
        || stats.index() != null
        || stats.undecodedReason() != null
        || !tensor.isWeight()) {
      return;
    }
    State state = getState(stats.checkpoint());
    state.zeroParameters.add(tensor, values);
    if (!isMatrix(tensor)) {
      return;
    }
    IndexedName name = new IndexedName(tensor.name());
    state.zeroMatrices.add(name, tensor, values);
    if (tensor.numel() >= ZeroMatrixCheck.MIN_ELEMENT_COUNT) {
      state.zeroLayers.add(name, tensor.name(), values.getMaxMagnitude() == 0);
    }
    state.zeroShards.add(name, tensor, stats);
    state.scales.add(name, tensor, values);
    state.duplicateExperts.add(name, tensor, values);
    state.tiedHead.add(stats);
  }

  void merge(ModelChecks other) {
    other.statesByCheckpoint.forEach((checkpoint, source) -> {
      State target = getState(checkpoint);
      target.zeroMatrices.merge(source.zeroMatrices);
      target.zeroLayers.merge(source.zeroLayers);
      target.zeroParameters.merge(source.zeroParameters);
      target.zeroShards.merge(source.zeroShards);
      target.scales.merge(source.scales);
      target.duplicateExperts.merge(source.duplicateExperts);
      target.tiedHead.merge(source.tiedHead);
    });
  }

  void finish(Consumer<Finding> findings) {
    statesByCheckpoint.forEach((checkpoint, state) -> {
      state.zeroMatrices.finish(checkpoint, state.zeroLayers.findIdentityProjections(), findings);
      state.zeroLayers.finish(checkpoint, findings);
      state.zeroParameters.finish(checkpoint, findings);
      state.zeroShards.finish(checkpoint, findings);
      state.scales.finish(checkpoint, findings);
      state.duplicateExperts.finish(checkpoint, findings);
      state.tiedHead.finish(findings);
    });
  }

  /** Appends each list of {@code source} to the list with the same key in {@code target}. */
  static <K, V> void mergeLists(Map<K, List<V>> target, Map<K, List<V>> source) {
    source.forEach(
        (key, values) -> target.computeIfAbsent(key, absent -> new ArrayList<>()).addAll(values));
  }

  private State getState(String checkpoint) {
    return statesByCheckpoint.computeIfAbsent(
        checkpoint,
        key ->
            new State(
                new ZeroMatrixCheck(),
                new ZeroLayerCheck(),
                new ZeroParameterCheck(),
                new ZeroShardCheck(),
                new SiblingScaleCheck(),
                new DuplicateExpertCheck(),
                new TiedHeadCheck()));
  }

  /** A tensor of shape {@code [1, 1, n]} is a vector. */
  static boolean isMatrix(TensorMetadata tensor) {
    return Arrays.stream(tensor.shape().dims()).filter(dim -> dim > 1).count() >= 2;
  }
}
