package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.ScalaLists;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.BoundReference;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.MapPartitions;

/**
 * Plans a {@link BatchEvaluator} below one node, from Spark's own operators: a projection packs the
 * inputs into one struct, {@code MapPartitions} appends the results, and a projection unpacks them.
 */
final class BatchPlanner {
  /** The calls that depend on the row, each after those of its arguments. */
  private final Set<Expression> calls = new LinkedHashSet<>();

  /** The other arguments of those calls, which Spark evaluates. */
  private final Set<Expression> inputs = new LinkedHashSet<>();

  boolean isEmpty() {
    return calls.isEmpty();
  }

  void addProduct(TensorCall product) {
    addExpression(product);
  }

  private void addExpression(Expression expression) {
    if (isConstant(expression)) {
      return;
    }
    if (expression instanceof TensorCall call) {
      call.arguments().forEach(this::addExpression);
      calls.add(call);
    } else {
      inputs.add(expression);
    }
  }

  private static boolean isConstant(Expression expression) {
    return expression instanceof Literal
        || (expression instanceof TensorCall call
            && call.arguments().stream().allMatch(BatchPlanner::isConstant));
  }

  /** Returns {@code node} above the evaluator, with references to the results of the calls. */
  LogicalPlan insertBelow(LogicalPlan node, LogicalPlan child) {
    Map<Expression, Attribute> resultColumns = new HashMap<>();
    LogicalPlan consumer =
        (LogicalPlan) node.mapExpressions(root -> replaceCalls(root, resultColumns));
    List<Attribute> passedColumns = ScalaLists.toJava(child.outputSet());
    passedColumns.removeIf(column -> !consumer.references().contains(column));
    inputs.addAll(passedColumns);

    List<Expression> slots = new ArrayList<>(inputs);
    slots.addAll(calls);
    Attribute batchRow = Projections.createAlias(createStruct(slots), "results").toAttribute();
    List<Alias> columns = new ArrayList<>();
    Set<Integer> outputSlots = new LinkedHashSet<>();
    for (int slot = 0; slot < slots.size(); slot++) {
      Expression value = slots.get(slot);
      Attribute column =
          value instanceof Attribute passed && passedColumns.contains(passed)
              ? passed
              : resultColumns.get(value);
      if (column != null) {
        columns.add(Projections.redefineColumn(column, Projections.getField(batchRow, slot)));
        outputSlots.add(slot);
      }
    }

    CreateNamedStruct packed = createStruct(slots.subList(0, inputs.size()));
    List<TensorCall> steps = calls.stream().map(call -> bindArguments(call, slots)).toList();
    LogicalPlan evaluator =
        new MapPartitions(
            new BatchEvaluator(packed.dataType(), steps, outputSlots),
            batchRow,
            Projections.createProject(List.of(Projections.createAlias(packed, "inputs")), child));
    return consumer.mapChildren(replaced -> Projections.createProject(columns, evaluator));
  }

  private Expression replaceCalls(Expression expression, Map<Expression, Attribute> resultColumns) {
    return expression instanceof TensorCall && calls.contains(expression)
        ? resultColumns.computeIfAbsent(
            expression, call -> Projections.createAlias(call, call.prettyName()).toAttribute())
        : expression.mapChildren(child -> replaceCalls(child, resultColumns));
  }

  private static TensorCall bindArguments(Expression call, List<Expression> slots) {
    return (TensorCall)
        call.mapChildren(argument -> {
          if (isConstant(argument)) {
            return argument;
          }
          return new BoundReference(slots.indexOf(argument), argument.dataType(), true);
        });
  }

  private static CreateNamedStruct createStruct(List<Expression> values) {
    List<Expression> children = new ArrayList<>();
    for (int i = 0; i < values.size(); i++) {
      children.add(CatalystTrees.createStringLiteral("slot" + i));
      children.add(values.get(i));
    }
    return CatalystTrees.construct(CreateNamedStruct.class, children);
  }
}
