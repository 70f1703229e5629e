package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Parses a model's top-level message: its metadata, graphs and functions. */
final class ModelProto {
  static final int IR_VERSION = 1;
  static final int GRAPH = 7;

  private static final int MODEL_VERSION = 5;
  private static final int OPSET_IMPORT = 8;
  private static final int METADATA_PROPS = 14;
  private static final int TRAINING_INFO = 20;
  private static final int FUNCTIONS = 25;
  private static final Map<Integer, String> STRING_FIELD_NAMES =
      Map.of(2, "producer_name", 3, "producer_version", 4, "domain", 6, "doc_string");

  private static final int OPSET_DOMAIN = 1;
  private static final int OPSET_VERSION = 2;
  private static final int TRAINING_INITIALIZATION = 1;
  private static final int TRAINING_ALGORITHM = 2;

  /** From this IR version on, a model must name its operator sets. */
  private static final int MIN_IR_VERSION_WITH_OPSETS = 3;

  private ModelProto() {}

  static List<GraphTensor> read(ProtobufCursor model, HeaderContext context) throws IOException {
    WeightNameResolver weights = new WeightNameResolver();
    GraphTraverser traverser =
        new GraphTraverser(context.limits(), weights, context.areEntriesRequested());
    List<GraphTensor> tensors = new ArrayList<>();
    List<GraphTensor> auxiliaryTensors = new ArrayList<>();
    long version = 0;
    boolean hasGraph = false;
    boolean hasOpset = false;
    int lastField = 0;
    while (model.next()) {
      lastField = model.getFieldNumber();
      switch (lastField) {
        case IR_VERSION -> {
          version = model.getVarint();
          context.output().addEntry("ir_version", "int64", Long.toString(version));
        }
        case MODEL_VERSION ->
            context.output().addEntry("model_version", "int64", Long.toString(model.getVarint()));
        case GRAPH -> {
          hasGraph = true;
          tensors.addAll(traverser.readGraph(model.openMessage(), 0));
        }
        case OPSET_IMPORT -> {
          hasOpset = true;
          readOpset(model.openMessage(), context);
        }
        case TRAINING_INFO -> readTrainingInfo(model.openMessage(), traverser, auxiliaryTensors);
        case FUNCTIONS -> auxiliaryTensors.addAll(traverser.readFunction(model.openMessage()));
        default -> readStringEntry(model, context);
      }
    }
    // Protobuf has no end marker, so truncation between fields is detectable only by a missing
    // field.
    boolean isOpsetMissing =
        !hasOpset && version >= MIN_IR_VERSION_WITH_OPSETS && traverser.hasNodes();
    if (!hasGraph || (isOpsetMissing && lastField == GRAPH)) {
      throw new InvalidDataException(
          "the file is truncated or damaged: it ends before the model's %s",
          hasGraph ? "operator sets" : "graph");
    }
    tensors.addAll(auxiliaryTensors);
    context.output().addOpaqueValue("(operators)", traverser.getOperators());
    context
        .output()
        .setNameMapper(weights.resolve(tensors.stream().map(GraphTensor::name).toList()));
    return tensors;
  }

  private static void readStringEntry(ProtobufCursor model, HeaderContext context)
      throws IOException {
    String key = STRING_FIELD_NAMES.get(model.getFieldNumber());
    if (context.areEntriesRequested() && key != null) {
      context.output().addEntry(key, "string", model.readString());
    } else if (context.areEntriesRequested() && model.getFieldNumber() == METADATA_PROPS) {
      Property property = Property.read(model.openMessage());
      context.output().addEntry("metadata_props." + property.key(), "string", property.value());
    }
  }

  private static void readOpset(ProtobufCursor opset, HeaderContext context) throws IOException {
    String domain = "";
    long version = 0;
    while (opset.next()) {
      if (opset.getFieldNumber() == OPSET_DOMAIN) {
        domain = opset.readString();
      } else if (opset.getFieldNumber() == OPSET_VERSION) {
        version = opset.getVarint();
      }
    }
    String key = "opset_import." + (domain.isEmpty() ? NodeProto.STANDARD_DOMAIN : domain);
    context.output().addEntry(key, "int64", Long.toString(version));
  }

  private static void readTrainingInfo(
      ProtobufCursor info, GraphTraverser traverser, List<GraphTensor> tensors) throws IOException {
    while (info.next()) {
      if (info.getFieldNumber() == TRAINING_INITIALIZATION
          || info.getFieldNumber() == TRAINING_ALGORITHM) {
        tensors.addAll(traverser.readGraph(info.openMessage(), 0));
      }
    }
  }
}
