package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/**
 * The paths that a query loads. They relate the checkpoint that a transform receives to the other
 * loaded checkpoints.
 */
public record InputPaths(List<String> paths) implements Serializable {

  /** A checkpoint's position below a root directory. Its copies in other formats have the same. */
  private record Location(String directory, String stem) {
    static Location of(Checkpoint checkpoint, String root) {
      String directory = checkpoint.directory();
      return new Location(
          PathUtils.isWithin(directory, root) ? directory.substring(root.length()) : "",
          CheckpointFileNames.of(checkpoint.fileName()).stem());
    }
  }

  /**
   * Returns whether the context's checkpoint has no weights, so that {@code option} must leave it
   * unchanged.
   *
   * @throws InvalidDataException if no loaded checkpoint has weights
   */
  public boolean shouldSkip(Transform.Context context, String option) {
    Checkpoint checkpoint = context.checkpoint();
    if (isModel(checkpoint)) {
      return false;
    }

    if (paths.stream()
        .noneMatch(path -> context.loader().apply(path).stream().anyMatch(InputPaths::isModel))) {
      throw InvalidDataException.invalidArgument(
          "the option %s applies to nothing: the input has only training state, and no model weights",
          option);
    }
    return true;
  }

  /**
   * Returns the model under {@code partnerPath} that corresponds to the context's checkpoint: the
   * one at the same relative path, or else the only candidate that no other loaded model claims.
   *
   * @throws InvalidDataException if there is none, or it is ambiguous
   */
  public Checkpoint findPartner(String partnerPath, Transform.Context context) throws IOException {
    Checkpoint checkpoint = context.checkpoint();
    String partnerRoot = context.access().qualify(partnerPath);
    List<Checkpoint> models =
        context.loader().apply(partnerPath).stream().filter(InputPaths::isModel).toList();
    Optional<String> loadedRoot = findLoadedRoot(context);
    Location location =
        Location.of(
            checkpoint, loadedRoot.orElseGet(() -> inferRoot(checkpoint, models, partnerRoot)));
    List<Checkpoint> inSameDirectory =
        models.stream()
            .filter(it -> Location.of(it, partnerRoot).directory.equals(location.directory))
            .toList();
    List<Checkpoint> exactMatches =
        inSameDirectory.stream()
            .filter(it -> Location.of(it, partnerRoot).equals(location))
            .toList();
    if (!exactMatches.isEmpty()) {
      return Transform.Context.selectPreferred(partnerPath, exactMatches);
    }
    Checkpoint partner =
        Transform.Context.selectPreferred(
            partnerPath, inSameDirectory.isEmpty() ? models : inSameDirectory);
    Location partnerLocation = Location.of(partner, partnerRoot);
    boolean isDirectory = PathUtils.isWithin(partner.directory(), partnerRoot);
    boolean isClaimed =
        loadedRoot.isPresent()
            && context.loader().apply(loadedRoot.get()).stream()
                .filter(InputPaths::isModel)
                .map(it -> Location.of(it, loadedRoot.get()))
                .filter(other -> !other.equals(location))
                .anyMatch(other ->
                    isDirectory
                        ? other.directory.equals(partnerLocation.directory)
                        : other.equals(partnerLocation));
    if (isClaimed) {
      throw InvalidDataException.invalidArgument(
          "%s has no counterpart at the same relative path in %s; name the checkpoints to sum one by one",
          checkpoint.path(), partnerPath);
    }
    return partner;
  }

  /** Returns the loaded directory that contains the checkpoint; empty for a file or a glob. */
  private Optional<String> findLoadedRoot(Transform.Context context) throws IOException {
    for (String path : paths) {
      String root = context.access().qualify(path);
      if (PathUtils.isWithin(context.checkpoint().directory(), root)) {
        return Optional.of(root);
      }
    }
    return Optional.empty();
  }

  /**
   * Returns the highest ancestor below which the checkpoint has some partner's relative directory.
   */
  private static String inferRoot(
      Checkpoint checkpoint, List<Checkpoint> partners, String partnerRoot) {
    String directory = checkpoint.directory();
    return partners.stream()
        .map(partner -> Location.of(partner, partnerRoot).directory)
        .filter(directory::endsWith)
        .max(Comparator.comparingInt(String::length))
        .map(suffix -> directory.substring(0, directory.length() - suffix.length()))
        .orElse(directory);
  }

  /** A checkpoint that failed to load counts as a model, so that its failure is reported. */
  private static boolean isModel(Checkpoint checkpoint) {
    return !checkpoint.isTrainingState()
        && (checkpoint.failure() != null
            || !checkpoint.untransformedTensors().stream()
                .allMatch(TensorDescriptor::isTrainingState));
  }
}
