package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.names.MemoryName;
import io.tensorckpt.checkpoint.names.MemoryName.Operation;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.transform.compute.TensorMath;
import io.tensorckpt.transform.merge.ModelParameters.MatrixUpdate;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;

/** A parameter that a loader transposes, splits, concatenates or stacks from stored tensors. */
final class ConvertedParameter {
  private final List<MemoryName> parts;
  private final MemoryName first;
  private final Map<String, TensorDescriptor> tensors;

  /**
   * @param tensors by stored name; this map receives the changes
   */
  ConvertedParameter(List<MemoryName> parts, Map<String, TensorDescriptor> tensors) {
    this.parts =
        parts.stream()
            .sorted(
                Comparator.comparingInt(MemoryName::expertIndex)
                    .thenComparingInt(MemoryName::partIndex))
            .toList();
    this.first = this.parts.get(0);
    this.tensors = tensors;
  }

  boolean isStacked() {
    return first.operation() == Operation.STACK;
  }

  TensorDescriptor getValue() {
    requireSupported();
    TensorDescriptor stored = getStored(first);
    TensorDescriptor value =
        switch (first.operation()) {
          case TRANSPOSE -> stored.transpose();
          case CHUNK ->
              stored.sliceRows(first.partIndex() * getChunkRowCount(), getChunkRowCount());
          default -> TensorMath.concatenateRows(parts.stream().map(this::getStored).toList());
        };
    if (isStacked()) {
      long expertCount = parts.size() / first.partCount();
      value =
          AdapterModule.reshape(
              value, expertCount, value.shape().dim(0) / expertCount, value.shape().stride(0));
    }
    return value.withName(first.name());
  }

  void setValue(TensorDescriptor value) {
    TensorDescriptor original = getValue();
    if (!value.shape().equals(original.shape())) {
      throw AdapterModule.createMismatchError(value, original);
    }
    switch (first.operation()) {
      case TRANSPOSE -> setStored(first, value.transpose());
      case CHUNK -> {
        TensorDescriptor stored = getStored(first);
        long start = first.partIndex() * getChunkRowCount();
        long end = start + getChunkRowCount();
        setStored(
            first,
            TensorMath.concatenateRows(
                List.of(
                    stored.sliceRows(0, start),
                    value,
                    stored.sliceRows(end, stored.shape().dim(0) - end))));
      }
      default ->
          updateParts((expert, firstRow, rows) ->
              (isStacked() ? value.selectRow(expert) : value)
                  .sliceRows(firstRow, rows.shape().dim(0)));
    }
  }

  /** Applies {@code update} to each stored tensor of a concatenation or a stack. */
  void updateParts(MatrixUpdate update) {
    long firstRow = 0;
    for (MemoryName part : parts) {
      firstRow = part.partIndex() == 0 ? 0 : firstRow;
      TensorDescriptor stored = getStored(part);
      setStored(part, update.apply(part.expertIndex(), firstRow, stored));
      firstRow += stored.shape().dim(0);
    }
  }

  private void requireSupported() {
    Operation operation = first.operation();
    if (operation == Operation.UNSUPPORTED || operation == Operation.UNKNOWN_NAME) {
      throw InvalidDataException.unsupported(
          "the adapter changes '%s', but transformers loads the base's '%s' by a conversion that is unsupported",
          first.name(), first.storedName());
    }
    boolean isJoined = operation == Operation.CONCATENATE || operation == Operation.STACK;
    boolean isComplete =
        isJoined
            ? parts.size() % first.partCount() == 0
                && IntStream.range(0, parts.size()).allMatch(this::isExpectedPart)
            : parts.size() == 1
                && getStored(first).shape().rank() > 0
                && getStored(first).shape().dim(0) % first.partCount() == 0;
    if (!isComplete) {
      throw InvalidDataException.invalidArgument(
          "the adapter changes '%s', but the base's tensors for it are ambiguous, incomplete or of unequal shapes: %.300s",
          first.name(), parts.stream().map(MemoryName::storedName).toList());
    }
    parts.forEach(part -> getStored(part).requireDecoded());
  }

  private boolean isExpectedPart(int index) {
    MemoryName part = parts.get(index);
    Shape shape = getStored(part).shape();
    Shape firstShape = getStored(first).shape();
    return part.operation() == first.operation()
        && part.partCount() == first.partCount()
        && (long) part.expertIndex() * part.partCount() + part.partIndex() == index
        && (isStacked()
            ? shape.rank() == 2 && shape.equals(firstShape)
            : shape.rank() > 0
                && (shape.equals(firstShape) || shape.differsOnlyInRowCount(firstShape)));
  }

  private long getChunkRowCount() {
    return getStored(first).shape().dim(0) / first.partCount();
  }

  private TensorDescriptor getStored(MemoryName part) {
    return Objects.requireNonNull(tensors.get(part.storedName()));
  }

  private void setStored(MemoryName part, TensorDescriptor value) {
    tensors.put(
        part.storedName(), getStored(part).withData(value.dtype(), value.shape(), value.data()));
  }
}
