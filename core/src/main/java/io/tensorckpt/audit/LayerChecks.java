package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Compares the layers of a checkpoint with each other. It uses the stored headers, so a filter or a
 * transform does not make a tensor appear to be missing.
 */
final class LayerChecks {
  private LayerChecks() {}

  static List<Finding> check(Checkpoint checkpoint) {
    if (checkpoint.failure() != null || checkpoint.isTrainingState() || checkpoint.isPartial()) {
      return List.of();
    }
    Map<List<Object>, List<Finding>> findingsByPattern = new LinkedHashMap<>();
    for (LayerStack stack : LayerStack.findAll(checkpoint.untransformedTensors())) {
      List<List<Integer>> groups = stack.groupByTensorNames();
      List<LayerStack.Deviation> deviations = new ArrayList<>();
      groups.forEach(group -> deviations.addAll(SiblingShapeCheck.check(stack, group)));
      // An adapter may target any subset of the modules.
      if (checkpoint.role() == Role.MODEL) {
        deviations.addAll(MissingTensorCheck.check(stack, groups));
      }
      for (LayerStack.Deviation deviation : deviations) {
        String name = stack.prefix() + deviation.index() + deviation.suffix();
        findingsByPattern
            .computeIfAbsent(
                List.of(
                    new IndexedName(stack.prefix()).toPattern(),
                    deviation.index(),
                    deviation.suffix()),
                key -> new ArrayList<>())
            .add(new Finding(checkpoint.path(), name, null, deviation.kind(), deviation.detail()));
      }
    }
    // A deviation of an inner stack that several outer layers share is part of the architecture.
    Map<String, Finding> findingsByName = new LinkedHashMap<>();
    findingsByPattern.values().stream()
        .filter(findings ->
            findings.size() == 1
                || new IndexedName(findings.get(0).getNameOrEmpty()).findExpertPosition() >= 0)
        .flatMap(List::stream)
        .forEach(finding -> findingsByName.putIfAbsent(finding.getNameOrEmpty(), finding));
    return findingsByName.isEmpty() ? List.of() : applyTransforms(checkpoint, findingsByName);
  }

  /**
   * Renames the findings as the transforms rename their tensors, and drops those of excluded
   * tensors.
   */
  private static List<Finding> applyTransforms(
      Checkpoint checkpoint, Map<String, Finding> findingsByStoredName) {
    List<Finding> findings = new ArrayList<>();
    Set<String> selectedPatterns = new HashSet<>();
    for (TensorDescriptor tensor : checkpoint.readableTensors()) {
      selectedPatterns.add(new IndexedName(tensor.storedName()).toPattern());
      selectedPatterns.add(new IndexedName(tensor.name()).toPattern());
      Finding finding = findingsByStoredName.get(tensor.storedName());
      if (finding != null && finding.kind() == FindingKind.SHAPE_MISMATCH) {
        findings.add(
            new Finding(checkpoint.path(), tensor.name(), null, finding.kind(), finding.detail()));
      }
    }
    findingsByStoredName.values().stream()
        .filter(it ->
            it.kind() == FindingKind.MISSING_TENSOR
                && selectedPatterns.contains(new IndexedName(it.getNameOrEmpty()).toPattern()))
        .forEach(findings::add);
    return findings;
  }
}
