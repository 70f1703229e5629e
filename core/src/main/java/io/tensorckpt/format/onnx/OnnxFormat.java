package io.tensorckpt.format.onnx;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.onnx.GraphTensor.ResolvedTensor;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.List;

/** An ONNX model with its external data, or a bare {@code TensorProto}. */
public final class OnnxFormat extends FormatReader {
  static final String EXTENSION = "onnx";

  public OnnxFormat() {
    super("onnx", EXTENSION);
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return PathUtils.getExtension(fileName).equals(EXTENSION);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return OnnxDetector.detectKind(context) != OnnxDetector.Kind.OTHER;
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    ProtobufCursor file = ProtobufCursor.of(context.openInput(context.bytes()));
    List<GraphTensor> graphTensors;
    if (OnnxDetector.detectKind(context) == OnnxDetector.Kind.TENSOR) {
      TensorProto tensor = TensorProto.read(file);
      String name =
          tensor.name().isEmpty() ? PathUtils.getStem(context.file().path()) : tensor.name();
      graphTensors = List.of(new GraphTensor(name, tensor));
    } else {
      graphTensors = ModelProto.read(file, context);
    }
    // Reference all external data first, so that it is not reported as checkpoints if a tensor is
    // invalid.
    for (GraphTensor graphTensor : graphTensors) {
      graphTensor.source().addReferencedFiles(context);
    }
    for (GraphTensor graphTensor : graphTensors) {
      addTensor(context, context.output().makeUniqueName(graphTensor.name()), graphTensor.source());
    }
    return context.output().build();
  }

  private static void addTensor(HeaderContext context, String name, GraphTensor.Source source)
      throws IOException {
    ResolvedTensor tensor;
    try {
      tensor = source.resolve(context);
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    } catch (FileReadException e) {
      throw e.withTensorName(name);
    }
    context
        .output()
        .addTensor(name, tensor.dtype(), tensor.shape(), tensor.data(), tensor.dataFile());
  }
}
