package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Validates a PEFT LoRA adapter without its base. An unsupported variant is not a defect. */
public final class AdapterValidator {
  /**
   * A module that PEFT cannot load.
   *
   * @param tensorName the stored name of one of the module's tensors
   * @param isMissing whether a factor is missing; otherwise one has the wrong shape
   */
  public record Defect(String tensorName, boolean isMissing, String detail) {}

  private AdapterValidator() {}

  /** Returns the defects of {@code checkpoint}; empty if it is not a whole PEFT adapter. */
  public static List<Defect> findDefects(Checkpoint checkpoint, ConfigFiles configs) {
    if (checkpoint.failure() != null || checkpoint.isPartial() || !Adapter.isAdapter(checkpoint)) {
      return List.of();
    }
    Collection<LoraModule> modules;
    try {
      modules = AdapterWeights.of(checkpoint.untransformedTensors()).listLoraModules();
    } catch (InvalidDataException unsupported) {
      return List.of();
    }
    AdapterConfig config = readSupportedConfig(checkpoint, configs);
    List<Defect> defects = new ArrayList<>();
    for (LoraModule module : modules) {
      Set<String> factors = Set.of(module.getFactorSuffix("A"), module.getFactorSuffix("B"));
      try {
        // An empty tensor has a finding of its own.
        if (factors.stream().map(module::getTensor).allMatch(it -> it.numel() > 0)) {
          validateRank(module, config);
        }
      } catch (InvalidDataException e) {
        boolean isMissing = !module.tensors().keySet().containsAll(factors);
        defects.add(new Defect(module.getFirstKey(), isMissing, String.valueOf(e.getMessage())));
      }
    }
    return List.copyOf(defects);
  }

  private static void validateRank(LoraModule module, @Nullable AdapterConfig config) {
    // In a grouped convolution, B has fewer columns than the rank.
    if (module.getFactorA().shape().rank() == 2) {
      module.getFactorB();
    }
    // The factors of stacked experts have one rank for each expert.
    if (config != null
        && config.listTargetParameters(AdapterWeights.removeWrappers(module.name())).isEmpty()) {
      config.requireRank(module.name(), module.getRank());
    }
  }

  private static @Nullable AdapterConfig readSupportedConfig(
      Checkpoint checkpoint, ConfigFiles configs) {
    try {
      return AdapterConfig.read(checkpoint.directory(), configs, 1);
    } catch (InvalidDataException | FileReadException unsupported) {
      return null;
    }
  }
}
