package io.tensorckpt.report;

import io.tensorckpt.analysis.LowRankChange;
import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.analysis.SpectrumMetrics;
import io.tensorckpt.analysis.SpectrumProfile;
import io.tensorckpt.audit.TensorLabels;
import io.tensorckpt.report.Section.Line;
import io.tensorckpt.report.Section.LineChart;
import io.tensorckpt.report.Section.LineCharts;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.NormRatio;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Accumulates spectra and quantization errors into sections of a report. */
final class AnalysisSummary {
  private static final int MAX_SPECTRUM_CHARTS = 12;
  private static final int MAX_CHARTED_MODELS = 6;

  private final TableSize tableSize;
  private final boolean isDiff;
  private final PerModel<ModuleMetrics> modules;
  private final TopK<TensorRecord> spectra;
  private final TopK<TensorStats> sensitive;
  private final Map<String, NormRatio> errorsByScheme = new LinkedHashMap<>();

  AnalysisSummary(TableSize tableSize, boolean isDiff, ModelIndex models) {
    modules = new PerModel<>(models, ModuleMetrics::new);
    this.tableSize = tableSize;
    this.isDiff = isDiff;
    spectra = TopK.ofTensors(tableSize, TopK.descendingBy(AnalysisSummary::getSpectralNorm));
    sensitive =
        TopK.ofTensors(
            tableSize, TopK.descendingBy(stats -> Collections.max(getErrors(stats).values())));
  }

  private static double getSpectralNorm(TensorRecord record) {
    SpectrumMetrics metrics = record.getSpectrumMetrics();
    Spectrum spectrum = record.getSpectrum();
    if (metrics != null) {
      return metrics.spectralNorm();
    }
    return spectrum == null || spectrum.profile().values().length == 0
        ? 0
        : spectrum.profile().values()[0];
  }

  private static Map<String, Double> getErrors(TensorRecord record) {
    Map<String, Double> errors =
        record instanceof TensorStats stats ? stats.getQuantizationErrors() : null;
    return errors == null ? Map.of() : errors;
  }

  void add(TensorRecord record) {
    TensorMetadata tensor = record.getSubject();
    if (tensor == null
        || !tensor.isWeight()
        || (record.getSpectrum() == null && getErrors(record).isEmpty())) {
      return;
    }
    Map<String, Double> metrics = new LinkedHashMap<>();
    double spectralNorm = getSpectralNorm(record);
    if (spectralNorm > 0 && Double.isFinite(spectralNorm)) {
      spectra.add(record);
      metrics.putAll(listSpectrumMetrics(record));
    }
    if (record instanceof TensorStats stats && !getErrors(stats).isEmpty()) {
      sensitive.add(stats);
      double norm = stats.getDistribution() == null ? 0 : stats.getDistribution().l2Norm();
      getErrors(stats)
          .forEach((scheme, error) -> {
            errorsByScheme.computeIfAbsent(scheme, key -> new NormRatio()).add(error * norm, norm);
            metrics.put(scheme + " error", error);
          });
    }
    if (!metrics.isEmpty()) {
      modules.update(record, it -> it.add(tensor, metrics));
    }
  }

  private static Map<String, Double> listSpectrumMetrics(TensorRecord record) {
    Map<String, Double> values = new LinkedHashMap<>();
    SpectrumMetrics metrics = record.getSpectrumMetrics();
    if (metrics != null) {
      values.put("spectral_norm", metrics.spectralNorm());
      values.put("stable_rank", metrics.stableRank());
      values.put("effective_rank", metrics.effectiveRank());
      values.put("energy_rank", (double) metrics.energyRank());
      values.put("alpha", Objects.requireNonNullElse(metrics.alpha(), Double.NaN));
    }
    return values;
  }

  /** Returns the line for the report's summary, if quantization errors were measured. */
  Optional<String> describeQuantizationError() {
    return errorsByScheme.isEmpty()
        ? Optional.empty()
        : Optional.of(
            errorsByScheme.entrySet().stream()
                .map(it -> it.getKey() + " " + Formatting.formatNumber(it.getValue().getValue()))
                .collect(
                    Collectors.joining(
                        ", ",
                        "Relative quantization error: ",
                        ". This is error in the weights, not in the model's outputs.")));
  }

  List<Section> createSections(CheckpointNames checkpoints) {
    if (spectra.getCount() + sensitive.getCount() == 0) {
      return List.of();
    }
    return Section.concatenate(
        List.of(
            createSensitivityTable(checkpoints),
            ModuleMetrics.createTable(modules.toList(), tableSize)
                .withNote(modules.describeOmitted())),
        modules.toList().stream()
            .limit(MAX_CHARTED_MODELS)
            .<Section>map(it ->
                it.value().createCharts(it.label(), modules.describeOmitted(MAX_CHARTED_MODELS)))
            .toList(),
        List.of(createSpectrumTable(checkpoints), createSpectrumCharts(checkpoints)));
  }

  private Section createSensitivityTable(CheckpointNames checkpoints) {
    List<TableColumn<TensorStats>> columns = new ArrayList<>();
    columns.add(checkpoints.createColumn(TensorStats::checkpoint));
    columns.add(TableColumn.ofName(TensorStats::getDisplayName));
    columns.add(TableColumn.ofNumber("numel", TensorMetadata::numel).within(TensorStats::tensor));
    errorsByScheme
        .keySet()
        .forEach(
            scheme -> columns.add(TableColumn.ofNumber(scheme, it -> getErrors(it).get(scheme))));
    return sensitive.toTable(
        "Layers to keep in a wider type: the largest quantization errors", columns);
  }

  private Section createSpectrumTable(CheckpointNames checkpoints) {
    return spectra.toTable(
        isDiff ? "Spectra of the largest changes" : "Largest spectral norms",
        List.of(
            checkpoints.createColumn(TensorRecord::getSubjectCheckpoint),
            TableColumn.ofName(TensorRecord::getDisplayName),
            TableColumn.ofText("shape", TensorMetadata::shape).within(TensorRecord::getSubject),
            TableColumn.ofNumber("spectral_norm", AnalysisSummary::getSpectralNorm),
            createMetricColumn("stable_rank", SpectrumMetrics::stableRank),
            createMetricColumn("effective_rank", SpectrumMetrics::effectiveRank),
            createMetricColumn("energy_rank", SpectrumMetrics::energyRank),
            createMetricColumn("alpha", SpectrumMetrics::alpha),
            TableColumn.ofNumber("change_rank", LowRankChange::rank)
                .within(Spectrum::lowRankChange)
                .within(TensorRecord::getSpectrum)));
  }

  private static TableColumn<TensorRecord> createMetricColumn(
      String heading, Function<SpectrumMetrics, @Nullable Object> metric) {
    return TableColumn.ofNumber(heading, metric).within(TensorRecord::getSpectrumMetrics);
  }

  /** Draws one matrix of each module first, so that the charts do not all look alike. */
  private Section createSpectrumCharts(CheckpointNames checkpoints) {
    Set<String> drawnModules = new HashSet<>();
    Map<Boolean, List<TensorRecord>> byIsFirst =
        spectra.toList().stream()
            .collect(
                Collectors.partitioningBy(
                    it -> drawnModules.add(TensorLabels.of(it.getName()).module())));
    return new LineCharts(
        isDiff ? "Singular values of the changes" : "Singular values",
        "In descending order, on logarithmic axes. A cliff marks the rank.",
        "index",
        true,
        Stream.of(true, false)
            .flatMap(isFirst -> byIsFirst.getOrDefault(isFirst, List.of()).stream())
            .limit(MAX_SPECTRUM_CHARTS)
            .map(it -> createSpectrumChart(it, checkpoints))
            .toList());
  }

  private static LineChart createSpectrumChart(TensorRecord record, CheckpointNames checkpoints) {
    SpectrumProfile profile = Objects.requireNonNull(record.getSpectrum()).profile();
    return new LineChart(
        checkpoints.getTensorLabel(record),
        List.of(
            new Line(
                "",
                Arrays.stream(profile.positions()).asDoubleStream().toArray(),
                profile.values())));
  }
}
