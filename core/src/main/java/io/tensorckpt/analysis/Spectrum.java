package io.tensorckpt.analysis;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * The result of a {@link SpectrumRequest}. A field is null if it was not requested.
 *
 * @param singularValues in descending order
 * @param metrics also null if the matrix is empty or not finite
 * @param lowRankChange also null unless a difference has low rank
 */
public record Spectrum(
    double @Nullable [] singularValues,
    @Nullable SpectrumMetrics metrics,
    @Nullable LowRankChange lowRankChange,
    SpectrumProfile profile)
    implements Serializable {}
