package io.tensorckpt.scan;

import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.analysis.SpectrumMetrics;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/** What the records of a stats scan and of a diff scan have in common. */
public interface TensorRecord extends Serializable {
  /** Returns the checkpoint that the record concerns: the loaded one, or else the base. */
  String getSubjectCheckpoint();

  /** Returns the tensor that the record concerns, or null if it concerns a whole checkpoint. */
  @Nullable TensorMetadata getSubject();

  /**
   * Returns the index along the option {@code axis}, or null if the record covers the whole tensor.
   */
  @Nullable Long index();

  @Nullable Failure error();

  /** Returns the number of NaN and Inf values; 0 if no values were read. */
  long getNonFiniteCount();

  /** Returns the spectrum of the tensor or of its change, or null if none was computed. */
  @Nullable Spectrum getSpectrum();

  default @Nullable SpectrumMetrics getSpectrumMetrics() {
    Spectrum spectrum = getSpectrum();
    return spectrum == null ? null : spectrum.metrics();
  }

  /** Returns the tensor's name, or "" if there is no tensor. */
  default String getName() {
    TensorMetadata tensor = getSubject();
    return tensor == null ? "" : tensor.name();
  }

  /** Returns {@link #getName}, followed by the index of a slice. */
  default String getDisplayName() {
    return index() == null ? getName() : getName() + "[" + index() + "]";
  }

  default boolean isTrainingState() {
    TensorMetadata tensor = getSubject();
    return tensor != null && tensor.isTrainingState();
  }

  default boolean isWeight() {
    TensorMetadata tensor = getSubject();
    return tensor != null && tensor.isWeight();
  }
}
