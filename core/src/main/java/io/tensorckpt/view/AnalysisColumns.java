package io.tensorckpt.view;

import io.tensorckpt.analysis.LowRankChange;
import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.analysis.SpectrumMetrics;
import io.tensorckpt.analysis.SpectrumProfile;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.audit.TensorLabels;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The labels and the spectrum columns, which {@code stats} and {@code diff} share. */
final class AnalysisColumns {
  static final String TOKEN = "token";

  private static final String SPECTRAL_NORM = "spectral_norm";
  private static final String STABLE_RANK = "stable_rank";
  private static final String EFFECTIVE_RANK = "effective_rank";
  private static final String ENERGY_RANK = "energy_rank";
  private static final String ALPHA = "alpha";
  private static final String CHANGE_RANK = "change_rank";
  private static final String REMOVED_DIRECTION = "removed_direction";

  private AnalysisColumns() {}

  static <T extends TensorRecord> void addColumns(Columns<T> columns, ReadOptions options) {
    boolean isByRow = options.find(Option.AXIS).equals(Optional.of(0));
    columns.addMetadata(
        "layer",
        ColumnType.INTEGER,
        TensorRecord::getSubject,
        it -> TensorLabels.of(it.name()).layer());
    columns.addColumn(
        "expert",
        ColumnType.INTEGER,
        isByRow ? ViewColumn.Availability.EXECUTION : ViewColumn.Availability.PLANNING,
        record -> TensorLabels.findExpert(record, isByRow));
    columns.addMetadata(
        "module",
        ColumnType.TEXT,
        TensorRecord::getSubject,
        it -> TensorLabels.of(it.name()).module());
    if (isByRow) {
      columns.addComputed(TOKEN, ColumnType.TEXT, TensorRecord::getSubject, TensorMetadata::token);
    }
    if (options.get(Option.SPECTRUM)) {
      Function<T, @Nullable SpectrumMetrics> metrics = TensorRecord::getSpectrumMetrics;
      columns.addComputed(SPECTRAL_NORM, ColumnType.DOUBLE, metrics, SpectrumMetrics::spectralNorm);
      columns.addComputed(STABLE_RANK, ColumnType.DOUBLE, metrics, SpectrumMetrics::stableRank);
      columns.addComputed(
          EFFECTIVE_RANK, ColumnType.DOUBLE, metrics, SpectrumMetrics::effectiveRank);
      columns.addComputed(ENERGY_RANK, ColumnType.LONG, metrics, SpectrumMetrics::energyRank);
      columns.addComputed(ALPHA, ColumnType.DOUBLE, metrics, SpectrumMetrics::alpha);
    }
  }

  /** Returns whether the options ask for columns that would be meaningless for quantized codes. */
  static boolean needDecodedWeights(ReadOptions options) {
    return options.get(Option.SPECTRUM)
        || options.get(Option.SINGULAR_VALUES) == SpectrumRequest.ALL
        || options.find(Option.QUANTIZATION_ERROR).isPresent();
  }

  static void addChangeColumns(Columns<TensorDiff> columns, ReadOptions options) {
    if (options.get(Option.SPECTRUM)) {
      columns.addComputed(
          CHANGE_RANK, ColumnType.INTEGER, TensorDiff::getLowRankChange, LowRankChange::rank);
      columns.addComputed(
          REMOVED_DIRECTION,
          ColumnType.DOUBLES,
          TensorDiff::getLowRankChange,
          LowRankChange::removedDirection);
    }
  }

  static SpectrumRequest createRequest(ReadOptions options, Set<String> required) {
    return new SpectrumRequest(
        required.contains(Columns.SINGULAR_VALUES) ? options.get(Option.SINGULAR_VALUES) : 0,
        Stream.of(SPECTRAL_NORM, STABLE_RANK, EFFECTIVE_RANK, ENERGY_RANK, ALPHA)
            .anyMatch(required::contains),
        required.contains(CHANGE_RANK) || required.contains(REMOVED_DIRECTION));
  }

  /** Returns null if {@code row} has no spectrum column. */
  static @Nullable Spectrum parseSpectrum(ViewRow row) {
    double[] values = row.findDoubles(Columns.SINGULAR_VALUES);
    if (values == null && !row.has(SPECTRAL_NORM)) {
      return null;
    }
    return new Spectrum(
        values,
        !row.has(SPECTRAL_NORM)
            ? null
            : new SpectrumMetrics(
                row.getDouble(SPECTRAL_NORM),
                row.getDouble(STABLE_RANK),
                row.getDouble(EFFECTIVE_RANK),
                row.getLong(ENERGY_RANK),
                row.findDouble(ALPHA)),
        !row.has(CHANGE_RANK)
            ? null
            : new LowRankChange((int) row.getLong(CHANGE_RANK), row.findDoubles(REMOVED_DIRECTION)),
        SpectrumProfile.of(values == null ? new double[0] : values));
  }
}
