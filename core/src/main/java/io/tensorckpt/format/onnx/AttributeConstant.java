package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.onnx.GraphTensor.ResolvedTensor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;

/** A Constant whose value is an attribute's numbers or strings instead of a TensorProto. */
record AttributeConstant(TypedFields fields, int field, DType dtype, boolean scalar)
    implements GraphTensor.Source {

  @Override
  public ResolvedTensor resolve(HeaderContext context) throws IOException {
    Shape shape = scalar ? Shape.of() : Shape.of(fields.countElements(context, field, dtype));
    ByteSource data;
    if (scalar && !fields.hasField(field)) {
      // A proto3 writer omits a zero or an empty string.
      int length = dtype == DType.STRING ? Integer.BYTES : dtype.unitBytes();
      data = InlineSource.of(0).slice(0, length);
    } else {
      data = fields.getData(field, dtype, shape);
    }
    return new ResolvedTensor(dtype, shape, data, context.file());
  }
}
