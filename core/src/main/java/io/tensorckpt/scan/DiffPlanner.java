package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.RankLabels;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.checkpoint.pair.Pairing;
import io.tensorckpt.diff.AlignMode;
import io.tensorckpt.diff.Alignment;
import io.tensorckpt.diff.ConfigComparison;
import io.tensorckpt.diff.Match;
import io.tensorckpt.diff.MegatronPadding;
import io.tensorckpt.diff.ModelSettings;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.Renaming;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.quant.Rescaling;
import io.tensorckpt.transform.quant.StoredSchemes;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Pairs a diff's checkpoints, and then the tensors of each pair. */
final class DiffPlanner {
  private final ReadOptions options;
  private final CheckpointFinder finder;
  private final AlignMode alignMode;
  private final Map<String, Boolean> isRescaledByPath = new HashMap<>();
  private final Map<String, Map<String, String>> schemesByPath = new HashMap<>();
  private final Map<String, ModelSettings> settingsByBasePath = new HashMap<>();

  DiffPlanner(ReadOptions options, CheckpointFinder finder) {
    this.options = options;
    this.finder = finder;
    // The summary view must give the same verdict as the command.
    boolean isPairSummary =
        options.get(Option.VIEW).equalsIgnoreCase("summary") && !options.get(Option.CONSECUTIVE);
    alignMode = options.find(Option.ALIGN).orElse(isPairSummary ? AlignMode.AUTO : AlignMode.NAMES);
  }

  List<RunPlanner.StepPair> pairCheckpoints() {
    return options.hasPairsTable()
        ? TablePairs.pairRows(finder, (loaded, base) -> resolvePairs(pairAll(loaded, base)))
        : resolvePairs(findPairs());
  }

  private List<RunPlanner.StepPair> resolvePairs(List<Pair> pairs) {
    return LeftoverCheckpoints.resolve(pairs.stream().map(this::failUnmappable).toList());
  }

  private Pair failUnmappable(Pair pair) {
    Checkpoint loaded = pair.loaded();
    Checkpoint base = pair.base();
    return loaded == null || base == null || alignMode == AlignMode.EXACT
        ? pair
        : new Pair(
            failUnmappable(loaded, base, options.loaded()),
            failUnmappable(base, loaded, Objects.requireNonNull(options.base())),
            null,
            null);
  }

  /**
   * Fails a Megatron checkpoint that only {@code names=hf} could pair with {@code other}, and that
   * it rejects.
   */
  private Checkpoint failUnmappable(Checkpoint checkpoint, Checkpoint other, InputOptions input) {
    if (!(checkpoint.hubNames() instanceof MegatronModel)
        || input.transforms().changesNames()
        || other.failure() != null) {
      return checkpoint;
    }
    Set<String> otherNames =
        other.untransformedTensors().stream()
            .map(TensorDescriptor::name)
            .collect(Collectors.toSet());
    if (checkpoint.untransformedTensors().stream()
        .anyMatch(it -> it.name().contains(".layers.") && otherNames.contains(it.name()))) {
      return checkpoint;
    }
    Checkpoint restored =
        finder.transform(
            checkpoint.withTensors(checkpoint.untransformedTensors()),
            new Transforms(List.of(Renaming.ORIGINAL_NAMES)));
    return restored.failure() == null ? checkpoint : restored;
  }

  /**
   * A filter must not change the pairing, so it prunes checkpoints only if there is a single base.
   */
  private List<Pair> findPairs() {
    InputSplit split = finder.getSplit();
    if (split != null && !finder.maySelect(split.loaded())) {
      return List.of();
    }
    DiscoveryResult base = findBase();
    if (hasSingleBase()) {
      DiscoveryResult loaded = findFilteredAndMerged();
      if (split != null && split.isPartial()) {
        return Pairing.pairPart(loaded, base, createRelatedFilter(base));
      } else if (loaded.checkpoints().stream().anyMatch(Pairing.createSharedNameFilter(base))) {
        return Pairing.pair(loaded, base, createRelatedFilter(base));
      }
    }
    return pairAll(finder.findAll(options.loaded()), base);
  }

  private List<Pair> pairAll(DiscoveryResult loaded, DiscoveryResult base) {
    return Pairing.pair(
        finder.mergeAdapters(loaded, options.loaded(), base),
        finder.mergeAdapters(base, Objects.requireNonNull(options.base()), loaded),
        createRelatedFilter(base));
  }

  boolean hasSingleBase() {
    DiscoveryResult base = findBase();
    return Pairing.hasSingleCheckpoint(base)
        && base.checkpoints().stream().noneMatch(Adapter::isAdapter);
  }

  /** Returns whether at least two loaded checkpoints have a tensor name of the base. */
  boolean hasSeveralRelatives() {
    return findFilteredAndMerged().checkpoints().stream()
            .filter(Pairing.createSharedNameFilter(findBase()))
            .count()
        > 1;
  }

  private DiscoveryResult findBase() {
    return finder.findAll(Objects.requireNonNull(options.base()));
  }

  private DiscoveryResult findFilteredAndMerged() {
    return finder.mergeAdapters(
        finder.findFiltered(options.loaded()), options.loaded(), findBase());
  }

  private Predicate<Checkpoint> createRelatedFilter(DiscoveryResult base) {
    return Pairing.createSharedNameFilter(base)
        .or(checkpoint ->
            base.checkpoints().stream().anyMatch(other -> canAlign(checkpoint, other)));
  }

  private boolean canAlign(Checkpoint loaded, Checkpoint base) {
    return alignMode != AlignMode.EXACT
        && loaded.role() == Role.MODEL
        && (alignMode != AlignMode.NAMES || alignNames(loaded, base).countPairedElements() > 0);
  }

  @SuppressWarnings("ReferenceEquality") // Only a restored export has another list of tensors.
  void pairTensors(
      Checkpoint loaded, Checkpoint base, @Nullable StepInfo step, Consumer<DiffScan.Item> items) {
    String loadedRank = RankLabels.getRankLabel(loaded);
    String baseRank = RankLabels.getRankLabel(base);
    Alignment alignment = alignNames(loaded, base);
    boolean isRestored =
        alignment.loaded().tensors() != loaded.tensors()
            || alignment.base().tensors() != base.tensors();
    List<Match> matches = alignment.finishMatching(alignMode, finder.getConfigs());
    CheckpointPair pair =
        new CheckpointPair(
            loaded.path(),
            base.path(),
            step,
            findCaveat(loaded, base, matches),
            options.get(Option.CONSECUTIVE)
                ? compareStepConfigs(loaded, base, step, matches)
                : compareConfigs(loaded, base, matches));
    List<Match> valueMatches = step == null ? finder.matchNonTensorValues(loaded, base) : List.of();
    for (Match match : Stream.concat(matches.stream(), valueMatches.stream()).toList()) {
      match = MegatronPadding.trimRows(match, loaded, base, finder.getConfigs());
      TensorDescriptor tensor = match.loaded();
      TensorDescriptor baseTensor = match.base();
      if (isRestored
          && tensor != null
          && baseTensor != null
          && match.rule().isEmpty()
          && !tensor.storedName().equals(baseTensor.storedName())) {
        match = new Match(tensor, baseTensor, Match.EXPORT_RULE);
      }
      String undecodedReason = findUndecodedReason(tensor, baseTensor);
      DiffStatus status =
          undecodedReason != null
              ? DiffStatus.UNDECODED
              : compareHeaders(tensor, baseTensor, loadedRank, baseRank);
      TensorDiff record =
          TensorDiff.ofMatch(
              pair,
              createSide(tensor, loaded),
              createSide(baseTensor, base),
              match,
              undecodedReason,
              status);
      items.accept(
          new DiffScan.Item(
              record,
              tensor == null || baseTensor == null
                  ? List.of()
                  : selectInputs(tensor, baseTensor, status)));
    }
  }

  /**
   * Returns the status, or null if it depends on the values. A rank is "" for a whole checkpoint.
   */
  private static @Nullable DiffStatus compareHeaders(
      @Nullable TensorDescriptor loaded,
      @Nullable TensorDescriptor base,
      String loadedRank,
      String baseRank) {
    if (loaded == null || base == null) {
      return loaded != null ? DiffStatus.ADDED : DiffStatus.REMOVED;
    }
    boolean isSameShape = loaded.shape().equals(base.shape());
    // A rank's slice cannot be compared with the whole tensor, nor with another rank's slice.
    if (!loadedRank.equals(baseRank)
        && (!isSameShape || (!loadedRank.isEmpty() && !baseRank.isEmpty()))) {
      return DiffStatus.SLICED;
    } else if (isSameShape) {
      return null;
    }
    return loaded.shape().differsOnlyInRowCount(base.shape())
        ? DiffStatus.RESIZED
        : DiffStatus.RESHAPED;
  }

  private static List<TensorDescriptor> selectInputs(
      TensorDescriptor loaded, TensorDescriptor base, @Nullable DiffStatus status) {
    if (status == null || status == DiffStatus.RESIZED) {
      return List.of(loaded, base);
    }
    DecodingFailure codes = loaded.undecoded();
    DecodingFailure baseCodes = base.undecoded();
    return codes != null
            && baseCodes != null
            && loaded.shape().equals(base.shape())
            && codes.stored().length() == baseCodes.stored().length()
        ? List.of(toStoredBytes(loaded, codes), toStoredBytes(base, baseCodes))
        : List.of();
  }

  private static TensorDescriptor toStoredBytes(TensorDescriptor tensor, DecodingFailure codes) {
    return tensor.withData(DType.UINT8, Shape.of(codes.stored().length()), codes.stored());
  }

  private static @Nullable String findUndecodedReason(
      @Nullable TensorDescriptor loaded, @Nullable TensorDescriptor base) {
    DecodingFailure codes =
        loaded != null && loaded.undecoded() != null
            ? loaded.undecoded()
            : base == null ? null : base.undecoded();
    return codes == null ? null : codes.reason();
  }

  private CheckpointPair.@Nullable Caveat findCaveat(
      Checkpoint loaded, Checkpoint base, List<Match> matches) {
    boolean isPair = !options.get(Option.CONSECUTIVE);
    if (isPair && matches.stream().allMatch(match -> match.getPairingMethod() == null)) {
      if (loaded.isTrainingState() != base.isTrainingState()) {
        return CheckpointPair.Caveat.TRAINING_STATE;
      } else if (hasOneAdapter(loaded, base)) {
        return CheckpointPair.Caveat.ADAPTER_NOT_MERGED;
      }
    }
    if (isRescaled(loaded) || isRescaled(base)) {
      return CheckpointPair.Caveat.RESCALED;
    }
    return options.base() != null && Adapter.isAdapter(loaded) != Adapter.isAdapter(base)
        ? CheckpointPair.Caveat.ADAPTER_MERGED
        : null;
  }

  private static boolean hasOneAdapter(Checkpoint loaded, Checkpoint base) {
    return (loaded.role() == Role.ADAPTER) != (base.role() == Role.ADAPTER);
  }

  private ConfigComparison compareConfigs(Checkpoint loaded, Checkpoint base, List<Match> matches) {
    // A merged adapter has the other side's config, and training state has none.
    if (hasOneAdapter(loaded, base) || loaded.isTrainingState() || base.isTrainingState()) {
      return ConfigComparison.EQUAL;
    }
    return ConfigComparison.compare(
        readSettings(loaded),
        settingsByBasePath.computeIfAbsent(base.path(), path -> readSettings(base)),
        matches,
        finder.getConfigs());
  }

  /** Training may adapt the config of the initial model. An unreadable one has its own finding. */
  private ConfigComparison compareStepConfigs(
      Checkpoint loaded, Checkpoint base, @Nullable StepInfo step, List<Match> matches) {
    if ((step == null ? hasOneAdapter(loaded, base) : step.baseNumber() == null)
        || loaded.isTrainingState()
        || base.isTrainingState()) {
      return ConfigComparison.UNCHECKED;
    }
    ModelSettings settings = readSettings(loaded);
    ModelSettings baseSettings = readSettings(base);
    // AdaLoRA stores the ranks that it has pruned so far in its config.
    return settings.error() != null
            || baseSettings.error() != null
            || "ADALORA".equals(settings.values().get("peft_type"))
        ? ConfigComparison.UNCHECKED
        : ConfigComparison.compare(settings, baseSettings, matches, finder.getConfigs());
  }

  private ModelSettings readSettings(Checkpoint checkpoint) {
    return ModelSettings.read(checkpoint, finder.getConfigs(), options.getLimits());
  }

  /** Aligns the stored names, or an export's original names if those pair more elements. */
  @SuppressWarnings("ReferenceEquality") // The first variants are the checkpoints themselves.
  private Alignment alignNames(Checkpoint loaded, Checkpoint base) {
    boolean usesRules = alignMode != AlignMode.EXACT;
    Alignment best = new Alignment(loaded, base, usesRules);
    if (!usesRules || best.isComplete()) {
      return best;
    }
    List<Checkpoint> baseVariants =
        listNameVariants(base, Objects.requireNonNullElse(options.base(), options.loaded()));
    for (Checkpoint variant : listNameVariants(loaded, options.loaded())) {
      for (Checkpoint baseVariant : baseVariants) {
        Alignment candidate =
            variant == loaded && baseVariant == base
                ? best
                : new Alignment(variant, baseVariant, true);
        best = candidate.countPairedElements() > best.countPairedElements() ? candidate : best;
      }
    }
    return best;
  }

  private List<Checkpoint> listNameVariants(Checkpoint checkpoint, InputOptions input) {
    return Stream.concat(
            Stream.of(checkpoint), finder.restoreOriginalNames(checkpoint, input).stream())
        .toList();
  }

  private boolean isRescaled(Checkpoint checkpoint) {
    return isRescaledByPath.computeIfAbsent(
        checkpoint.path(), path -> Rescaling.isApplied(checkpoint, finder.getConfigs()));
  }

  private TensorDiff.@Nullable Side createSide(
      @Nullable TensorDescriptor tensor, Checkpoint checkpoint) {
    return tensor == null
        ? null
        : new TensorDiff.Side(
            TensorMetadata.of(tensor),
            schemesByPath
                .computeIfAbsent(
                    checkpoint.path(), path -> StoredSchemes.of(checkpoint, finder.getConfigs()))
                .get(tensor.storedName()));
  }
}
