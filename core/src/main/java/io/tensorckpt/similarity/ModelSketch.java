package io.tensorckpt.similarity;

import io.tensorckpt.aggregate.FloatArrayMath;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The sketches of one model's tensors, without its training state. */
public record ModelSketch(String checkpoint, List<ModelSketch.Entry> tensors)
    implements Serializable {
  /**
   * Above this element count, matrices have equal weight in a fingerprint. Smaller ones are often a
   * task's head.
   */
  private static final long MAX_WEIGHTED_ELEMENTS = 1 << 18;

  /**
   * One tensor.
   *
   * @param sketch empty for strings, complex numbers, and tensors that could not be read
   * @param sha256 null if it was not computed
   */
  public record Entry(
      String name, DType dtype, Shape shape, float[] sketch, @Nullable String sha256)
      implements Serializable {
    /** Stands for the tensors that an error hides, and equals no tensor. */
    public static final Entry UNREADABLE =
        new Entry("\0unreadable", DType.STRING, Shape.of(), new float[0], null);

    public static Entry of(
        TensorMetadata tensor, double @Nullable [] sketch, @Nullable String sha256) {
      float[] floats = new float[sketch == null ? 0 : sketch.length];
      for (int i = 0; sketch != null && i < floats.length; i++) {
        floats[i] = (float) sketch[i];
      }
      return new Entry(tensor.name(), tensor.dtype(), tensor.shape(), floats, sha256);
    }

    Entry withSha256(@Nullable String newSha256) {
      return new Entry(name, dtype, shape, sketch, newSha256);
    }

    /** Returns whether it is a floating-point tensor with a sketch. */
    boolean isWeight() {
      return sketch.length > 0 && !dtype.isInteger() && dtype != DType.STRING;
    }

    /** Compares checksums where possible, since a sketch rounds to float32. NaN equals nothing. */
    boolean hasSameValues(Entry other) {
      if (!shape.equals(other.shape) || !Double.isFinite(computeNorm())) {
        return false;
      } else if (sha256 != null && other.sha256 != null && dtype == other.dtype) {
        return sha256.equals(other.sha256);
      }
      return sketch.length > 0 && dtype != DType.STRING && Arrays.equals(sketch, other.sketch);
    }

    /**
     * Returns whether it can show a relation. Norms, biases and fixed masks are similar in any two
     * models.
     */
    boolean isInformative() {
      return Arrays.stream(shape.dims()).filter(dim -> dim > 1).count() >= 2
          && !name.matches("(?s).*(\\.bias|mask)")
          && computeNorm() > 0
          && Double.isFinite(computeNorm());
    }

    double computeNorm() {
      return FloatArrayMath.norm(sketch);
    }

    double distanceTo(Entry other) {
      return FloatArrayMath.distance(sketch, other.sketch);
    }
  }

  public ModelSketch {
    List<Entry> readable =
        tensors.stream().filter(entry -> !entry.name.equals(Entry.UNREADABLE.name)).toList();
    if (readable.stream().map(it -> it.sketch.length).filter(it -> it > 0).distinct().count() > 1
        || readable.stream().map(Entry::name).distinct().count() < readable.size()) {
      throw new IllegalArgumentException(
          "the rows of " + checkpoint + " repeat a tensor, or have sketches of several lengths");
    }
    tensors = tensors.stream().sorted(Comparator.comparing(Entry::name)).toList();
  }

  /** Returns whether it has a floating-point tensor with a sketch, as a comparison requires. */
  public boolean hasWeights() {
    return tensors.stream().anyMatch(Entry::isWeight);
  }

  /** Returns a copy with only the floating-point tensors that have a sketch. */
  ModelSketch selectWeights() {
    return tensors.stream().allMatch(Entry::isWeight)
        ? this
        : new ModelSketch(checkpoint, tensors.stream().filter(Entry::isWeight).toList());
  }

  /** Returns a unit vector for the whole model, independent of the tensors' names and order. */
  public Fingerprint computeFingerprint() {
    List<Entry> weights = selectWeights().tensors;
    float[] sum = new float[weights.get(0).sketch.length];
    for (Entry entry : weights) {
      double factor =
          entry.isInformative()
              ? Math.sqrt((double) Math.min(MAX_WEIGHTED_ELEMENTS, entry.shape.numel()))
                  / entry.computeNorm()
              : 0;
      for (int i = 0; factor > 0 && i < sum.length; i++) {
        sum[i] += (float) (factor * entry.sketch[i]);
      }
    }
    double norm = FloatArrayMath.norm(sum);
    for (int i = 0; norm > 0 && i < sum.length; i++) {
      sum[i] = (float) (sum[i] / norm);
    }
    return new Fingerprint(checkpoint, sum);
  }
}
