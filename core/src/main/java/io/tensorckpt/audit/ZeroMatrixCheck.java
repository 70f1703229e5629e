package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Finds an all-zero matrix whose siblings, the same weight at other indices, are mostly nonzero.
 */
final class ZeroMatrixCheck implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_NONZERO_SIBLING_COUNT = 2;

  /** A smaller matrix, such as a rotation or an offset table, may be zero by design. */
  static final int MIN_ELEMENT_COUNT = 16;

  /**
   * @param zeroName the tensor's name if it is all zero, or else null
   */
  private record Matrix(int[] indices, @Nullable String zeroName) implements Serializable {}

  /** The matrices that differ only in the index at one position. */
  private static final class Siblings {
    int zeroCount;
    int nonZeroCount;
    int maxIndex;
  }

  private final Map<String, List<Matrix>> matricesByPattern = new HashMap<>();

  void add(IndexedName name, TensorMetadata tensor, TensorStats.Distribution values) {
    int indexCount = name.getIndexCount();
    boolean isZero = values.getMaxMagnitude() == 0;
    // A constant matrix is no evidence that its siblings were trained.
    if (indexCount == 0
        || tensor.numel() < MIN_ELEMENT_COUNT
        || (!isZero && values.min() == values.max())) {
      return;
    }
    // The elements of a Sequential are siblings only if they have the same shape.
    String pattern = name.toPattern() + (name.isLeafIndex(indexCount - 1) ? tensor.shape() : "");
    int[] indices = new int[indexCount];
    Arrays.setAll(indices, name::getIndex);

    matricesByPattern
        .computeIfAbsent(pattern, key -> new ArrayList<>())
        .add(new Matrix(indices, isZero ? tensor.name() : null));
  }

  void merge(ZeroMatrixCheck other) {
    ModelChecks.mergeLists(matricesByPattern, other.matricesByPattern);
  }

  /**
   * @param exemptNames the matrices that are zero by design
   */
  void finish(String checkpoint, Set<String> exemptNames, Consumer<Finding> findings) {
    for (List<Matrix> matrices : matricesByPattern.values()) {
      if (matrices.stream().allMatch(it -> it.zeroName == null)) {
        continue;
      }
      Map<List<Integer>, Siblings> siblings = countSiblings(matrices);
      for (Matrix matrix : matrices) {
        String name = matrix.zeroName;
        if (name != null
            && !exemptNames.contains(name)
            && !IntegrityChecks.mayBeZero(name)
            && isUnexpected(new IndexedName(name), matrix, siblings)) {
          findings.accept(
              new Finding(
                  checkpoint,
                  name,
                  null,
                  FindingKind.ZERO_MATRIX,
                  "It is all zero, unlike the other matrices "
                      + new IndexedName(name).toPattern()));
        }
      }
    }
  }

  private static Map<List<Integer>, Siblings> countSiblings(List<Matrix> matrices) {
    Map<List<Integer>, Siblings> groups = new HashMap<>();
    for (Matrix matrix : matrices) {
      for (int position = 0; position < matrix.indices.length; position++) {
        Siblings siblings =
            groups.computeIfAbsent(maskIndex(matrix, position), key -> new Siblings());
        siblings.zeroCount += matrix.zeroName == null ? 0 : 1;
        siblings.nonZeroCount += matrix.zeroName == null ? 1 : 0;
        siblings.maxIndex = Math.max(siblings.maxIndex, matrix.indices[position]);
      }
    }
    return groups;
  }

  /**
   * A matrix that is mostly zero along some index, other than in an expert, is zero-initialized.
   */
  private static boolean isUnexpected(
      IndexedName name, Matrix matrix, Map<List<Integer>, Siblings> groups) {
    boolean isExpert = name.findExpertPosition() >= 0;
    boolean hasNonZeroSiblings = false;
    for (int position = 0; position < matrix.indices.length; position++) {
      Siblings siblings = Objects.requireNonNull(groups.get(maskIndex(matrix, position)));
      if (siblings.zeroCount <= siblings.nonZeroCount) {
        boolean isOutputProjection =
            !isExpert
                && name.isLeafIndex(position)
                && matrix.indices[position] == siblings.maxIndex;
        hasNonZeroSiblings |=
            siblings.nonZeroCount >= MIN_NONZERO_SIBLING_COUNT && !isOutputProjection;
      } else if (siblings.zeroCount > 1 && !isExpert) {
        return false;
      }
    }
    return hasNonZeroSiblings;
  }

  private static List<Integer> maskIndex(Matrix matrix, int position) {
    return IntStream.range(0, matrix.indices.length)
        .mapToObj(i -> i == position ? -1 : matrix.indices[i])
        .toList();
  }
}
