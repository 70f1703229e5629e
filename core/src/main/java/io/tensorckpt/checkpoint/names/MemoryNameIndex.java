package io.tensorckpt.checkpoint.names;

import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** The stored tensors of one model, by the names of the parameters that they are loaded into. */
public final class MemoryNameIndex {
  private final Map<String, List<MemoryName>> partsByName = new LinkedHashMap<>();

  public MemoryNameIndex(TransformersNames names, Set<String> storedNames) {
    Set<String> convertedNames = new HashSet<>();
    for (String storedName : storedNames) {
      for (MemoryName part : names.listMemoryNames(storedName)) {
        if (part.operation() != Operation.RENAME || !part.name().equals(storedName)) {
          partsByName.computeIfAbsent(part.name(), name -> new ArrayList<>()).add(part);
          convertedNames.add(storedName);
        }
      }
    }
    // A stored name that no rule changes denotes its own tensor. One that a rule changes, and that
    // another tensor is renamed to, is ambiguous.
    partsByName
        .keySet()
        .removeIf(name -> storedNames.contains(name) && !convertedNames.contains(name));
    partsByName.forEach((name, parts) -> {
      if (storedNames.contains(name)
          && parts.stream().noneMatch(part -> part.storedName().equals(name))) {
        parts.add(MemoryName.of(name, name, Operation.RENAME));
      }
    });
  }

  /** Returns the names that denote something else than the stored tensor of that name. */
  public Set<String> getNames() {
    return Collections.unmodifiableSet(partsByName.keySet());
  }

  /** Returns the parts of a parameter; empty unless {@link #getNames} contains {@code name}. */
  public List<MemoryName> listParts(String name) {
    return Collections.unmodifiableList(partsByName.getOrDefault(name, List.of()));
  }
}
