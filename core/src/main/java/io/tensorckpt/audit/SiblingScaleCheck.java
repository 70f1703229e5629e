package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Finds a nonzero matrix that is constant, or far larger than its siblings. */
final class SiblingScaleCheck implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_MATRIX_COUNT = 3;
  private static final double WARNING_RATIO = 1e3;
  private static final double ERROR_RATIO = 1e6;

  /** The floor of the median, since siblings that were initialized to zero may still be near it. */
  private static final double MIN_REFERENCE_RMS = 0.01;

  private record Matrix(String name, double rms, boolean isConstant) implements Serializable {}

  private final Map<String, List<Matrix>> matricesByPattern = new HashMap<>();

  void add(IndexedName name, TensorMetadata tensor, TensorStats.Distribution values) {
    if (name.getIndexCount() > 0
        && tensor.name().endsWith("weight")
        && tensor.numel() >= ZeroMatrixCheck.MIN_ELEMENT_COUNT
        && values.getMaxMagnitude() > 0) {
      double rms = Math.hypot(values.mean(), values.std());
      matricesByPattern
          .computeIfAbsent(name.toPattern() + " " + tensor.shape(), key -> new ArrayList<>())
          .add(new Matrix(tensor.name(), rms, values.min() == values.max()));
    }
  }

  void merge(SiblingScaleCheck other) {
    ModelChecks.mergeLists(matricesByPattern, other.matricesByPattern);
  }

  void finish(String checkpoint, Consumer<Finding> findings) {
    matricesByPattern.forEach((pattern, matrices) -> {
      if (matrices.size() < MIN_MATRIX_COUNT) {
        return;
      }
      double median =
          matrices.stream().mapToDouble(Matrix::rms).sorted().toArray()[(matrices.size() - 1) / 2];
      long constantCount = matrices.stream().filter(Matrix::isConstant).count();
      for (Matrix matrix : matrices) {
        double ratio = matrix.rms / Math.max(median, MIN_REFERENCE_RMS);
        boolean isLarge = ratio > WARNING_RATIO;
        if ((isLarge || (matrix.isConstant && constantCount == 1))
            && !IntegrityChecks.mayBeZero(matrix.name)) {
          String detail =
              isLarge
                  ? Formatting.format(
                      "Its root mean square is %s, but the median of the matrices %s is %s",
                      Formatting.formatNumber(matrix.rms), pattern, Formatting.formatNumber(median))
                  : "It is constant, unlike the other matrices " + pattern;
          FindingKind kind =
              ratio > ERROR_RATIO ? FindingKind.MISSING_WEIGHTS : FindingKind.UNINITIALIZED;
          findings.accept(new Finding(checkpoint, matrix.name, null, kind, detail));
        }
      }
    });
  }
}
