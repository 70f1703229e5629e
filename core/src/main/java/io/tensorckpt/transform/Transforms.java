package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;

/** The transforms that a query's options request, in the order in which they apply. */
public record Transforms(List<Transform> steps) implements Serializable {
  public boolean changesNames() {
    return steps.stream().anyMatch(Transform::changesNames);
  }

  public boolean containsStep(Class<? extends Transform> type) {
    return steps.stream().anyMatch(type::isInstance);
  }

  /** Returns the transformed checkpoint, which is marked as failed if a step throws. */
  public Checkpoint apply(Transform.Context context) {
    Checkpoint checkpoint = context.checkpoint();
    try {
      List<TensorDescriptor> tensors = checkpoint.readableTensors();
      for (Transform step : steps) {
        tensors = step.apply(tensors, context);
      }
      return checkpoint.withTensors(tensors);
    } catch (InvalidDataException e) {
      return checkpoint.withFailure(
          FileReadException.of(checkpoint.path(), e).withKind(FailureKind.REFUSED));
    } catch (IOException | FileReadException e) {
      // ignoreCorruptFiles must not drop this checkpoint because of a corrupt adapter or partner.
      FileReadException failure = FileReadException.of(checkpoint.path(), e);
      return checkpoint.withFailure(
          failure.isCorrupt() ? failure.withKind(FailureKind.REFUSED) : failure);
    }
  }

  /** Applies {@code change} to each tensor, and adds the tensor's name to any error. */
  public static List<TensorDescriptor> mapTensors(
      List<TensorDescriptor> tensors, UnaryOperator<TensorDescriptor> change) {
    List<TensorDescriptor> changed = new ArrayList<>(tensors.size());
    for (TensorDescriptor tensor : tensors) {
      try {
        changed.add(change.apply(tensor));
      } catch (InvalidDataException e) {
        throw tensor.wrapReadFailure(e).withKind(FailureKind.REFUSED);
      }
    }
    return changed;
  }

  /** Returns {@code tensors}, or throws if two have the same name. */
  public static List<TensorDescriptor> requireDistinctNames(List<TensorDescriptor> tensors) {
    Map<String, TensorDescriptor> byName = new HashMap<>();
    for (TensorDescriptor tensor : tensors) {
      TensorDescriptor other = byName.put(tensor.name(), tensor);
      if (other != null) {
        throw new InvalidDataException(
            "tensors '%s' and '%s' would both be named '%s'",
            other.storedName(), tensor.storedName(), tensor.name());
      }
    }
    return tensors;
  }
}
