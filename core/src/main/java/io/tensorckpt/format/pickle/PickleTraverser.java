package io.tensorckpt.format.pickle;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Placement;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Traverses a pickle's object graph, and adds each tensor and scalar under its path from the root.
 */
public final class PickleTraverser {
  /** Prevents entering a node from within itself, or again once it is known to hold no tensor. */
  enum VisitState {
    VISITABLE,
    /** The node is being visited, or it reaches tensors only through a node that is. */
    BLOCKED,
    /** No tensor is reachable from the node. */
    NO_TENSORS
  }

  private static final int TENSOR_HEAP_BYTES = 200;

  /**
   * A smaller subtree is never marked NO_TENSORS, so shared settings yield entries under each path.
   */
  private static final int MIN_STEPS_TO_MEMOIZE = 64;

  private static final int MIN_STEPS = 1 << 18;

  private final HeaderContext context;
  private final PickleSession pickles;
  private final TorchTensors tensors;
  private final ChildEnumerator children;
  private final StringBuilder path = new StringBuilder();
  private final List<PickleNode> blockedNodes = new ArrayList<>();
  private StoredFile dataFile;
  private boolean hasPath;
  private int depth;
  private int maxPathLength;
  private long stepCount;
  private long tensorCount;
  private long blockedVisitCount;

  public PickleTraverser(HeaderContext context, PickleSession pickles) {
    this.context = context;
    this.pickles = pickles;
    this.tensors = new TorchTensors(pickles);
    this.children = new ChildEnumerator(tensors, this::visit);
    this.dataFile = context.file();
  }

  /**
   * Adds the contents of {@code root}, with {@code getCurrentName} as the path prefix unless it is
   * null.
   */
  public void add(@Nullable String name, Object root) throws IOException {
    add(name, root, context.file());
  }

  public void add(@Nullable String name, Object root, StoredFile file) throws IOException {
    dataFile = file;
    visit(name, root);
  }

  /** Adds a metadata entry for each class or function that the pickles have referenced so far. */
  public void addGlobals() throws IOException {
    pickles.readRemainingEmbeddedPickles();
    for (Global global : pickles.globals.keySet()) {
      context.output().addEntry(global.toString(), "global", global.toString());
    }
  }

  private void visit(@Nullable String key, Object value) throws IOException {
    countSteps(1);
    int length = path.length();
    boolean hadPath = hasPath;
    if (key != null) {
      path.append(hasPath ? "." : "").append(key);
      hasPath = true;
      pickles.reserveHeap(Math.max(0, path.length() - maxPathLength) * 2L * Character.BYTES);
      maxPathLength = Math.max(maxPathLength, path.length());
      countSteps(key.length() >> 8);
    }
    if (!addTensors(value)) {
      if (value instanceof PickleNode node) {
        visitNode(node);
      } else {
        addEntry(value);
      }
    }
    path.setLength(length);
    hasPath = hadPath;
  }

  private void countSteps(long count) {
    stepCount += count;
    long expansion = pickles.limits.maxExpansion();
    if (stepCount > MIN_STEPS && stepCount / expansion > pickles.parsedBytes / Long.SIZE) {
      throw InvalidDataException.limitExceeded(
          "shared containers expand to too many names for a pickle of %d bytes: the limit is"
              + " set by option maxExpansion (%d)",
          pickles.parsedBytes, expansion);
    }
  }

  private boolean addTensors(Object value) throws IOException {
    Map<String, UnnamedTensor> tensorsBySuffix;
    try {
      tensorsBySuffix = findTensors(value);
    } catch (InvalidDataException e) {
      throw e.withTensorName(getCurrentName());
    }
    String name =
        tensorsBySuffix.isEmpty() ? "" : context.output().makeUniqueName(getCurrentName());
    for (Map.Entry<String, UnnamedTensor> entry : tensorsBySuffix.entrySet()) {
      pickles.reserveHeap(TENSOR_HEAP_BYTES + name.length());
      entry.getValue().addTo(context, name + entry.getKey(), dataFile);
      tensorCount++;
    }
    return !tensorsBySuffix.isEmpty();
  }

  private Map<String, UnnamedTensor> findTensors(Object value) throws IOException {
    UnnamedTensor tensor = tensors.find(value);
    if (tensor == null && value instanceof PickleNode call && call.kind == PickleNode.Kind.CALL) {
      if (call.getCalleeName().equals("torch._utils._rebuild_qtensor")) {
        return tensors.readQuantizedTensor(call);
      }
      tensor = PaddleSave.find(call, tensors);
    }
    UnnamedTensor mask = tensor == null ? null : NumpyArrays.findMask(value);
    if (tensor == null || mask == null) {
      return tensor == null ? Map.of() : Map.of("", tensor);
    }
    return new TreeMap<>(Map.of("", tensor, "." + NumpyArrays.MASK_KEY, mask));
  }

  private void visitNode(PickleNode node) throws IOException {
    if (node.visitState != VisitState.VISITABLE) {
      blockedVisitCount += node.visitState == VisitState.BLOCKED ? 1 : 0;
      return;
    }
    if (tryAddScalarCall(node)) {
      return;
    }
    pickles.limits.checkDepth(++depth);
    String subclass = TorchTensors.findSubclassName(node);
    Map<String, Placement> placements =
        subclass == null ? Map.of() : RankLayouts.parsePlacements(getCurrentName(), subclass, node);
    placements.forEach(context.output()::setShardPlacement);
    if (subclass != null && subclass.startsWith("torchao.")) {
      addEntry("name", subclass);
    }
    long tensorsBefore = tensorCount;
    long blockedVisitsBefore = blockedVisitCount;
    long stepsBefore = stepCount;
    int blockedBefore = blockedNodes.size();
    node.visitState = VisitState.BLOCKED;
    // Detecting a module or a Paddle state dict scans the attributes.
    countSteps(node.state instanceof PickleNode attributes ? attributes.entryCount() : 0);
    children.visitChildren(node);
    depth--;
    if (tensorCount > tensorsBefore) {
      // Nodes with a cycle back to this one can reach its tensors from another path.
      List<PickleNode> dependents = blockedNodes.subList(blockedBefore, blockedNodes.size());
      dependents.forEach(dependent -> dependent.visitState = VisitState.VISITABLE);
      dependents.clear();
      node.visitState = VisitState.VISITABLE;
    } else if (!placements.isEmpty()) {
      node.visitState = VisitState.VISITABLE;
    } else if (subclass != null) {
      throw createNoValuesException("the tensor subclass " + subclass);
    } else if (node.getCalleeName().startsWith("torch._utils._rebuild_")
        || node.getCalleeName().endsWith("._reconstruct_fake_tensor")) {
      throw createNoValuesException("a tensor made by " + node.getCalleeName());
    } else if (blockedVisitCount > blockedVisitsBefore) {
      blockedNodes.add(node);
    } else {
      node.visitState =
          stepCount - stepsBefore > MIN_STEPS_TO_MEMOIZE
              ? VisitState.NO_TENSORS
              : VisitState.VISITABLE;
    }
  }

  private InvalidDataException createNoValuesException(String description) {
    return InvalidDataException.unsupported(
            "%s is unsupported: it holds no plain tensor", description)
        .withTensorName(getCurrentName());
  }

  /** NumPy scalars and byte strings are pickled as calls, but each becomes one metadata entry. */
  private boolean tryAddScalarCall(PickleNode node) throws IOException {
    if (node.getCalleeName().equals("_codecs.encode")) {
      addEntry("bytes", PickleValues.asByteString(node).storedLength() + " bytes as stored");
      addOpaqueBytes(node);
      return true;
    }
    if (!node.getCalleeName().equals(NumpyArrays.SCALAR)) {
      return false;
    }
    Object value = context.areEntriesRequested() ? NumpyArrays.readScalar(node, pickles) : null;
    if (value != null) {
      addEntry(value);
    } else if (node.arguments.size() > 1) {
      addOpaqueBytes(node.getArgument(1));
    }
    return true;
  }

  /** Adds {@code value} as an opaque value if it is a byte string. */
  private void addOpaqueBytes(Object value) throws IOException {
    boolean isByteString =
        value instanceof PickleString
            || (value instanceof PickleNode call && call.getCalleeName().equals("_codecs.encode"));
    if (isByteString && context.areEntriesRequested()) {
      context
          .output()
          .addOpaqueValue(getCurrentName(), PickleValues.asByteString(value).toDecodedBytes());
    }
  }

  private void addEntry(Object value) throws IOException {
    if (context.areEntriesRequested()) {
      addEntry(
          Objects.requireNonNull(ScalarFormatter.getTypeName(value)),
          ScalarFormatter.formatValue(value));
      if (value instanceof PickleString text && text.isOpaque()) {
        context.output().addOpaqueValue(getCurrentName(), text.getStoredBytes());
      }
    }
  }

  private void addEntry(String type, String value) {
    if (context.areEntriesRequested()) {
      pickles.reserveHeap(TENSOR_HEAP_BYTES / 2 + (long) path.length() + value.length());
      context.output().addEntry(getCurrentName(), type, value);
    }
  }

  private String getCurrentName() {
    return hasPath ? path.toString() : PathUtils.getStem(context.file().path());
  }
}
