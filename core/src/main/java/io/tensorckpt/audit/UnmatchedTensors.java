package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.diff.Match;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The tensors that only one side of a pair stores: buffers, task heads, and other weights. */
final class UnmatchedTensors {
  private static final Pattern INDEX_BUFFER =
      Pattern.compile("(^|\\.)(position_ids|token_type_ids|num_batches_tracked)$");
  private static final Pattern VECTOR_BUFFER =
      Pattern.compile(
          "(^|\\.)(inv_freq|rope\\.freqs|masked_bias|embed_positions\\._float_tensor)$");
  private static final Pattern ROTARY_TABLE = Pattern.compile("(^|\\.)(cos|sin)_cached$");

  /** GPT-2 and its relatives name their causal mask "bias". */
  private static final Pattern CAUSAL_MASK =
      Pattern.compile("(^|\\.)(att(n|ention)\\.bias|causal_mask)$");

  /**
   * What a conversion derives from the config or adds: scales, group indices and ONNX's constants.
   */
  private static final Pattern DERIVED_NAME =
      Pattern.compile(
          "(^|\\.)(rope_(freqs|factors_\\w+)\\.weight|g_idx|(input|output|[qkv]|kv)_(global_)?(scale|zero_point))$|^/.*Constant_.*output_\\d+$");

  private static final Pattern TASK_HEAD_NAME =
      Pattern.compile(
          "(^|\\.)(\\w*classifier|\\w*head|pooler|score|qa_outputs)\\.|^(cls|fc|vocab_\\w+)\\.");

  private final List<TensorMetadata> added = new ArrayList<>();
  private final List<TensorMetadata> removed = new ArrayList<>();
  private final Set<String> pairedRoots = new HashSet<>();
  private final Set<String> unusedNames = new HashSet<>();

  void addPaired(TensorMetadata loaded, TensorMetadata base) {
    pairedRoots.add(NamePatterns.getRoot(loaded.name()));
    pairedRoots.add(NamePatterns.getRoot(base.name()));
  }

  /** Adds a record that has exactly one side. */
  void add(TensorDiff diff) {
    TensorMetadata tensor = Objects.requireNonNull(diff.getSubject());
    (diff.loaded() != null ? added : removed).add(tensor);
    if (isUnused(diff)) {
      unusedNames.add(tensor.name());
    }
  }

  static boolean isUnused(TensorDiff diff) {
    return diff.rule().equals(Match.UNUSED_RULE);
  }

  int getCount() {
    return added.size() + removed.size();
  }

  /** Returns whether {@code name} is in a head for a task other than language modeling. */
  static boolean isTaskHead(String name) {
    return isInHead(name) && !name.contains("lm_head.");
  }

  /** A module of a layer is no head, whatever its name. */
  private static boolean isInHead(String name) {
    Matcher head = TASK_HEAD_NAME.matcher(name);
    return head.find() && !NamePatterns.hasIndex(name.substring(0, head.start()));
  }

  static boolean isBuffer(TensorMetadata tensor) {
    return tensor.numel() == 0
        || isRecomputed(tensor)
        || DERIVED_NAME.matcher(tensor.name()).find();
  }

  /** Returns whether the name, dtype and shape are those of a buffer that loaders recompute. */
  static boolean isRecomputed(TensorMetadata tensor) {
    String name = tensor.name();
    Shape shape = tensor.shape();
    int rank = shape.rank();
    if (INDEX_BUFFER.matcher(name).find()) {
      // A cast of all tensors may have made it floating-point.
      return tensor.dtype().isInteger() || !ModelChecks.isMatrix(tensor);
    } else if (CAUSAL_MASK.matcher(name).find()) {
      return rank >= 2
          && shape.dim(rank - 1) == shape.dim(rank - 2)
          && shape.numel() == shape.dim(rank - 1) * shape.dim(rank - 1)
          && (rank == 4 || name.endsWith("mask"));
    }
    return (rank <= 1 && VECTOR_BUFFER.matcher(name).find())
        || (rank >= 2 && ROTARY_TABLE.matcher(name).find());
  }

  /**
   * Returns whether the loaded side has a new task head, and not a head of the base under a new
   * name.
   */
  boolean hasNewHead() {
    Set<Shape> removedShapes =
        removed.stream().map(TensorMetadata::shape).collect(Collectors.toSet());
    return added.stream()
        .filter(it -> isTaskHead(it.name()) && !isBuffer(it) && !it.name().contains("pooler."))
        .anyMatch(it -> it.shape().rank() >= 2 && !removedShapes.contains(it.shape()));
  }

  /**
   * Returns a clause for each side that has weights which neither training nor an export explains.
   *
   * @param isTrained whether the model was trained, which may add and remove heads
   * @param isExport whether one side is an export, which may drop task heads and add constants
   */
  List<String> findFaults(boolean isTrained, boolean isExport) {
    return describe(
        selectUnexplained(added, isTrained, isExport),
        selectUnexplained(removed, isTrained, isExport));
  }

  /** Returns a clause for each side that has tensors of its own. */
  List<String> describeAll() {
    return describe(added, removed);
  }

  private List<TensorMetadata> selectUnexplained(
      List<TensorMetadata> tensors, boolean isTrained, boolean isExport) {
    Predicate<TensorMetadata> isHead = createHeadFilter(tensors);
    return tensors.stream()
        .filter(it -> !unusedNames.contains(it.name()))
        .filter(it -> !isBuffer(it) && (it.isFloating() || !(isTrained || isExport)))
        .filter(it -> !(isTrained && isHead.test(it)))
        .filter(it -> !(isExport && (isTaskHead(it.name()) || isGraphConstant(it))))
        .toList();
  }

  private boolean isGraphConstant(TensorMetadata tensor) {
    return !pairedRoots.contains(NamePatterns.getRoot(tensor.name())) && tensor.numel() == 1;
  }

  /** A head is a top-level module with a matrix and without layers, or has a head's name. */
  private Predicate<TensorMetadata> createHeadFilter(List<TensorMetadata> tensors) {
    Set<String> headRoots =
        tensors.stream()
            .filter(it -> it.shape().rank() >= 2 && !Embeddings.isInputEmbedding(it.name()))
            .map(it -> NamePatterns.getRoot(it.name()))
            .filter(root -> !pairedRoots.contains(root))
            .collect(Collectors.toSet());
    return tensor ->
        isInHead(tensor.name())
            || (headRoots.contains(NamePatterns.getRoot(tensor.name()))
                && !NamePatterns.hasIndex(tensor.name()));
  }

  private static List<String> describe(List<TensorMetadata> added, List<TensorMetadata> removed) {
    List<String> clauses = new ArrayList<>();
    if (!added.isEmpty()) {
      clauses.add(NamePatterns.describeTensors(listNames(added), "added"));
    }
    if (!removed.isEmpty()) {
      clauses.add(NamePatterns.describeTensors(listNames(removed), "removed"));
    }
    return clauses;
  }

  private static List<String> listNames(List<TensorMetadata> tensors) {
    return tensors.stream().map(TensorMetadata::name).toList();
  }
}
