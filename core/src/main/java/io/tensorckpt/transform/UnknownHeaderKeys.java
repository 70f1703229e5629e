package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;

/** Guards the steps that interpret weights against header keys whose effect is unknown. */
public final class UnknownHeaderKeys {
  private static final int MAX_REPORTED_KEYS = 32;

  private UnknownHeaderKeys() {}

  /**
   * Marks all {@code tensors} as undecoded if a header of the checkpoint sets an unknown key that
   * {@code ignoreConfigKeys} does not list. Otherwise returns them unchanged.
   */
  public static List<TensorDescriptor> markUndecoded(
      List<TensorDescriptor> tensors, Transform.Context context) {
    return findFailureReason(context.checkpoint(), context.configs()::isIgnored)
        .map(reason ->
            Transforms.mapTensors(
                tensors,
                tensor ->
                    tensor.undecoded() == null
                        ? tensor.withDecodingFailure(new DecodingFailure(reason, tensor.data()))
                        : tensor))
        .orElse(tensors);
  }

  /**
   * Guards a write, whose output does not keep the header's keys.
   *
   * @throws FileReadException if a header sets an unknown key that is not in {@code ignoredKeys}
   */
  public static void requireNone(Checkpoint checkpoint, Set<String> ignoredKeys) {
    Optional<String> reason = findFailureReason(checkpoint, ignoredKeys::contains);
    if (reason.isPresent()) {
      throw new FileReadException(checkpoint.path(), reason.get(), FailureKind.REFUSED);
    }
  }

  private static Optional<String> findFailureReason(
      Checkpoint checkpoint, Predicate<String> isIgnored) {
    List<String> keys =
        checkpoint.inspections().stream()
            .flatMap(inspection -> inspection.metadata().unknownKeys().stream())
            .filter(isIgnored.negate())
            .distinct()
            .limit(MAX_REPORTED_KEYS)
            .toList();
    if (keys.isEmpty()) {
      return Optional.empty();
    }
    return Optional.of(
        "the header sets unknown keys that may change the meaning of the weights. If they do not, set ignoreConfigKeys="
            + String.join(",", keys));
  }
}
