package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Moments;
import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.analysis.QuantizationError;
import io.tensorckpt.analysis.Quantizer;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.TensorAliases;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.format.UniqueNames;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Computes the statistics of each tensor. */
public final class StatsScan extends SliceableScan<StatsScan.Item, TensorStats> {
  private static final long serialVersionUID = 1;

  /**
   * What to compute.
   *
   * @param statistics null to read no values
   * @param quantizers the schemes whose error to measure
   * @param checks null for none
   * @param modelsOnly whether to skip checkpoints of training state, and restore the original
   *     layout of exports
   */
  public record Request(
      @Nullable StatsRequest statistics,
      SpectrumRequest spectrum,
      List<Quantizer> quantizers,
      @Nullable ScanChecks checks,
      boolean modelsOnly)
      implements Serializable {}

  /**
   * A record without values, and the tensor to read for it.
   *
   * @param hasTokenizer whether to look for untrained tokens among the tensor's rows
   * @param state null unless it was computed while the tensor's archive was listed
   */
  public record Item(
      TensorStats record,
      @Nullable TensorDescriptor tensor,
      boolean hasTokenizer,
      StatsAggregator.@Nullable State state)
      implements Serializable {
    Item(TensorStats record, @Nullable TensorDescriptor tensor) {
      this(record, tensor, false, null);
    }
  }

  private final Request request;

  public StatsScan(ReadOptions options, Request request) {
    super(options);
    this.request = request;
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Item> items) {
    StatsRequest statistics = request.statistics;
    // The steps of a run would each repeat the note on untrained tokens, and a diff reads them
    // anyway.
    boolean isAudit =
        statistics != null && statistics.scansRows() && !options.get(Option.CONSECUTIVE);
    ArchivePrescan prescan =
        statistics != null && isAudit && needsOnePass(statistics)
            ? ArchivePrescan.install(finder, statistics)
            : null;
    List<Checkpoint> checkpoints =
        request.modelsOnly
            ? findModels(finder)
            : finder.findFiltered(options.loaded()).checkpoints();
    List<ScanChecks.HeaderResult> results =
        request.checks == null
            ? Collections.nCopies(checkpoints.size(), ScanChecks.HeaderResult.EMPTY)
            : request.checks.checkHeaders(checkpoints, finder.getConfigs());
    Set<StoredFile> tokenizedFiles =
        isAudit ? TokenRows.findTokenizedFiles(checkpoints, finder.getAccess()) : Set.of();
    Consumer<Item> annotated =
        item -> {
          TensorDescriptor tensor = item.tensor;
          items.accept(
              tensor == null || !isAudit
                  ? item
                  : new Item(
                      item.record,
                      tensor,
                      tokenizedFiles.contains(tensor.file()),
                      prescan == null ? null : prescan.findState(tensor)));
        };
    for (int i = 0; i < checkpoints.size(); i++) {
      planCheckpoint(checkpoints.get(i), results.get(i), annotated);
    }
  }

  private boolean needsOnePass(StatsRequest statistics) {
    return statistics.binCount() == 0
        && request.spectrum.isEmpty()
        && request.quantizers.isEmpty()
        && options.find(Option.AXIS).isEmpty();
  }

  private List<Checkpoint> findModels(CheckpointFinder finder) {
    return finder.findAll(options.loaded()).checkpoints().stream()
        .filter(it -> !it.isTrainingState())
        .map(it -> finder.restoreOriginalNames(it, options.loaded()).orElse(it))
        .toList();
  }

  private void planCheckpoint(
      Checkpoint checkpoint, ScanChecks.HeaderResult headerResult, Consumer<Item> items) {
    String path = checkpoint.path();
    applyErrorPolicy(checkpoint.failures())
        .forEach(failure ->
            items.accept(new Item(TensorStats.ofCheckpoint(path, List.of(), failure), null)));
    // With onError=row, the intact files of a failed checkpoint are scanned too.
    boolean reportsErrors = options.onError() == OnError.ROW;
    List<TensorDescriptor> tensors =
        new ArrayList<>(reportsErrors ? checkpoint.readableTensors() : checkpoint.tensors());
    if (reportsErrors && checkpoint.inspections().size() > 1) {
      addShadowedCopies(checkpoint, tensors);
    }
    Set<String> quantizedNames = new HashSet<>();
    if (options.loaded().transforms().containsStep(Dequantize.class)) {
      QuantizedWeight.findAll(checkpoint.untransformedTensors())
          .forEach(weight -> quantizedNames.add(weight.codes().name()));
    }
    Map<String, String> aliases = TensorAliases.findAliases(checkpoint);
    Map<String, List<Finding>> findingsByName = assignToTensors(headerResult.findings(), tensors);
    List<Finding> checkpointFindings =
        headerResult.findings().stream().filter(it -> it.name() == null).toList();
    for (TensorDescriptor tensor : tensors) {
      DecodingFailure undecoded = tensor.undecoded();
      TensorStats record =
          new TensorStats(
              path,
              TensorMetadata.of(tensor),
              tensor.file().path(),
              aliases.get(tensor.name()),
              headerResult.tiedNames().contains(tensor.storedName()),
              undecoded == null && quantizedNames.contains(tensor.storedName()),
              undecoded == null ? null : undecoded.reason(),
              null,
              null,
              findingsByName.getOrDefault(tensor.name(), List.of()),
              null);
      items.accept(new Item(record, tensor));
    }
    if (reportsErrors && !checkpointFindings.isEmpty()) {
      items.accept(new Item(TensorStats.ofCheckpoint(path, checkpointFindings, null), null));
    }
  }

  /** Groups the findings that have a name by the tensor whose record holds them. */
  private static Map<String, List<Finding>> assignToTensors(
      List<Finding> findings, List<TensorDescriptor> tensors) {
    if (findings.isEmpty()) {
      return Map.of();
    }
    Set<String> names = tensors.stream().map(TensorDescriptor::name).collect(Collectors.toSet());
    String firstWeightName =
        tensors.stream()
            .filter(it -> !it.isTrainingState())
            .map(TensorDescriptor::name)
            .findFirst()
            .orElse("");
    return findings.stream()
        .filter(it -> it.name() != null)
        .collect(
            Collectors.groupingBy(
                it -> names.contains(it.name()) ? it.getNameOrEmpty() : firstWeightName));
  }

  /** Some loaders take the last copy of a tensor, regardless of the index. */
  private static void addShadowedCopies(Checkpoint checkpoint, List<TensorDescriptor> tensors) {
    Set<String> names = new HashSet<>();
    tensors.forEach(tensor -> names.add(tensor.name()));
    for (TensorDescriptor copy : checkpoint.listShadowedTensors()) {
      if (names.contains(copy.name())) {
        String name = UniqueNames.makeUnique(copy.name(), names::contains);
        names.add(name);
        tensors.add(copy.withName(name));
      }
    }
  }

  @Override
  protected TensorStats describe(Item item, int recordIndex) {
    return item.record;
  }

  @Override
  protected TensorStats describeFailure(Item item, Failure failure) {
    return item.record.withResult(null, item.record.findings(), failure);
  }

  @Override
  TensorStats toSlice(TensorStats record, int axis, long index, @Nullable String token) {
    return record.toSlice(axis, index, token);
  }

  @Override
  boolean computesSpectrum() {
    return !request.spectrum.isEmpty();
  }

  @Override
  Item withInputs(Item item, List<TensorDescriptor> inputs) {
    return new Item(item.record, inputs.get(0));
  }

  @Override
  public boolean readsValues() {
    return request.statistics != null;
  }

  @Override
  protected List<TensorDescriptor> getInputs(Item item) {
    return item.tensor == null || item.state != null ? List.of() : List.of(item.tensor);
  }

  @Override
  protected long estimateRecordBytes() {
    StatsRequest statistics = request.statistics;
    return super.estimateRecordBytes()
        + request.spectrum.estimateResultBytes()
        + (statistics == null
            ? 0
            : (long) Double.BYTES * (statistics.sketchLength() + statistics.binCount()));
  }

  @Override
  protected @Nullable StatsAggregator createAggregator(Item item) {
    return item.state == null ? createStatsAggregator(item) : null;
  }

  private @Nullable StatsAggregator createStatsAggregator(Item item) {
    if (item.tensor == null || request.statistics == null) {
      return null;
    }
    StatsAggregator aggregator = new StatsAggregator(item.tensor, request.statistics);
    return item.hasTokenizer ? aggregator.withRowSample() : aggregator;
  }

  @Override
  protected List<TensorStats> evaluate(
      Item item, ReadSession session, @Nullable Serializable partialState) {
    StatsAggregator aggregator = createStatsAggregator(item);
    TensorDescriptor tensor = item.tensor;
    StatsRequest statistics = request.statistics;
    if (aggregator == null || tensor == null || statistics == null) {
      return List.of(item.record);
    }
    StatsAggregator.State state =
        partialState instanceof StatsAggregator.State merged
            ? merged
            : Objects.requireNonNullElseGet(item.state, () -> aggregator.aggregateAll(session));
    Moments moments = state.moments();
    List<Finding> findings = item.record.findings();
    if (state.rowStatistics() != null && request.checks != null) {
      findings = new ArrayList<>(findings);
      TokenRows tokens = new TokenRows(tensor, session);
      findings.addAll(
          request.checks.checkRows(item.record, state.rowStatistics(), moments, tokens));
      BitSet untrainedRows =
          item.hasTokenizer && item.record.tiedTo() == null ? state.findUntrainedRows() : null;
      if (untrainedRows != null) {
        request.checks.checkTokens(item.record, untrainedRows, tokens).ifPresent(findings::add);
      }
    }
    TensorStats.Values values =
        new TensorStats.Values(
            tensor.dtype() == DType.STRING
                ? null
                : new TensorStats.Counts(
                    moments.nanCount(), moments.infCount(), moments.zeroCount()),
            moments.finiteCount() == 0
                ? null
                : new TensorStats.Distribution(
                    moments.min(), moments.max(), moments.mean(), moments.std(), moments.l2Norm()),
            state.sha256(),
            statistics.quantiles().length > 0 ? aggregator.computeQuantiles(state) : null,
            statistics.binCount() > 0 ? aggregator.computeHistogram(state, session) : null,
            request.spectrum.compute(tensor, session),
            QuantizationError.compute(request.quantizers, tensor, moments, session),
            state.sketch());
    if (moments.infCount() > 0 && request.checks != null) {
      findings = new ArrayList<>(findings);
      request
          .checks
          .checkInfinities(item.record.withResult(values, List.of(), null), tensor, session)
          .ifPresent(findings::add);
    }
    return List.of(item.record.withResult(values, findings, null));
  }
}
