package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.util.Comparator;
import java.util.List;
import java.util.function.Function;

/**
 * Maps one checkpoint's tensor descriptors to others, while a query is planned.
 *
 * <p>A transform reads headers and configs, but no weights: it changes values by wrapping a
 * tensor's {@link io.tensorckpt.source.ByteSource} in a source that computes them when read. One
 * instance serves every checkpoint of a query and is serialized with its options, so it must be
 * immutable.
 */
public interface Transform extends Serializable {
  /**
   * What a transform may consult. The caller owns these objects; a transform closes none of them.
   *
   * @param checkpoint the checkpoint that the tensors belong to, before any transform
   * @param configs the query's cache of JSON configs, through which all configs must be read
   * @param loader returns the untransformed checkpoints under a path, including failed ones. It
   *     caches by path, and throws an unchecked exception if the path does not exist
   */
  record Context(
      Checkpoint checkpoint, ConfigFiles configs, Function<String, List<Checkpoint>> loader) {
    /** Returns the context in which to transform {@code other} within the same query. */
    public Context withCheckpoint(Checkpoint other) {
      return new Context(other, configs, loader);
    }

    public FileAccess access() {
      return configs.access();
    }

    /**
     * Selects the checkpoint that a model loader would: one with a standard file name, then the
     * least nested, then one in safetensors.
     *
     * @param path where {@code checkpoints} were found, for error messages
     * @param checkpoints the candidates; training state among them is ignored
     * @throws InvalidDataException if there is no candidate, or two are equally preferred
     * @throws io.tensorckpt.io.FileReadException if the selected checkpoint failed to load
     */
    public static Checkpoint selectPreferred(String path, List<Checkpoint> checkpoints) {
      Comparator<Checkpoint> preference =
          Comparator.comparing(
                  (Checkpoint it) -> !CheckpointFileNames.of(it.fileName()).isKnownToLoaders())
              .thenComparingLong(it -> PathUtils.listAncestors(it.directory()).count())
              .thenComparing(it -> !it.fileName().contains(CheckpointFileNames.EXTENSION));
      List<Checkpoint> models =
          checkpoints.stream().filter(it -> !it.isTrainingState()).sorted(preference).toList();
      if (models.isEmpty()) {
        throw InvalidDataException.invalidArgument("%s holds no model", path);
      } else if (models.size() > 1 && preference.compare(models.get(0), models.get(1)) == 0) {
        throw InvalidDataException.invalidArgument(
            "%s holds several checkpoints; name one, such as %s", path, models.get(0).path());
      } else if (models.get(0).failure() != null) {
        throw models.get(0).failure();
      }
      return models.get(0);
    }
  }

  /**
   * Transforms the tensors of one checkpoint. It is also called for training state, and for a
   * checkpoint that failed to load in part.
   *
   * @param tensors the output of the previous transform, which must not be modified
   * @param context the checkpoint and the query's shared state
   * @return the new descriptors in output order, with distinct names; may be {@code tensors} itself
   * @throws InvalidDataException if the result would be wrong or ambiguous. This fails only this
   *     checkpoint, and {@code ignoreCorruptFiles} does not suppress it
   * @throws IOException if a config or another checkpoint cannot be read
   */
  List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) throws IOException;

  /** Returns whether output names may differ from stored names, which views then also show. */
  default boolean changesNames() {
    return false;
  }
}
