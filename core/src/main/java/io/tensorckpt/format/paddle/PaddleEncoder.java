package io.tensorckpt.format.paddle;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnknownFieldSet;
import com.google.protobuf.UnknownFieldSet.Field;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;

/** Encodes Paddle's tensor headers and programs. */
public final class PaddleEncoder {
  /** Two versions and a count of sequence levels, all zero. */
  private static final int ZERO_PREFIX_BYTES = 16;

  private PaddleEncoder() {}

  /** Returns the header of a variable's file. Throws for a dtype that Paddle does not support. */
  public static byte[] encodeHeader(TensorDescriptor tensor) {
    ByteString description = encodeTensorDesc(tensor);
    return ByteBuffer.allocate(ZERO_PREFIX_BYTES + Integer.BYTES + description.size())
        .order(ByteOrder.LITTLE_ENDIAN)
        .position(ZERO_PREFIX_BYTES)
        .putInt(description.size())
        .put(description.toByteArray())
        .array();
  }

  /**
   * Returns a program without operations that declares {@code tensors} as persistable variables.
   */
  public static byte[] encodeProgram(List<TensorDescriptor> tensors) {
    Field.Builder variables = Field.newBuilder();
    tensors.forEach(tensor -> variables.addLengthDelimited(encodeVariable(tensor)));
    UnknownFieldSet.Builder block =
        UnknownFieldSet.newBuilder()
            .mergeField(PaddleTypes.BLOCK_INDEX, newVarintField(0))
            .mergeField(PaddleTypes.BLOCK_PARENT, newVarintField(-1))
            .mergeField(PaddleTypes.BLOCK_VARIABLES, variables.build());
    return newMessageWithField(PaddleTypes.PROGRAM_BLOCKS, toByteString(block))
        .build()
        .toByteArray();
  }

  private static ByteString encodeVariable(TensorDescriptor tensor) {
    ByteString dense =
        toByteString(newMessageWithField(PaddleTypes.DENSE_TENSOR, encodeTensorDesc(tensor)));
    ByteString type =
        toByteString(
            newMessageWithField(PaddleTypes.TYPE_DENSE, dense)
                .mergeField(PaddleTypes.TYPE_KIND, newVarintField(PaddleTypes.KIND_DENSE)));
    return toByteString(
        newMessageWithField(PaddleTypes.VARIABLE_NAME, ByteString.copyFromUtf8(tensor.name()))
            .mergeLengthDelimitedField(PaddleTypes.VARIABLE_TYPE, type)
            .mergeField(PaddleTypes.VARIABLE_PERSISTABLE, newVarintField(1)));
  }

  private static ByteString encodeTensorDesc(TensorDescriptor tensor) {
    long typeCode =
        PaddleTypes.findCode(tensor.dtype())
            .orElseThrow(() ->
                new InvalidDataException(
                    "tensor '%s': Paddle has no dtype %s", tensor.name(), tensor.dtype()));
    Field.Builder dims = Field.newBuilder();
    for (long dim : tensor.shape().dims()) {
      dims.addVarint(dim);
    }
    return toByteString(
        UnknownFieldSet.newBuilder()
            .mergeField(PaddleTypes.TENSOR_ELEMENT, newVarintField(typeCode))
            .mergeField(PaddleTypes.TENSOR_DIMS, dims.build()));
  }

  private static UnknownFieldSet.Builder newMessageWithField(int field, ByteString value) {
    return UnknownFieldSet.newBuilder().mergeLengthDelimitedField(field, value);
  }

  private static Field newVarintField(long value) {
    return Field.newBuilder().addVarint(value).build();
  }

  private static ByteString toByteString(UnknownFieldSet.Builder message) {
    return message.build().toByteString();
  }
}
