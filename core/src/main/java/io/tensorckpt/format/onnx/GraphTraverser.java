package io.tensorckpt.format.onnx;

import io.tensorckpt.format.Limits;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Collects the tensors of graphs and functions. Their order determines the suffixes of duplicate
 * names.
 */
final class GraphTraverser {
  private static final int GRAPH_NODE = 1;
  private static final int GRAPH_INITIALIZER = 5;
  private static final int GRAPH_SPARSE_INITIALIZER = 15;
  private static final int FUNCTION_NAME = 1;
  private static final int FUNCTION_NODE = 7;

  private final Limits limits;
  private final WeightNameResolver weights;
  private final List<ByteSource> operators = new ArrayList<>();
  private final boolean retainsOperators;
  private long tensorCount;
  private boolean hasNodes;

  GraphTraverser(Limits limits, WeightNameResolver weights, boolean retainsOperators) {
    this.retainsOperators = retainsOperators;
    this.limits = limits;
    this.weights = weights;
  }

  /** Returns the types and attributes of all nodes other than constants, if they were retained. */
  ByteSource getOperators() {
    return ConcatenatedSource.of(operators);
  }

  boolean hasNodes() {
    return hasNodes;
  }

  /**
   * Returns the initializers, the sparse initializers, then the nodes' tensors, regardless of file
   * order.
   */
  List<GraphTensor> readGraph(ProtobufCursor graph, int depth) throws IOException {
    limits.checkDepth(depth);
    List<GraphTensor> tensors = new ArrayList<>();
    List<GraphTensor> sparse = new ArrayList<>();
    List<GraphTensor> nodeTensors = new ArrayList<>();
    while (graph.next()) {
      switch (graph.getFieldNumber()) {
        case GRAPH_NODE -> weights.recordNode(readNode(graph.openMessage(), depth, nodeTensors));
        case GRAPH_INITIALIZER -> {
          TensorProto tensor = TensorProto.read(graph.openMessage());
          tensors.add(createTensor(tensor.name(), tensor));
        }
        case GRAPH_SPARSE_INITIALIZER -> {
          SparseTensorProto tensor = SparseTensorProto.read(graph.openMessage());
          sparse.add(createTensor(tensor.name(), tensor));
        }
        default -> {}
      }
    }
    tensors.addAll(sparse);
    tensors.addAll(nodeTensors);
    return tensors;
  }

  List<GraphTensor> readFunction(ProtobufCursor function) throws IOException {
    String name = "";
    List<GraphTensor> tensors = new ArrayList<>();
    while (function.next()) {
      if (function.getFieldNumber() == FUNCTION_NAME) {
        name = function.readString();
      } else if (function.getFieldNumber() == FUNCTION_NODE) {
        readNode(function.openMessage(), 0, tensors);
      }
    }
    limits.checkHeaderBytes((long) name.length() * tensors.size());
    String prefix = name + ".";
    return tensors.stream()
        .map(tensor -> new GraphTensor(prefix + tensor.name(), tensor.source()))
        .toList();
  }

  private NodeProto readNode(ProtobufCursor message, int depth, List<GraphTensor> tensors)
      throws IOException {
    hasNodes = true;
    NodeProto node =
        NodeProto.read(message, subgraph -> tensors.addAll(readGraph(subgraph, depth + 1)));
    GraphTensor.Source constant = node.getConstantValue();
    if (constant != null) {
      tensors.add(createTensor(node.output, constant));
    } else if (retainsOperators) {
      operators.addAll(node.definition);
    }
    return node;
  }

  private GraphTensor createTensor(String name, GraphTensor.Source source) {
    limits.checkTensorCount(++tensorCount);
    return new GraphTensor(name, source);
  }
}
