package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.NameTree;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Lists the tree of dotted tensor names. A name that is both a tensor and a parent has an entry for
 * each.
 */
public final class TreeScan extends HeaderScan<TreeScan.Entry> {
  private static final long serialVersionUID = 1;

  /** A node with the totals of its subtree. {@code kind} is "tensor", "list" or "map". */
  public record Node(
      String path, int depth, String kind, long tensorCount, long numel, long byteCount)
      implements Serializable {
    Node addChild(Node child) {
      return new Node(
          path,
          depth,
          kind,
          tensorCount + child.tensorCount,
          numel + child.numel,
          byteCount + child.byteCount);
    }
  }

  public record Entry(String checkpoint, @Nullable Node node, @Nullable Failure error)
      implements Serializable {}

  public TreeScan(ReadOptions options) {
    super(options);
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Entry> items) {
    planEachCheckpoint(
        finder, this::listEntries, (path, error) -> new Entry(path, null, error), items);
  }

  private Stream<Entry> listEntries(Checkpoint checkpoint) {
    NameTree<TensorDescriptor> tree = new NameTree<>();
    try {
      checkpoint.tensors().forEach(tensor -> tree.put(tensor.name(), tensor));
    } catch (InvalidDataException e) {
      return applyErrorPolicy(List.of(FileReadException.of(checkpoint.path(), e)))
          .map(error -> new Entry(checkpoint.path(), null, error));
    }
    List<Node> nodes = new ArrayList<>();
    addSubtree(tree, "", 0, nodes);
    return nodes.stream().map(node -> new Entry(checkpoint.path(), node, null));
  }

  /** Appends the subtree to {@code nodes} in pre-order, and returns its root. */
  private static Node addSubtree(
      NameTree<TensorDescriptor> tree, String path, int depth, List<Node> nodes) {
    TensorDescriptor tensor = tree.value();
    if (tensor != null && tree.children().isEmpty()) {
      return addLeaf(tensor, depth, nodes);
    }
    int index = nodes.size();
    Node parent = new Node(path, depth, tree.isList() ? "list" : "map", 0, 0, 0);
    nodes.add(parent);
    if (tensor != null) {
      parent = parent.addChild(addLeaf(tensor, depth, nodes));
    }
    String prefix = depth == 0 ? "" : path + ".";
    for (var child : tree.children().entrySet()) {
      parent =
          parent.addChild(addSubtree(child.getValue(), prefix + child.getKey(), depth + 1, nodes));
    }
    nodes.set(index, parent);
    return parent;
  }

  private static Node addLeaf(TensorDescriptor tensor, int depth, List<Node> nodes) {
    Node leaf = new Node(tensor.name(), depth, "tensor", 1, tensor.numel(), tensor.data().length());
    nodes.add(leaf);
    return leaf;
  }
}
