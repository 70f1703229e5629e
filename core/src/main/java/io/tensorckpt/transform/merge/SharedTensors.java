package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * A PyTorch file lists a tied parameter under each of its names, and a safetensors file under one.
 */
final class SharedTensors {
  private SharedTensors() {}

  /**
   * Returns {@code tensors} with the aliases that only {@code reference} lists, and without those
   * that it omits.
   */
  static List<TensorDescriptor> alignNames(
      List<TensorDescriptor> tensors, List<TensorDescriptor> reference) {
    Map<String, TensorDescriptor> tensorsByName = new LinkedHashMap<>();
    tensors.forEach(tensor -> tensorsByName.put(tensor.name(), tensor));
    Set<String> referenceNames =
        reference.stream().map(TensorDescriptor::name).collect(Collectors.toSet());
    if (referenceNames.equals(tensorsByName.keySet())) {
      return tensors;
    }
    for (List<String> aliases : groupAliases(reference)) {
      List<TensorDescriptor> listed =
          aliases.stream().filter(tensorsByName::containsKey).map(tensorsByName::get).toList();
      if (listed.size() == 1) {
        aliases.forEach(alias -> tensorsByName.putIfAbsent(alias, listed.get(0).withName(alias)));
      }
    }
    for (List<String> aliases : groupAliases(tensors)) {
      if (aliases.stream().filter(referenceNames::contains).count() == 1) {
        aliases.stream()
            .filter(alias -> !referenceNames.contains(alias))
            .forEach(tensorsByName::remove);
      }
    }
    return List.copyOf(tensorsByName.values());
  }

  /** Groups the names of the tensors that have the same stored bytes, dtype and shape. */
  private static Collection<List<String>> groupAliases(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .filter(tensor -> tensor.numel() > 0)
        .collect(
            Collectors.groupingBy(
                tensor -> List.<Object>of(tensor.data(), tensor.dtype(), tensor.shape()),
                Collectors.mapping(TensorDescriptor::name, Collectors.toList())))
        .values();
  }
}
