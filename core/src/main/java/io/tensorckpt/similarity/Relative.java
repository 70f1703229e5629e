package io.tensorckpt.similarity;

import io.tensorckpt.scan.Failure;
import java.io.Serializable;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One of a model's nearest neighbors, or an error in place of them.
 *
 * @param rank from 1; 0 for an error
 */
public record Relative(
    String checkpoint, int rank, @Nullable Similarity similarity, @Nullable Failure error)
    implements Serializable {
  public static List<Relative> rankAll(List<Similarity> nearestFirst) {
    return IntStream.range(0, nearestFirst.size())
        .mapToObj(
            i -> new Relative(nearestFirst.get(i).checkpoint(), i + 1, nearestFirst.get(i), null))
        .toList();
  }
}
