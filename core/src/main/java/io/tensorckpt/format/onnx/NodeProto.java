package io.tensorckpt.format.onnx;

import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The fields of a graph node that hold a tensor or help to recover a weight's name. */
final class NodeProto {
  static final String STANDARD_DOMAIN = "ai.onnx";

  private static final int INPUT = 1;
  private static final int OUTPUT = 2;
  private static final int NAME = 3;
  private static final int OP_TYPE = 4;
  private static final int ATTRIBUTE = 5;
  private static final int DOMAIN = 7;
  private static final int METADATA_PROPS = 9;

  private static final int ATTRIBUTE_NAME = 1;
  private static final int FLOAT = 2;
  private static final int INT = 3;
  private static final int STRING = 4;
  private static final int TENSOR = 5;
  private static final int GRAPH = 6;
  private static final int FLOATS = 7;
  private static final int INTS = 8;
  private static final int STRINGS = 9;
  private static final int GRAPHS = 11;
  private static final int REFERENCE = 21;
  private static final int SPARSE_TENSOR = 22;

  private static final int MAX_RETAINED_INPUTS = 6;
  private static final String MODULES_KEY = "pkg.torch.onnx.name_scopes";

  interface SubgraphVisitor {
    void visit(ProtobufCursor graph) throws IOException;
  }

  /** The first {@code MAX_RETAINED_INPUTS} inputs. */
  final List<String> inputs = new ArrayList<>();

  /** The first output. */
  String output = "";

  String name = "";
  String opType = "";

  /** A Python list of the enclosing modules, if torch's dynamo exporter made the node. */
  String modules = "";

  /** The quantization axis of a DequantizeLinear. A negative value counts from the end. */
  long axis = 1;

  /**
   * The number of elements along {@code axis} that share a scale, or 0 without blocked
   * quantization.
   */
  long blockSize;

  /**
   * The attributes {@code bits}, {@code K}, {@code N} and {@code weight_prepacked} of a
   * MatMulNBits.
   */
  long bits = 4;

  long inputCount;
  long outputCount;
  boolean isPrepacked;

  /** Whether a Gemm or a QGemm transposes its second operand. */
  boolean transposesWeight;

  /** The stored operator type and attributes, without subgraphs. */
  final List<ByteSource> definition = new ArrayList<>();

  private String domain = "";
  private GraphTensor.@Nullable Source value;

  private NodeProto() {}

  static NodeProto read(ProtobufCursor message, SubgraphVisitor subgraphs) throws IOException {
    NodeProto node = new NodeProto();
    while (message.next()) {
      switch (message.getFieldNumber()) {
        case INPUT -> {
          if (node.inputs.size() < MAX_RETAINED_INPUTS) {
            node.inputs.add(message.readString());
          }
        }
        case OUTPUT -> node.output = node.output.isEmpty() ? message.readString() : node.output;
        case NAME -> node.name = message.readString();
        case OP_TYPE -> {
          node.definition.add(message.sliceValue());
          node.opType = message.readString();
        }
        case DOMAIN -> node.domain = message.readString();
        case ATTRIBUTE -> node.readAttribute(message.openMessage(), subgraphs);
        case METADATA_PROPS -> {
          Property property = Property.read(message.openMessage());
          node.modules = property.key().equals(MODULES_KEY) ? property.value() : node.modules;
        }
        default -> {}
      }
    }
    return node;
  }

  /** Returns the value of a Constant node, or null for other nodes and for attribute references. */
  GraphTensor.@Nullable Source getConstantValue() {
    boolean isStandardDomain = domain.isEmpty() || domain.equals(STANDARD_DOMAIN);
    return isStandardDomain && opType.equals("Constant") ? value : null;
  }

  private void readAttribute(ProtobufCursor attribute, SubgraphVisitor subgraphs)
      throws IOException {
    String key = "";
    boolean isReference = false;
    boolean hasSubgraph = false;
    GraphTensor.Source tensor = null;
    TypedFields typedFields = new TypedFields(attribute);
    while (attribute.next()) {
      switch (attribute.getFieldNumber()) {
        case ATTRIBUTE_NAME -> key = attribute.readString();
        case REFERENCE -> isReference = attribute.valueLength() > 0;
        case TENSOR -> tensor = TensorProto.read(attribute.openMessage());
        case SPARSE_TENSOR -> tensor = SparseTensorProto.read(attribute.openMessage());
        case GRAPH, GRAPHS -> {
          hasSubgraph = true;
          subgraphs.visit(attribute.openMessage());
        }
        case INT -> {
          // All writers emit the attribute's name before its value.
          switch (key) {
            case "axis" -> axis = attribute.getVarint();
            case "transB" -> transposesWeight = attribute.getVarint() != 0;
            case "block_size" -> blockSize = attribute.getVarint();
            case "bits" -> bits = attribute.getVarint();
            case "K" -> inputCount = attribute.getVarint();
            case "N" -> outputCount = attribute.getVarint();
            case "weight_prepacked" -> isPrepacked = attribute.getVarint() != 0;
            default -> typedFields.recordEntry(attribute);
          }
        }
        case FLOAT, STRING, FLOATS, INTS, STRINGS -> typedFields.recordEntry(attribute);
        default -> {}
      }
    }
    if (!hasSubgraph) {
      definition.add(attribute.sliceMessage());
    }
    if (!isReference) {
      value =
          switch (key) {
            case "value", "sparse_value" -> tensor;
            case "value_float" -> new AttributeConstant(typedFields, FLOAT, DType.FLOAT32, true);
            case "value_int" -> new AttributeConstant(typedFields, INT, DType.INT64, true);
            case "value_string" -> new AttributeConstant(typedFields, STRING, DType.STRING, true);
            case "value_floats" -> new AttributeConstant(typedFields, FLOATS, DType.FLOAT32, false);
            case "value_ints" -> new AttributeConstant(typedFields, INTS, DType.INT64, false);
            case "value_strings" ->
                new AttributeConstant(typedFields, STRINGS, DType.STRING, false);
            default -> value;
          };
    }
  }
}
