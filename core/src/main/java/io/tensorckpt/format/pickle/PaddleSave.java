package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The conventions of {@code paddle.save}, whose files are otherwise plain pickles of NumPy arrays.
 */
final class PaddleSave {
  private static final String NAME_TABLE = "StructuredToParameterName@@";
  private static final String SLICE_TABLE = "UnpackBigParamInfor@@";

  private PaddleSave() {}

  static boolean isStateDict(PickleNode dict) {
    return dict.find(NAME_TABLE) != null || dict.find(SLICE_TABLE) != null;
  }

  /**
   * Returns the array in {@code tuple((name, array))} or {@code eval("data", {"data": array})}, or
   * null.
   */
  static @Nullable UnnamedTensor find(PickleNode call, TorchTensors tensors) throws IOException {
    Object array = null;
    if (call.getCalleeName().equals("builtins.tuple")
        && call.arguments.size() == 1
        && call.getArgument(0) instanceof PickleNode pair
        && pair.items().size() == 2
        && pair.items().get(0) instanceof PickleString) {
      array = pair.items().get(1);
    } else if (call.getCalleeName().equals("builtins.eval")
        && call.arguments.size() == 2
        && call.getArgument(0) instanceof PickleString code
        && code.contentEquals("data")
        && call.getArgument(1) instanceof PickleNode scope) {
      array = scope.find("data");
    }
    return array == null ? null : findTensor(array, tensors);
  }

  /**
   * Returns the entries as Paddle loads them: without the internal tables, and with slices
   * concatenated.
   */
  static Map<String, Object> readEntries(PickleNode dict, TorchTensors tensors) throws IOException {
    Map<String, Object> entries = new LinkedHashMap<>();
    for (int i = 0; i < dict.entryCount(); i++) {
      entries.put(ScalarFormatter.formatKey(dict.key(i), i), dict.value(i));
    }
    entries.remove(NAME_TABLE);
    if (entries.remove(SLICE_TABLE) instanceof PickleNode table) {
      for (int i = 0; i < table.entryCount(); i++) {
        entries.put(
            PickleValues.asString(table.key(i)),
            concatenateSlices(PickleNode.from(table.value(i)), entries, tensors));
      }
    }
    for (Map.Entry<String, Object> entry : entries.entrySet()) {
      UnnamedTensor tensor = findTensor(entry.getValue(), tensors);
      entry.setValue(tensor == null ? entry.getValue() : tensor);
    }
    return entries;
  }

  private static UnnamedTensor concatenateSlices(
      PickleNode sliceInfo, Map<String, Object> entries, TorchTensors tensors) throws IOException {
    List<ByteSource> parts = new ArrayList<>();
    Set<DType> dtypes = new HashSet<>();
    for (Object name : PickleValues.asSequence(sliceInfo.get("slices"))) {
      Object slice = entries.remove(PickleValues.asString(name));
      if (slice == null) {
        throw new InvalidDataException("the slice '%s' is missing", PickleValues.asString(name));
      }
      UnnamedTensor part = tensors.require(slice);
      dtypes.add(part.dtype());
      parts.add(part.data());
    }
    if (dtypes.size() != 1) {
      throw new InvalidDataException(
          "the file is damaged: expected one dtype in a tensor's slices, found %d", dtypes.size());
    }
    return new UnnamedTensor(
        dtypes.iterator().next(),
        PickleValues.asShape(sliceInfo.get("OriginShape")),
        ConcatenatedSource.of(parts));
  }

  /** NumPy has no bfloat16, so Paddle stores it as uint16. */
  private static @Nullable UnnamedTensor findTensor(Object array, TorchTensors tensors)
      throws IOException {
    UnnamedTensor stored = tensors.find(array);
    return stored != null && stored.dtype() == DType.UINT16
        ? new UnnamedTensor(DType.BFLOAT16, stored.shape(), stored.data())
        : stored;
  }
}
