package io.tensorckpt.simd;

/**
 * The inner loop of Householder tridiagonalization, over two rows of a symmetric matrix's lower
 * triangle. One pass subtracts the previous step's update {@code v w' + w v'}, and adds the rows'
 * part of the product of the updated matrix and the next reflector. Not thread-safe.
 *
 * @param <A> {@code float[]} or {@code double[]}
 */
public class ReflectionLoop<A> {
  /** The vectors of one step, each as long as the matrix's side. */
  public record Step<A>(A v, A w, A reflector, A product) {}

  private final Arithmetic<A> arithmetic;

  /** The dot products of the reflector with the two rows, over the columns processed so far. */
  double upperSum;

  double lowerSum;

  ReflectionLoop(Arithmetic<A> arithmetic) {
    this.arithmetic = arithmetic;
  }

  /**
   * Processes the rows {@code row} and {@code row + 1}.
   *
   * @param upper the {@code row + 1} elements of the first row
   * @param lower the {@code row + 2} elements of the second row
   */
  public final void processRowPair(Step<A> step, int row, A upper, A lower) {
    upperSum = 0;
    lowerSum = 0;
    int start = processLeadingColumns(step, row, upper, lower);
    processRowTail(step, row, upper, start, upperSum);
    processRowTail(step, row + 1, lower, start, lowerSum);
  }

  /**
   * Processes one row from column {@code start} to the diagonal.
   *
   * @param leadingSum the dot product of the reflector and the columns before {@code start}
   */
  public final void processRowTail(Step<A> step, int row, A values, int start, double leadingSum) {
    Arithmetic<A> math = arithmetic;
    double v = math.get(step.v, row);
    double w = math.get(step.w, row);
    double weight = math.get(step.reflector, row);
    double sum = leadingSum;
    for (int i = start; i < row; i++) {
      double value = math.get(values, i) - (v * math.get(step.w, i) + w * math.get(step.v, i));
      math.set(values, i, value);
      math.set(step.product, i, math.get(step.product, i) + weight * value);
      sum += value * math.get(step.reflector, i);
    }
    double diagonal = math.get(values, row) - 2 * v * w;
    math.set(values, row, diagonal);
    math.set(step.product, row, math.get(step.product, row) + sum + weight * diagonal);
  }

  /** Processes at most {@code row} columns of both rows with vectors, and returns their count. */
  int processLeadingColumns(Step<A> step, int row, A upper, A lower) {
    return 0;
  }
}
