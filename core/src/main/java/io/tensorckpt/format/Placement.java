package io.tensorckpt.format;

import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The position of one rank's shard in the global tensor. */
public sealed interface Placement extends Serializable {
  /** Returns the name of the global tensor. */
  String name();

  /**
   * A shard at explicit offsets.
   *
   * @param globalShape the global shape, or null if the file does not store it
   */
  record Box(String name, @Nullable Shape globalShape, Shape origin) implements Placement {}

  /**
   * A shard of a DTensor.
   *
   * @param splits one for each axis of the mesh
   * @param coordinates this rank's index on each axis of the mesh
   */
  record OnMesh(String name, Shape globalShape, List<Split> splits, Shape coordinates)
      implements Placement {}

  /**
   * @param axis the sharded tensor axis, or -1 if the tensor is replicated
   * @param interleaving the number of segments of the axis that are each sharded
   */
  record Split(int axis, long interleaving) implements Serializable {}

  /** A placement that cannot be merged. The rank's own tensor can still be read. */
  record Unknown(String name, String reason) implements Placement {}
}
