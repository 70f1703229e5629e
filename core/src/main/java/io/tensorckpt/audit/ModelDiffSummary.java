package io.tensorckpt.audit;

import io.tensorckpt.diff.Match;
import io.tensorckpt.diff.PipelineComparison;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;

/** Accumulates the records of one pair of checkpoints, in any order, and gives its verdict. */
final class ModelDiffSummary {
  private static final Pattern VOCABULARY_NAME =
      Pattern.compile("emb|w[tp]e|tok|vocab|shared|head|out");

  private record Judgment(Verdict verdict, String message) {}

  private final CheckpointPair pair;
  private final ValueChanges changes = new ValueChanges();
  private final PairingConsistency pairing = new PairingConsistency();
  private final UnmatchedTensors unmatched = new UnmatchedTensors();
  private final LowRankChanges lowRankChanges = new LowRankChanges();
  private final PairCoverage coverage = new PairCoverage();
  private final List<Failure> errors = new ArrayList<>();
  private final List<String> nonFinite = new ArrayList<>();
  private final List<String> nonFiniteInBase = new ArrayList<>();
  private final List<String> reshaped = new ArrayList<>();
  private final List<String> resized = new ArrayList<>();

  /** The exact steps between the two sides, other than rounding. */
  private final Set<String> steps = new TreeSet<>();

  private final Set<String> unpairedStateNames = new TreeSet<>();

  private boolean isUnpaired;
  private boolean isExport;
  private boolean hasDifference;
  private boolean hasSharedNonFinite;
  private boolean hasTypeChange;
  private boolean hasChangedSlice;
  private long stateCount;
  private long changedStateCount;

  ModelDiffSummary(CheckpointPair pair) {
    this.pair = pair;
  }

  void add(TensorDiff diff) {
    boolean passes = PairAudit.isWithinTolerance(diff) && diff.getNonFiniteCount() == 0;
    hasDifference |= !passes;
    hasChangedSlice |= diff.index() != null && diff.status() != DiffStatus.EQUAL;
    isUnpaired |= diff.status() == DiffStatus.UNPAIRED;
    if (diff.status() == DiffStatus.ERROR) {
      errors.add(
          Objects.requireNonNullElse(
              diff.error(), new Failure(diff.getName() + " is unreadable", FailureKind.CORRUPT)));
    }
    if (diff.isTrainingState()) {
      stateCount++;
      changedStateCount += passes ? 0 : 1;
    } else if (diff.getSubject() != null) {
      coverage.add(diff);
      addTensor(diff);
    }
  }

  void addUnpairedState(String fileName) {
    unpairedStateNames.add(fileName);
  }

  private void addTensor(TensorDiff diff) {
    TensorDiff.Side loaded = diff.loaded();
    TensorDiff.Side base = diff.base();
    boolean isFolded = diff.explanation() == Explanation.FOLDED_BATCH_NORM;
    if (isFolded) {
      steps.add("folded batch norm");
    }
    if (loaded == null || base == null) {
      if (!isFolded) {
        unmatched.add(diff);
      }
      return;
    }
    unmatched.addPaired(loaded.tensor(), base.tensor());
    pairing.add(diff, loaded.tensor(), base.tensor());
    isExport |= diff.rule().equals(Match.EXPORT_RULE);
    hasTypeChange |= ValueChanges.describeTypeChange(loaded, base).isPresent();
    if (!diff.rule().isEmpty()) {
      steps.add(Match.describeStep(diff.rule()));
    }
    if (diff.status() == DiffStatus.RESIZED) {
      addShapeChange(
          loaded.tensor(),
          !NamePatterns.hasIndex(diff.getName()) && VOCABULARY_NAME.matcher(diff.getName()).find());
    } else if (diff.status() == DiffStatus.RESHAPED
        && !isFolded
        && diff.explanation() != Explanation.TRANSPOSED) {
      addShapeChange(loaded.tensor(), false);
    }
    if (diff.counts() != null) {
      addNonFinite(diff);
      lowRankChanges.add(diff);
      changes.add(diff, loaded, base, diff.counts().changed());
    }
  }

  /** Training may resize a vocabulary or reshape a task head, but not a layer. */
  private void addShapeChange(TensorMetadata tensor, boolean mayBeVocabulary) {
    if (!UnmatchedTensors.isBuffer(tensor)) {
      (mayBeVocabulary || UnmatchedTensors.isTaskHead(tensor.name()) ? resized : reshaped)
          .add(tensor.name());
    }
  }

  private void addNonFinite(TensorDiff diff) {
    if (diff.metrics() != null && Double.isInfinite(diff.metrics().l2Diff())) {
      (diff.getNonFiniteCount() > 0 ? nonFinite : nonFiniteInBase).add(diff.getName());
    } else {
      hasSharedNonFinite |= diff.getNonFiniteCount() > 0;
    }
  }

  Summary finish() {
    List<String> configDifferences = pair.configs().differences();
    List<String> pairingFaults = pairing.findFaults();
    Judgment judgment =
        judgeReadability()
            .or(this::judgeComparability)
            .orElseGet(() -> judgeChanges(pairingFaults));
    boolean hasMatrices = changes.getMatrixCount() > 0 && errors.isEmpty();
    return new Summary(
        pair.checkpoint(),
        pair.baseCheckpoint(),
        judgment.verdict,
        !hasDifference && configDifferences.isEmpty() && pairingFaults.isEmpty(),
        coverage.isEmpty() && stateCount > 0 && !hasDifference ? 1 : coverage.getCheckedFraction(),
        errors.size() + nonFinite.size() + nonFiniteInBase.size(),
        0,
        hasMatrices ? changes.getRelativeChange() : null,
        Formatting.escapeControlCharacters(judgment.message));
  }

  private Optional<Judgment> judgeReadability() {
    Failure error = errors.stream().min(Comparator.comparing(Failure::message)).orElse(null);
    if (error != null) {
      return errors.stream().anyMatch(it -> it.kind() == FailureKind.CORRUPT)
          ? judgeAs(Verdict.BROKEN, "Broken: " + error.message())
          : judgeAsIncomparable(error.message());
    } else if (!nonFinite.isEmpty()) {
      return judgeAs(
          Verdict.BROKEN,
          "Broken: it holds NaN or Inf where the base does not, in "
              + NamePatterns.formatNames(nonFinite));
    } else if (!nonFiniteInBase.isEmpty()) {
      return judgeAs(
          Verdict.BROKEN,
          "Broken: the base holds NaN or Inf, in " + NamePatterns.formatNames(nonFiniteInBase));
    }
    return Optional.empty();
  }

  private Optional<Judgment> judgeComparability() {
    CheckpointPair.Caveat caveat = pair.caveat();
    long unrelatedCount = changes.getUnrelatedMatrixCount();
    if (caveat != null && caveat.preventsComparison()) {
      return judgeAsIncomparable(caveat.getMessage());
    } else if (isUnpaired) {
      return judgeAsIncomparable(
          pair.checkpoint() == null
              ? "this checkpoint of the base has no counterpart"
              : "it has no counterpart in the base");
    } else if (hasChangedSlice) {
      return judgeAsIncomparable(
          "the rows are slices that differ, and a verdict needs a diff without the option axis");
    } else if (coverage.isEmpty()) {
      return changedStateCount == 0
          ? judgeAs(Verdict.IDENTICAL, "The same training state; neither side holds weights")
          : judgeAsIncomparable(
              "neither side holds weights, and the training state differs in "
                  + Formatting.formatCount(changedStateCount, "tensor"));
    }
    Optional<String> gap = coverage.describeGap();
    if (gap.isPresent()) {
      return judgeAsIncomparable(gap.get() + describeConfigDifferences(". The configs differ: "));
    } else if (2 * unrelatedCount > changes.getMatrixCount() && !pairing.hasTransposedByName()) {
      // A distilled model shares some layers, under other indices.
      boolean isUnrelated = 10 * unrelatedCount > 9 * changes.getMatrixCount();
      return judgeAs(
          isUnrelated ? Verdict.UNRELATED : Verdict.MODIFIED,
          Formatting.format(
              "%s: %s of %s matrices share no direction with the base's",
              isUnrelated ? "Unrelated" : "Partly related",
              Formatting.formatCount(unrelatedCount),
              Formatting.formatCount(changes.getMatrixCount())));
    }
    return Optional.empty();
  }

  private static Optional<Judgment> judgeAsIncomparable(String reason) {
    return judgeAs(Verdict.INCOMPARABLE, "Not comparable: " + reason);
  }

  private static Optional<Judgment> judgeAs(Verdict verdict, String sentence) {
    return Optional.of(new Judgment(verdict, sentence.endsWith(".") ? sentence : sentence + "."));
  }

  private Judgment judgeChanges(List<String> pairingFaults) {
    boolean isTrained =
        changes.getTrainedCount() > 0 || !resized.isEmpty() || unmatched.hasNewHead();
    List<String> faults = new ArrayList<>();
    if (pair.configs().differences().stream()
        .anyMatch(it -> !isTrained || !PipelineComparison.concernsTokens(it))) {
      faults.add(describeConfigDifferences("in the config, "));
    }
    faults.addAll(pairingFaults);
    Optional<String> removal = lowRankChanges.findRemovedDirection();
    removal.ifPresent(faults::add);
    faults.addAll(changes.findFaults());
    if (!reshaped.isEmpty()) {
      faults.add(NamePatterns.describeTensors(reshaped, "reshaped"));
    }
    faults.addAll(unmatched.findFaults(isTrained, isExport));
    Optional<String> scheme = changes.findScheme();
    if (!faults.isEmpty()) {
      return new Judgment(
          Verdict.MODIFIED,
          "Modified: "
              + String.join("; ", faults)
              + "."
              + (isTrained && removal.isEmpty() ? lowRankChanges.describe() : "")
              + describeDistance()
              + describeUnchecked());
    } else if (isTrained) {
      return new Judgment(
          Verdict.FINE_TUNED,
          "Fine-tuned."
              + scheme.map(name -> " Also quantized (" + name + ").").orElse("")
              + lowRankChanges.describe()
              + describeDistance()
              + changes.describeFrozenParts()
              + formatSentence("Tokens", pair.configs().differences())
              + describeExceptions());
    } else if (scheme.isPresent()) {
      return new Judgment(
          Verdict.QUANTIZED,
          "Quantized (" + scheme.get() + ")." + describeDistance() + describeExceptions());
    }
    return judgeEqualModels();
  }

  private Judgment judgeEqualModels() {
    List<String> exactSteps = new ArrayList<>(steps);
    if (pairing.hasTransposedByName()) {
      exactSteps.add("a transposed layout of all layers");
    }
    Optional<String> rounding = changes.findRounding();
    if (hasTypeChange && rounding.isEmpty()) {
      exactSteps.add("a lossless change of dtype");
    }
    boolean isIdentical = exactSteps.isEmpty() && rounding.isEmpty() && unmatched.getCount() == 0;
    return new Judgment(
        isIdentical ? Verdict.IDENTICAL : Verdict.EQUIVALENT,
        "The same model"
            + rounding.map(it -> " within rounding" + (it.isEmpty() ? "" : ", " + it)).orElse("")
            + "."
            + formatSentence("Steps", exactSteps)
            + describeExceptions());
  }

  private String describeConfigDifferences(String introduction) {
    List<String> differences = pair.configs().differences();
    return differences.isEmpty() ? "" : introduction + NamePatterns.joinFirst(differences, "; ");
  }

  private String describeDistance() {
    double distance = changes.getRelativeChange();
    return distance > 0
        ? " The matrices differ by " + Formatting.formatNumber(distance) + " of their norm."
        : "";
  }

  /** Describes what a verdict other than modified does not cover. */
  private String describeExceptions() {
    List<String> clauses = new ArrayList<>(unmatched.describeAll());
    if (!resized.isEmpty()) {
      clauses.add(NamePatterns.describeTensors(resized, "resized"));
    }
    return formatSentence("Without a counterpart", clauses)
        + (hasSharedNonFinite ? " Both sides hold the same NaN or Inf." : "")
        + (changedStateCount > 0 ? " Stored values other than weights differ." : "")
        + describeUnchecked();
  }

  private String describeUnchecked() {
    return formatSentence("Not checked", pair.configs().unchecked())
        + formatSentence("Training state that only one side has", List.copyOf(unpairedStateNames));
  }

  private static String formatSentence(String label, List<String> clauses) {
    return clauses.isEmpty()
        ? ""
        : " " + label + ": " + NamePatterns.joinFirst(clauses, "; ") + ".";
  }
}
