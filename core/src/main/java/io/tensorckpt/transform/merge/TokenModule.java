package io.tensorckpt.transform.merge;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.compute.TensorMath;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;

/** Trainable tokens: rows that replace those of an embedding or a head. */
final class TokenModule extends AdapterModule {
  static final String MARKER = ".trainable_tokens_";

  /** Despite this name, PEFT does not add the rows. */
  private static final String ROWS = "delta";

  TokenModule(String name) {
    super(name, MARKER, Set.of(ROWS));
  }

  @Override
  TensorDescriptor mergeIntoWeight(
      TensorDescriptor weight, AdapterConfig config, WeightOrientation orientation) {
    TensorDescriptor rows = getMatrix(ROWS);
    long[] tokens = config.getTokenIndices(name());
    if (weight.shape().rank() != 2 || rows.shape().stride(0) != weight.shape().dim(1)) {
      throw createMismatchError(rows, weight);
    } else if (tokens.length != rows.shape().dim(0)) {
      throw InvalidDataException.invalidArgument(
          "%s lists %d token indices for '%s', which has %d rows",
          config.path(), tokens.length, rows.name(), rows.shape().dim(0));
    }
    List<Integer> rowOrder =
        IntStream.range(0, tokens.length)
            .boxed()
            .sorted(Comparator.comparingLong(row -> tokens[row]))
            .toList();
    long rowCount = weight.shape().dim(0);
    List<TensorDescriptor> parts = new ArrayList<>();
    long nextToken = 0;
    for (int row : rowOrder) {
      if (tokens[row] < nextToken || tokens[row] >= rowCount) {
        throw InvalidDataException.invalidArgument(
            "%s: the token index %d is a duplicate, or outside the %d rows of '%s'",
            config.path(), tokens[row], rowCount, weight.name());
      }
      parts.add(weight.sliceRows(nextToken, tokens[row] - nextToken));
      parts.add(rows.sliceRows(row, 1));
      nextToken = tokens[row] + 1;
    }
    parts.add(weight.sliceRows(nextToken, rowCount - nextToken));
    return TensorMath.concatenateRows(parts);
  }
}
