package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.kernel.MatmulBatch;
import io.tensorckpt.spark.function.CallEvaluator;
import io.tensorckpt.spark.function.TensorFunction;
import java.io.Serializable;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.Objects;
import java.util.Queue;
import java.util.Set;
import org.apache.commons.lang3.exception.ExceptionUtils;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.BoundReference;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;
import scala.collection.JavaConverters;
import scala.runtime.AbstractFunction1;

/**
 * Evaluates calls for the rows of a partition, in order. It reads ahead at each {@code
 * tensor_matmul}, so that a bounded batch of rows shares one pass over the weight. An error is
 * thrown only when the consumer reaches the row or the value that caused it.
 */
final class BatchEvaluator
    extends AbstractFunction1<scala.collection.Iterator<Object>, scala.collection.Iterator<Object>>
    implements Serializable {
  private static final long serialVersionUID = 1;

  /** The limits of one product's batch. The row that reaches a limit is still included. */
  private static final int MAX_BATCH_ROWS = 256;

  private static final long MAX_BATCH_BYTES = 8 << 20;

  /**
   * @param call its arguments refer to the slots of a {@link SlotRow}
   * @param releasedSlots those that nothing reads after this step
   */
  private record Step(TensorCall call, int slot, List<Integer> releasedSlots)
      implements Serializable {}

  private final StructType inputType;
  private final List<Step> steps = new ArrayList<>();

  /**
   * @param inputType has the first slots
   * @param calls fill the remaining slots in order. The last one is a product
   * @param outputSlots those that the consumer reads
   */
  BatchEvaluator(StructType inputType, List<TensorCall> calls, Set<Integer> outputSlots) {
    this.inputType = inputType;
    Set<Integer> liveSlots = new HashSet<>(outputSlots);
    for (int i = calls.size() - 1; i >= 0; i--) {
      List<Integer> releasedSlots = new ArrayList<>();
      for (Expression argument : calls.get(i).arguments()) {
        if (argument instanceof BoundReference reference && liveSlots.add(reference.ordinal())) {
          releasedSlots.add(reference.ordinal());
        }
      }
      steps.add(0, new Step(calls.get(i), inputType.fields().length + i, releasedSlots));
    }
  }

  @Override
  @SuppressWarnings("deprecation") // The replacement does not exist in Scala 2.12.
  public scala.collection.Iterator<Object> apply(scala.collection.Iterator<Object> input) {
    int slotCount = inputType.fields().length + steps.size();
    Iterator<Object> rows =
        JavaConverters.asJavaIterator(
            input.map(row -> new SlotRow((InternalRow) row, inputType, slotCount)));
    for (int start = 0, end = 1; end <= steps.size(); end++) {
      if (steps.get(end - 1).call.function() == TensorFunction.MATMUL) {
        rows = new Stage(rows, List.copyOf(steps.subList(start, end)));
        start = end;
      }
    }
    return JavaConverters.asScalaIterator(rows);
  }

  /** Evaluates consecutive steps, of which only the last is a product. */
  private static final class Stage implements Iterator<Object> {
    private final Iterator<Object> input;
    private final List<Step> steps;
    private final MatmulBatch batch = new MatmulBatch();
    private final Queue<SlotRow> computedRows = new ArrayDeque<>();
    private @Nullable Exception inputFailure;

    Stage(Iterator<Object> input, List<Step> steps) {
      this.input = input;
      this.steps = steps;
    }

    @Override
    public boolean hasNext() {
      if (computedRows.isEmpty() && inputFailure == null) {
        computeBatch();
      }
      if (computedRows.isEmpty() && inputFailure != null) {
        // Spark handles some checked exceptions by their type, such as a failed shuffle fetch.
        return ExceptionUtils.<Boolean>rethrow(inputFailure);
      }
      return !computedRows.isEmpty();
    }

    @Override
    public Object next() {
      if (!hasNext()) {
        throw new NoSuchElementException("the partition has no more rows");
      }
      return computedRows.remove();
    }

    private void computeBatch() {
      long byteCount = 0;
      boolean isFull = false;
      try {
        while (!isFull && input.hasNext()) {
          SlotRow row = (SlotRow) input.next();
          // A deferred product still holds its arguments after their slots are released.
          byteCount += evaluateSteps(row) + row.countBytes();
          computedRows.add(row);
          isFull =
              batch.isFull()
                  || row.hasFailure()
                  || byteCount >= MAX_BATCH_BYTES
                  || computedRows.size() == MAX_BATCH_ROWS;
        }
      } catch (Exception e) {
        inputFailure = e;
      }
      CallEvaluator.flushBatch(batch);
    }

    /** Returns the bytes that the last step released. */
    private long evaluateSteps(SlotRow row) {
      long releasedBytes = 0;
      for (Step step : steps) {
        try {
          row.update(step.slot, step.call.evaluateDeferred(row, batch));
        } catch (RuntimeException e) {
          row.setFailure(step.slot, e);
        }
        releasedBytes = 0;
        for (int slot : step.releasedSlots) {
          releasedBytes += row.releaseSlot(slot);
        }
      }
      return releasedBytes;
    }
  }

  /** Spark reuses an exchange whose plan is equal. */
  @Override
  public boolean equals(Object other) {
    return other instanceof BatchEvaluator evaluator
        && inputType.equals(evaluator.inputType)
        && steps.equals(evaluator.steps);
  }

  @Override
  public int hashCode() {
    return Objects.hash(inputType, steps);
  }

  @Override
  public String toString() {
    return "batched " + steps.stream().map(step -> step.call.prettyName()).toList();
  }
}
