package io.tensorckpt.format.paddle;

import static java.util.Map.entry;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Map;
import java.util.Optional;

/** The constants of Paddle's {@code framework.proto}. */
final class PaddleTypes {
  static final int PROGRAM_BLOCKS = 1;
  static final int PROGRAM_VERSION = 4;
  static final int VERSION_NUMBER = 1;
  static final int BLOCK_INDEX = 1;
  static final int BLOCK_PARENT = 2;
  static final int BLOCK_VARIABLES = 3;
  static final int VARIABLE_NAME = 1;
  static final int VARIABLE_TYPE = 2;
  static final int VARIABLE_PERSISTABLE = 3;
  static final int TYPE_KIND = 1;
  static final int TYPE_DENSE = 3;
  static final int DENSE_TENSOR = 1;
  static final int TENSOR_ELEMENT = 1;
  static final int TENSOR_DIMS = 2;

  static final int KIND_DENSE = 7;
  static final int KIND_SELECTED_ROWS = 8;
  static final int KIND_FEED = 9;
  static final int KIND_FETCH = 10;
  static final int KIND_READER = 15;
  static final int KIND_RAW = 17;

  private static final Map<Long, DType> DTYPES_BY_CODE =
      Map.ofEntries(
          entry(0L, DType.BOOL),
          entry(1L, DType.INT16),
          entry(2L, DType.INT32),
          entry(3L, DType.INT64),
          entry(4L, DType.FLOAT16),
          entry(5L, DType.FLOAT32),
          entry(6L, DType.FLOAT64),
          entry(20L, DType.UINT8),
          entry(21L, DType.INT8),
          entry(22L, DType.BFLOAT16),
          entry(23L, DType.COMPLEX64),
          entry(24L, DType.COMPLEX128),
          entry(32L, DType.FLOAT8_E4M3FN),
          entry(33L, DType.FLOAT8_E5M2),
          entry(36L, DType.UINT16),
          entry(37L, DType.UINT32),
          entry(38L, DType.UINT64));

  private PaddleTypes() {}

  static DType parseDtype(long code) {
    DType dtype = DTYPES_BY_CODE.get(code);
    if (dtype == null) {
      throw InvalidDataException.unsupported("unsupported element type %d", code);
    }
    return dtype;
  }

  static Optional<Long> findCode(DType dtype) {
    return DTYPES_BY_CODE.entrySet().stream()
        .filter(element -> element.getValue() == dtype)
        .map(Map.Entry::getKey)
        .findFirst();
  }
}
