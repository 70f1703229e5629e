package io.tensorckpt.scan;

import io.tensorckpt.aggregate.DoubleBatches;
import io.tensorckpt.aggregate.RoundingRelation;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/** Base tensors of one shape. Items share an instance, so a task samples each tensor once. */
final class MoveCandidates implements DiffScan.ExplanationInput {
  private static final long serialVersionUID = 1;

  /** Bounds the reads and the serialized size of a task. */
  static final int MAX_SIZE = 512;

  private static final int PREFIX_LENGTH = 64;

  /** Bounds the full reads for one tensor, if many candidates have the same prefix. */
  private static final int MAX_VERIFICATIONS = 8;

  private record Sample(TensorDescriptor tensor, double[] prefix) {}

  private record Samples(List<Sample> samples) implements ReadSession.CachedState {}

  private final List<TensorDescriptor> tensors;

  MoveCandidates(List<TensorDescriptor> tensors) {
    this.tensors = List.copyOf(tensors);
  }

  /** Returns whether {@code loaded} equals a candidate that is not constant, within rounding. */
  boolean containsEqual(TensorDescriptor loaded, ReadSession session) {
    double[] prefix =
        DoubleBatches.readPrefix(loaded, PREFIX_LENGTH, session.forInput(Sample.class));
    return getSamples(session).stream()
        .filter(it -> createRelation(loaded, it).addAll(prefix, it.prefix, prefix.length))
        .limit(MAX_VERIFICATIONS)
        .anyMatch(it -> createRelation(loaded, it).verify(loaded, it.tensor, session));
  }

  private static RoundingRelation createRelation(TensorDescriptor loaded, Sample candidate) {
    return RoundingRelation.ofDistinctValues(loaded.dtype(), candidate.tensor.dtype());
  }

  private List<Sample> getSamples(ReadSession session) {
    ReadSession cache = session.forInput(Samples.class);
    try {
      return cache.getOrOpen(this, () -> readSamples(cache.forInput(Sample.class))).samples;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private Samples readSamples(ReadSession session) {
    for (TensorDescriptor tensor : tensors) {
      Values.of(tensor, session).prefetch(0, Math.min(PREFIX_LENGTH, tensor.numel()));
    }
    List<Sample> samples = new ArrayList<>();
    for (TensorDescriptor tensor : tensors) {
      try {
        samples.add(new Sample(tensor, DoubleBatches.readPrefix(tensor, PREFIX_LENGTH, session)));
      } catch (FileReadException e) {
        // An unreadable candidate must fail its own row, and not the rows of other tensors.
      }
    }
    return new Samples(samples);
  }
}
