package io.tensorckpt.spark.scan;

import io.tensorckpt.view.RowFilter;
import io.tensorckpt.view.View;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.SupportsPushDownV2Filters;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;

/** Takes the filters that Spark's public push-down offers: comparisons of a column with values. */
public final class PredicateScanBuilder extends TensorScanBuilder
    implements SupportsPushDownV2Filters {
  private record PushedPredicate(Predicate predicate, List<String> columns) implements RowFilter {
    @Override
    public boolean test(@Nullable Object[] values) {
      return canEvaluateTo(true, predicate, values);
    }

    /** False only if the expression is sure not to have that truth value. */
    private boolean canEvaluateTo(boolean truth, Expression expression, @Nullable Object[] row) {
      String name = expression instanceof Predicate known ? known.name() : "";
      Expression[] operands = expression.children();
      if (name.equals("NOT")) {
        return canEvaluateTo(!truth, operands[0], row);
      } else if (name.equals("AND") || name.equals("OR")) {
        boolean left = canEvaluateTo(truth, operands[0], row);
        boolean right = canEvaluateTo(truth, operands[1], row);
        return name.equals("AND") == truth ? left && right : left || right;
      } else if (operands.length == 0
          || !(operands[0] instanceof NamedReference)
          || !Arrays.stream(operands).skip(1).allMatch(Literal.class::isInstance)) {
        return true;
      }
      Object value =
          SparkTypes.toSpark(row[columns.indexOf(((NamedReference) operands[0]).fieldNames()[0])]);
      if (name.endsWith("_NULL")) {
        return (value == null) == (name.equals("IS_NULL") == truth);
      }
      boolean holds = false;
      for (int i = 1; i < operands.length; i++) {
        Boolean found = compare(name, value, ((Literal<?>) operands[i]).value());
        if (found == null) {
          return true;
        }
        holds |= found;
      }
      return operands.length == 1 || holds == truth;
    }

    /** Null for a comparison that is left to Spark. */
    @SuppressWarnings("unchecked")
    private static @Nullable Boolean compare(
        String name, @Nullable Object value, @Nullable Object given) {
      if (value == null
          || given == null
          || value.getClass() != given.getClass()
          || !(value instanceof Comparable)) {
        return null;
      }
      String text = value.toString();
      int order =
          value instanceof UTF8String bytes
              ? Arrays.compareUnsigned(bytes.getBytes(), ((UTF8String) given).getBytes())
              : ((Comparable<Object>) value).compareTo(given);
      return switch (name) {
        case "=", "<=>", "IN" -> order == 0;
        case "<>" -> order != 0;
        case "<" -> order < 0;
        case "<=" -> order <= 0;
        case ">" -> order > 0;
        case ">=" -> order >= 0;
        case "STARTS_WITH" -> text.startsWith(given.toString());
        case "ENDS_WITH" -> text.endsWith(given.toString());
        case "CONTAINS" -> text.contains(given.toString());
        default -> null;
      };
    }

    @Override
    public String toString() {
      return predicate.toString();
    }
  }

  public PredicateScanBuilder(View<?> view, Map<String, String> options) {
    super(view, options);
  }

  @Override
  public Predicate[] pushPredicates(Predicate[] predicates) {
    for (Predicate predicate : predicates) {
      offerFilter(
          new PushedPredicate(
              predicate,
              Arrays.stream(predicate.references())
                  .map(column -> column.fieldNames()[0])
                  .distinct()
                  .toList()));
    }
    return predicates;
  }

  @Override
  public Predicate[] pushedPredicates() {
    return new Predicate[0];
  }
}
