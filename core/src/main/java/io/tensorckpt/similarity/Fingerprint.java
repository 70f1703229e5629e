package io.tensorckpt.similarity;

import io.tensorckpt.aggregate.FloatArrayMath;
import io.tensorckpt.aggregate.LshIndex;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/** One vector for a whole model. It only selects the candidates for a full comparison. */
public record Fingerprint(String checkpoint, float[] vector) implements Serializable {
  /** In a larger bucket, each model is compared with only this many on either side. */
  private static final int WINDOW = 48;

  /** A model that may be near another. */
  public record Candidate(String checkpoint, String relative, double distance)
      implements Serializable {}

  /** Returns its LSH buckets, given the number of models. Similar fingerprints share some. */
  public long[] computeBuckets(long modelCount) {
    return modelCount <= LshIndex.EXHAUSTIVE_SEARCH_LIMIT
        ? new long[1]
        : LshIndex.computeKeys(vector, modelCount);
  }

  /** Returns the nearest few of each member of a bucket. */
  public static List<Candidate> findCandidates(long bucket, List<Fingerprint> members, int top) {
    // A large family fills whole buckets. Each bucket sorts by a different coordinate, so that a
    // model has different neighbors in each.
    List<Fingerprint> ordered =
        members.stream()
            .sorted(
                Comparator.comparingDouble(
                        (Fingerprint it) -> it.vector[Math.floorMod(bucket, it.vector.length)])
                    .thenComparing(Fingerprint::checkpoint))
            .toList();
    int radius = ordered.size() <= LshIndex.EXHAUSTIVE_SEARCH_LIMIT ? ordered.size() : WINDOW;
    List<Candidate> found = new ArrayList<>();
    for (int i = 0; i < ordered.size(); i++) {
      Fingerprint member = ordered.get(i);
      List<Candidate> neighbors = new ArrayList<>();
      for (Fingerprint other :
          ordered.subList(Math.max(0, i - radius), Math.min(ordered.size(), i + radius + 1))) {
        if (other.vector.length != member.vector.length) {
          throw new IllegalArgumentException(
              "the sketches of %s and %s have different lengths"
                  .formatted(member.checkpoint, other.checkpoint));
        } else if (!other.checkpoint.equals(member.checkpoint)) {
          neighbors.add(
              new Candidate(
                  member.checkpoint,
                  other.checkpoint,
                  FloatArrayMath.distance(member.vector, other.vector)));
        }
      }
      found.addAll(selectCandidates(neighbors, top));
    }
    return found;
  }

  public static int getCandidateCount(int top) {
    return 2 * top + 4;
  }

  /** Selects those of one model's candidates that are compared in full. */
  public static List<Candidate> selectCandidates(List<Candidate> candidates, int top) {
    return candidates.stream()
        .distinct()
        .sorted(Comparator.comparingDouble(Candidate::distance).thenComparing(Candidate::relative))
        .limit(getCandidateCount(top))
        .toList();
  }
}
