package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.util.BitSet;
import java.util.Set;

/**
 * Detects ONNX, which has no signature, by matching a file's top-level fields against the model and
 * tensor schemas. The match is more lenient for an ONNX extension, so that a truncated or corrupt
 * file is reported as such.
 */
final class OnnxDetector {
  enum Kind {
    MODEL,
    TENSOR,
    OTHER
  }

  private static final int MAX_FIELDS = 4096;

  /** An upper bound for IR versions and data type codes. */
  private static final int MAX_CODE = 127;

  private static final Set<Integer> MODEL_VARINT_FIELDS = Set.of(1, 5);
  private static final Set<Integer> MODEL_DELIMITED_FIELDS =
      Set.of(2, 3, 4, 6, 7, 8, 14, 20, 25, 26);
  private static final Set<Integer> TENSOR_VALUE_FIELDS = Set.of(4, 5, 6, 7, 9, 10, 11, 13);
  private static final Set<Integer> TENSOR_DELIMITED_FIELDS = Set.of(3, 6, 8, 9, 12, 13, 16);

  private final BitSet seenFields = new BitSet();
  private boolean matchesModel = true;
  private boolean matchesTensor = true;
  private boolean hasVersion;
  private boolean hasUnknownField;
  private boolean isMalformed;

  private OnnxDetector() {}

  static Kind detectKind(HeaderContext context) throws IOException {
    OnnxDetector detector = new OnnxDetector();
    detector.scanFields(ProtobufCursor.of(context.openInput(context.bytes())));
    String extension = PathUtils.getExtension(context.file().path());
    boolean hasOnnxExtension = extension.equals(OnnxFormat.EXTENSION);
    if (detector.isTensor(hasOnnxExtension || extension.equals("pb"))) {
      return Kind.TENSOR;
    }
    boolean startsAsModel = context.readHeadText().startsWith("\b");
    return detector.isModel(hasOnnxExtension) || (hasOnnxExtension && startsAsModel)
        ? Kind.MODEL
        : Kind.OTHER;
  }

  private boolean isTensor(boolean isImpliedByName) {
    boolean hasValues = TENSOR_VALUE_FIELDS.stream().anyMatch(seenFields::get);
    // A SequenceProto also has a number in field 2, and then only field 3.
    boolean isSequence = seenFields.get(TensorProto.SEGMENT) && !hasValues;
    return matchesTensor
        && seenFields.get(TensorProto.DATA_TYPE)
        && !isSequence
        && (isImpliedByName
            || (hasValues ? !(isMalformed && hasUnknownField) : !isMalformed && !hasUnknownField));
  }

  private boolean isModel(boolean isImpliedByName) {
    return matchesModel
        && seenFields.get(ModelProto.GRAPH)
        && (isImpliedByName
            ? hasVersion || !isMalformed
            : hasVersion && !(isMalformed && hasUnknownField));
  }

  private void scanFields(ProtobufCursor file) throws IOException {
    try {
      for (int i = 0; i < MAX_FIELDS && (matchesModel || matchesTensor) && file.next(); i++) {
        recordField(file);
      }
    } catch (InvalidDataException | EOFException e) {
      isMalformed = true;
    }
  }

  private void recordField(ProtobufCursor file) {
    int field = file.getFieldNumber();
    boolean isSmallVarint =
        file.isVarint() && file.getVarint() >= 0 && file.getVarint() <= MAX_CODE;
    if (field <= 16 || MODEL_DELIMITED_FIELDS.contains(field)) {
      seenFields.set(field);
    } else {
      hasUnknownField = true;
    }
    hasVersion |= field == ModelProto.IR_VERSION && isSmallVarint;
    matchesModel &=
        MODEL_VARINT_FIELDS.contains(field)
            ? file.isVarint()
            : !MODEL_DELIMITED_FIELDS.contains(field) || file.isDelimited();
    matchesTensor &=
        switch (field) {
          case TensorProto.DIMS,
              TensorProto.INT32_DATA,
              TensorProto.INT64_DATA,
              TensorProto.UINT64_DATA ->
              file.isVarint() || file.isDelimited();
          case TensorProto.DATA_TYPE, TensorProto.DATA_LOCATION -> isSmallVarint;
          case TensorProto.FLOAT_DATA -> file.isDelimited() || file.valueLength() == Float.BYTES;
          case TensorProto.DOUBLE_DATA -> file.isDelimited() || file.valueLength() == Double.BYTES;
          default -> !TENSOR_DELIMITED_FIELDS.contains(field) || file.isDelimited();
        };
  }
}
