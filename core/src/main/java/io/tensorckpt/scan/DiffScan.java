package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.Tolerance;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Compares each tensor with its base. Tensors are paired during planning, so one task reads both.
 */
public final class DiffScan extends SliceableScan<DiffScan.Item, TensorDiff> {
  private static final long serialVersionUID = 1;

  /**
   * What to compute.
   *
   * @param spectrum what to compute from the singular values of each difference
   * @param explains whether to find each changed tensor's {@link Explanation}
   * @param foldsBatchNorm whether to compare a layer after folding a BatchNorm that only one side
   *     stores
   */
  public record Request(
      boolean readsValues,
      SpectrumRequest spectrum,
      boolean readsTrainerLogs,
      boolean explains,
      boolean foldsBatchNorm)
      implements Serializable {
    /** The metrics alone. */
    public static final Request FOR_VALUES =
        new Request(true, SpectrumRequest.NONE, false, false, false);

    /** Returns what the verdicts need. */
    public static Request forAudit(ReadOptions options) {
      boolean classifies = options.get(Option.SPECTRUM) && !options.get(Option.CONSECUTIVE);
      return new Request(true, new SpectrumRequest(0, classifies, classifies), true, true, true);
    }
  }

  /**
   * A record without values.
   *
   * @param inputs the tensor and its base; empty if they cannot be compared
   * @param batchNorms null unless the tensor may be part of a BatchNorm fold
   */
  public record Item(
      TensorDiff record,
      List<TensorDescriptor> inputs,
      @Nullable ExplanationInput explanationInput,
      BatchNormGroup.@Nullable Membership batchNorms)
      implements Serializable {
    Item(TensorDiff record, List<TensorDescriptor> inputs) {
      this(record, inputs, null, null);
    }
  }

  /** The tensors that an item's explanation may need, other than its inputs. */
  public interface ExplanationInput extends Serializable {}

  /** Two tensors whose shapes differ by a swap of the last two axes. */
  record TransposeCandidate(TensorDescriptor loaded, TensorDescriptor base)
      implements ExplanationInput {}

  private final Request request;
  private final Tolerance tolerance;

  public DiffScan(ReadOptions options, Request request) {
    super(options);
    this.request = request;
    tolerance = new Tolerance(options.get(Option.RTOL), options.get(Option.ATOL));
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Item> items) {
    DiffPlanner planner = new DiffPlanner(options, finder);
    List<RunPlanner.StepPair> pairs =
        options.get(Option.CONSECUTIVE)
            ? RunPlanner.pairSteps(options, finder, request.readsTrainerLogs)
            : planner.pairCheckpoints();
    for (RunPlanner.StepPair stepPair : pairs) {
      Pair pair = stepPair.pair();
      StepInfo step = stepPair.step();
      Checkpoint loaded = pair.loaded();
      Checkpoint base = pair.base();
      List<FileReadException> failures =
          Stream.of(loaded, base)
              .filter(Objects::nonNull)
              .flatMap(it -> it.failures().stream())
              .toList();
      if (!failures.isEmpty()) {
        applyErrorPolicy(failures)
            .forEach(failure -> items.accept(createCheckpointItem(stepPair, failure)));
      } else if (loaded == null || base == null) {
        items.accept(createCheckpointItem(stepPair, null));
      } else {
        List<Item> pairItems = new ArrayList<>();
        planner.pairTensors(loaded, base, step, pairItems::add);
        addExplanationInputs(pairItems, loaded, base);
        // Without a record, the pair would have no verdict, and the other rows could pass.
        if (pairItems.isEmpty() && options.hasPairsTable() && options.onError() == OnError.ROW) {
          Failure failure =
              new Failure(loaded.path() + ": no tensor was selected", FailureKind.NOT_FOUND);
          pairItems.add(createCheckpointItem(stepPair, failure));
        }
        pairItems.forEach(items);
      }
    }
  }

  private void addExplanationInputs(List<Item> items, Checkpoint loaded, Checkpoint base) {
    boolean mayFold =
        request.foldsBatchNorm
            && !options.get(Option.CONSECUTIVE)
            && items.stream().map(Item::record).anyMatch(BatchNormPlanner::isUnpairedVariance);
    if (!request.explains && !mayFold) {
      return;
    }
    ExplanationPlanner planner = new ExplanationPlanner(items, loaded, base);
    if (request.explains) {
      planner.addTransposeCandidates();
      planner.addMoveCandidates();
    }
    if (mayFold) {
      planner.addBatchNormGroups();
    }
  }

  private static Item createCheckpointItem(RunPlanner.StepPair stepPair, @Nullable Failure error) {
    Pair pair = stepPair.pair();
    CheckpointPair paths =
        CheckpointPair.ofPaths(
            pair.loaded() == null ? null : pair.loaded().path(),
            pair.base() == null ? null : pair.base().path(),
            stepPair.step(),
            stepPair.reason());
    DiffStatus status = error == null ? DiffStatus.UNPAIRED : DiffStatus.ERROR;
    return new Item(
        new TensorDiff(paths, null, null, "", null, null, null, status, null, null, null, error),
        List.of());
  }

  @Override
  protected TensorDiff describe(Item item, int recordIndex) {
    return item.record;
  }

  @Override
  protected TensorDiff describeFailure(Item item, Failure failure) {
    return item.record.withResult(DiffStatus.ERROR, null, null, failure);
  }

  @Override
  TensorDiff toSlice(TensorDiff record, int axis, long index, @Nullable String token) {
    return record.toSlice(axis, index, token);
  }

  @Override
  boolean computesSpectrum() {
    return !request.spectrum.isEmpty();
  }

  @Override
  Item withInputs(Item item, List<TensorDescriptor> inputs) {
    return new Item(item.record, inputs);
  }

  @Override
  protected long estimateRecordBytes() {
    return super.estimateRecordBytes() + request.spectrum.estimateResultBytes();
  }

  @Override
  public boolean readsValues() {
    return request.readsValues;
  }

  @Override
  protected List<TensorDescriptor> getInputs(Item item) {
    return item.inputs;
  }

  /** Within one pair of checkpoints few tensors are shared, so that case skips the search. */
  @Override
  protected boolean mayShareInputs(List<Item> items) {
    return items.stream().map(item -> item.record.pair()).distinct().limit(2).count() > 1;
  }

  @Override
  protected @Nullable DiffAggregator createAggregator(Item item) {
    return item.inputs.isEmpty()
        ? null
        : new DiffAggregator(
            item.inputs.get(0), item.inputs.get(1), tolerance, isExplainable(item));
  }

  @Override
  protected List<TensorDiff> evaluate(
      Item item, ReadSession session, @Nullable Serializable state) {
    List<TensorDescriptor> foldedInputs =
        item.batchNorms == null ? null : BatchNormSolver.findFoldedInputs(item.batchNorms, session);
    if (foldedInputs == null) {
      return List.of(compareInputs(item, session, state));
    }
    // An earlier stage's state describes the tensors before folding.
    return List.of(
        compareInputs(
            new Item(item.record.withExplanation(Explanation.FOLDED_BATCH_NORM), foldedInputs),
            session,
            null));
  }

  private TensorDiff compareInputs(Item item, ReadSession session, @Nullable Serializable state) {
    DiffAggregator aggregator = createAggregator(item);
    TensorDiff record = item.record;
    if (aggregator == null) {
      boolean isTransposed =
          item.explanationInput instanceof TransposeCandidate pair
              && Explainer.isTransposed(pair.loaded, pair.base, session);
      return isTransposed ? record.withExplanation(Explanation.TRANSPOSED) : record;
    }
    Comparison comparison =
        state instanceof Comparison merged ? merged : aggregator.aggregateAll(session);
    TensorDiff.Counts counts =
        new TensorDiff.Counts(comparison.changedCount(), comparison.exceedingCount());
    if (record.undecodedReason() != null) {
      // Codes can only be tested for equal bytes.
      return counts.changed() == 0
          ? record.withResult(DiffStatus.EQUAL, counts, null, null)
          : record;
    }
    TensorDescriptor loaded = item.inputs.get(0);
    TensorDescriptor base = item.inputs.get(1);
    TensorDiff.Metrics metrics =
        DiffAggregator.hasStrings(loaded, base)
            ? null
            : new TensorDiff.Metrics(
                comparison.nonfiniteCount(),
                comparison.maxAbsDiff(),
                comparison.l2Diff(),
                comparison.relativeL2(),
                comparison.cosine(),
                comparison.l2Norm(),
                comparison.baseL2Norm(),
                request.spectrum.computeForDifference(
                    loaded, base, counts.changed() == 0, session));
    return record
        .withResult(
            record.status() == null ? counts.toStatus() : record.status(), counts, metrics, null)
        .withExplanation(findExplanation(item, comparison, session));
  }

  private boolean isExplainable(Item item) {
    return request.explains && item.inputs.stream().allMatch(Explainer::isExplainable);
  }

  private @Nullable Explanation findExplanation(
      Item item, Comparison comparison, ReadSession session) {
    if (!isExplainable(item) || item.record.explanation() != null || item.record.status() != null) {
      return item.record.explanation();
    }
    return new Explainer(item.inputs.get(0), item.inputs.get(1), comparison, session)
        .findExplanation(
            item.explanationInput instanceof MoveCandidates candidates ? candidates : null,
            item.record.isRequantized());
  }
}
