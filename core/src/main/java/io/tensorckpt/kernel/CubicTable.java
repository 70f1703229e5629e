package io.tensorckpt.kernel;

import java.util.function.DoubleUnaryOperator;

/**
 * A smooth function as piecewise cubics on (-8, 8), which are several times faster than {@code exp}
 * or {@code erfc}. For the activations, the relative error is below 1e-7.
 */
final class CubicTable {
  private static final int LIMIT = 8;
  private static final int CELLS_PER_UNIT = 64;
  private static final int CELL_COUNT = 2 * LIMIT * CELLS_PER_UNIT;
  private static final int TERMS = 4;

  private final DoubleUnaryOperator function;

  /** For each cell, the coefficients in ascending powers of the position within it. */
  private final double[] coefficients = new double[TERMS * CELL_COUNT];

  CubicTable(DoubleUnaryOperator function) {
    this.function = function;
    double[] nodes = new double[TERMS];
    for (int i = 0; i < TERMS; i++) {
      nodes[i] = (1 - Math.cos(Math.PI * (i + 0.5) / TERMS)) / 2;
    }
    for (int cell = 0; cell < CELL_COUNT; cell++) {
      interpolateCell(cell, nodes);
    }
  }

  /** Interpolates at Chebyshev nodes: divided differences, then their expansion into powers. */
  private void interpolateCell(int cell, double[] nodes) {
    double[] terms = new double[TERMS];
    for (int i = 0; i < TERMS; i++) {
      terms[i] = function.applyAsDouble((cell + nodes[i]) / CELLS_PER_UNIT - LIMIT);
    }
    for (int order = 1; order < TERMS; order++) {
      for (int i = TERMS - 1; i >= order; i--) {
        terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order]);
      }
    }
    for (int order = TERMS - 2; order >= 0; order--) {
      for (int i = order; i < TERMS - 1; i++) {
        terms[i] -= nodes[order] * terms[i + 1];
      }
    }
    System.arraycopy(terms, 0, coefficients, TERMS * cell, TERMS);
  }

  /** Outside the table, this calls the function itself. */
  double evaluate(double x) {
    if (!(Math.abs(x) < LIMIT)) {
      return function.applyAsDouble(x);
    }
    double position = (x + LIMIT) * CELLS_PER_UNIT;
    // The addition may round up to the end of the table.
    int cell = Math.min((int) position, CELL_COUNT - 1);
    double t = position - cell;
    int first = TERMS * cell;
    return coefficients[first]
        + t
            * (coefficients[first + 1]
                + t * (coefficients[first + 2] + t * coefficients[first + 3]));
  }
}
