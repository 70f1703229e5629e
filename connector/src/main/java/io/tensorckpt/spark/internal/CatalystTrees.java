package io.tensorckpt.spark.internal;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.commons.lang3.reflect.ConstructorUtils;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;

/** Traverses Catalyst trees through methods whose signatures have no {@code Seq}. */
public final class CatalystTrees {
  private CatalystTrees() {}

  public static List<Expression> listExpressions(LogicalPlan plan) {
    List<Expression> found = new ArrayList<>();
    plan.mapExpressions(expression -> {
      found.add(expression);
      return expression;
    });
    return found;
  }

  public static List<Expression> listChildren(Expression expression) {
    List<Expression> found = new ArrayList<>();
    expression.mapChildren(child -> {
      found.add(child);
      return child;
    });
    return found;
  }

  /** Copies {@code node}, with {@code replacement} for its constructor argument of {@code type}. */
  public static <T> LogicalPlan copyWith(LogicalPlan node, Class<T> type, T replacement) {
    Object[] arguments = new Object[node.productArity()];
    Arrays.setAll(
        arguments,
        i -> type.isInstance(node.productElement(i)) ? replacement : node.productElement(i));
    return node.makeCopy(arguments);
  }

  /** Applies {@code function} to each aggregate function call in {@code root}. */
  public static Expression mapAggregates(
      Expression root, Function<AggregateExpression, Expression> function) {
    return root instanceof AggregateExpression aggregate
        ? function.apply(aggregate)
        : root.mapChildren(child -> mapAggregates(child, function));
  }

  /** Returns the aggregate function calls in the expressions of {@code node}. */
  public static List<AggregateExpression> listAggregates(LogicalPlan node) {
    List<AggregateExpression> found = new ArrayList<>();
    for (Expression root : listExpressions(node)) {
      mapAggregates(
          root,
          aggregate -> {
            found.add(aggregate);
            return aggregate;
          });
    }
    return found;
  }

  public static boolean exists(Expression root, Predicate<Expression> predicate) {
    return root.find(predicate::test).isDefined();
  }

  public static Set<ExprId> getOutputIds(LogicalPlan node) {
    return streamAttributes(node).map(Attribute::exprId).collect(Collectors.toSet());
  }

  public static @Nullable ExprId findColumnId(LogicalPlan node, String name) {
    return streamAttributes(node)
        .filter(column -> column.name().equals(name))
        .map(Attribute::exprId)
        .findFirst()
        .orElse(null);
  }

  private static Stream<Attribute> streamAttributes(LogicalPlan node) {
    return ScalaLists.<Attribute>toJava(node.outputSet()).stream();
  }

  public static Literal createStringLiteral(String value) {
    return new Literal(UTF8String.fromString(value), DataTypes.StringType);
  }

  /** Calls a constructor by reflection, converting each {@code List} argument to a {@code Seq}. */
  public static <T> T construct(Class<T> type, Object... arguments) {
    Object[] converted =
        Arrays.stream(arguments)
            .map(argument -> argument instanceof List<?> list ? ScalaLists.of(list) : argument)
            .toArray();
    try {
      return ConstructorUtils.invokeConstructor(type, converted);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(
          "this Spark has no matching constructor of " + type.getSimpleName(), e);
    }
  }
}
